"""A resumed run is bit-identical to an uninterrupted run, however it was stopped."""

import errno
import fcntl
import shutil
import signal
import time
from pathlib import Path
from random import Random

import pytest

import sumtool
from sumtool.data.inputs import Input
from sumtool.errors import InputError, Interrupted
from sumtool.runs.locking import lock_output_directory
from sumtool.training import checkpointing
from sumtool.training.checkpointing import Checkpointer
from sumtool.training.options import PretrainOptions
from sumtool.training.pipeline import run_training
from sumtool.training.reward_options import IrlOptions
from tests import tiny
from tests.cli import run_cli
from tests.runs import assert_identical_runs, count_log_lines, format_flags, start_cli_until


def test_run_resumes_after_sigkill_at_random_points(pretrained_run, checker_model):
    flags = {"max_steps": 40, "checkpoint_every": 2, "learning_rate": 0.001, "kl": 0.01}
    flags["consistency_model"] = checker_model
    expected = sumtool.irl(pretrained_run.line["path"], **flags).line()
    arguments = ["irl", pretrained_run.line["path"], "--out", "stopped", *format_flags(flags)]

    def is_saving():
        temporary_paths = Path("stopped/checkpoints").glob(".*.partial.step-*")
        return count_log_lines("stopped") > initial_line_count + 3 and any(temporary_paths)

    def is_stepping():
        return count_log_lines("stopped") > initial_line_count + 1

    random = Random(0)
    kill_points = [
        (Path("stopped/.lock").exists, 0.01),
        (Path("stopped/settings.json").exists, 0.01),
    ]
    kill_points += [(is_saving, 0.002), (is_stepping, 0.1), (is_saving, 0.02)]
    for condition, max_delay in kill_points:
        initial_line_count = count_log_lines("stopped")
        process = start_cli_until(arguments, condition)
        time.sleep(random.uniform(0, max_delay))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL

    resumed = run_cli(*arguments)
    assert "resuming after step" in resumed.stderr
    assert_identical_runs(resumed.line, expected)
    retained = {Path(resumed.line[key]).name for key in ("model", "latest")}
    assert {path.name for path in Path("stopped/checkpoints").iterdir()} == {
        "state.json",
        *retained,
    }
    assert not list(Path("stopped").glob(".*partial*"))

    repeated = run_cli(*arguments)
    assert (repeated.line, repeated.stderr) == (resumed.line, "")


def test_signal_saves_a_checkpoint_and_an_active_run_rejects_a_second_process(pretrained_run):
    flags = {"max_steps": 60, "learning_rate": 0.001}
    expected = run_training(Input(pretrained_run.line["path"]), PretrainOptions(**flags)).line()
    arguments = ["pretrain", pretrained_run.line["path"], "--out", "stopped", *format_flags(flags)]
    for index, number in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), 1):
        process = start_cli_until(
            arguments,
            lambda index=index: count_log_lines("stopped") >= 10 * index,
        )
        process.send_signal(signal.SIGSTOP)
        run_cli(*arguments).assert_error("another process is training")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        stderr = process.communicate()[1]
        assert f"stopped and saved at step {count_log_lines('stopped')}" in stderr
        assert process.returncode == 128 + number
    assert_identical_runs(
        run_training(
            Input(pretrained_run.line["path"]), PretrainOptions(out="stopped", **flags)
        ).line(),
        expected,
    )


@pytest.mark.parametrize(
    ("model", "options_class", "flags"),
    [
        (
            "t5",
            IrlOptions,
            {"recipe": "paper", "policy_samples": 4, "demonstrations": 4, "faithfulness": "off"},
        ),
        ("t5", PretrainOptions, {"dropout": True}),
        ("bart", PretrainOptions, {"dropout": True, "lora": 2}),
    ],
)
def test_run_that_fails_during_a_save_resumes_after_being_moved(
    models, monkeypatch, model, options_class, flags
):
    def train(out):
        options = options_class(
            model=models[model],
            out=Path(out),
            max_steps=7,
            checkpoint_every=3,
            learning_rate=0.001,
            max_source_tokens=32,
            **flags,
        )
        return run_training(Input(tiny.build_topic_records(10)), options).line()

    def exit_at_step_six(path, state):
        if state["step"] == 6:
            raise SystemExit
        write_json(path, state)

    expected, write_json = train("uninterrupted"), checkpointing.write_json
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpointing, "write_json", exit_at_step_six)
        train("stopped")
    shutil.move("stopped", "moved")
    assert_identical_runs(train("moved"), expected)


def test_signal_during_the_last_save_interrupts_the_command(models, monkeypatch):
    def save_after_sigterm(*arguments):
        signal.raise_signal(signal.SIGTERM)
        save(*arguments)

    options = PretrainOptions(model=models["bart"], out="run", max_steps=1, max_source_tokens=32)
    save = Checkpointer.save
    monkeypatch.setattr(Checkpointer, "save", save_after_sigterm)
    with pytest.raises(Interrupted):
        run_training(Input(tiny.build_topic_records(6)), options)
    assert run_training(Input(tiny.build_topic_records(6)), options).line()["steps"] == 1


def test_directory_with_other_contents_is_never_overwritten(models):
    def train(records, out="run", **flags):
        run_training(
            Input(records),
            PretrainOptions(model=models["bart"], out=Path(out), max_steps=1, **flags),
        )

    records = tiny.build_topic_records(6)
    train(records)
    original_line = Path("run/run.json").read_text()
    with pytest.raises(InputError, match="--seed was 0"):
        train(records, seed=1)
    with pytest.raises(InputError, match="its records differ"):
        train(records[1:])
    assert Path("run/run.json").read_text() == original_line

    Path("notes").mkdir()
    Path("notes/settings.json").write_text("user data")
    with pytest.raises(InputError, match="is not a run"):
        train(records, out="notes")
    assert [path.name for path in Path("notes").iterdir()] == ["settings.json"]


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_directory_lock_works_without_flock(monkeypatch, error_number):
    def fail(*_):
        raise OSError(error_number, "no locks available")

    monkeypatch.setattr(fcntl, "flock", fail)
    with lock_output_directory("run", "pretrain"):  # noqa: SIM117
        with (
            pytest.raises(InputError, match="another process is training"),
            lock_output_directory("run", "pretrain"),
        ):
            pass
    assert not Path("run").exists()
