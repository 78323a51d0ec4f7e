"""Commands as stages of a shell pipeline."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli import COMMAND, Result, format_jsonl, run_cli

ROWS = [
    {"source": f"Rain fell {n} times.", "reference": "Rain.", "prediction": "Rain."}
    for n in range(5000)
]


@pytest.mark.parametrize(
    "command",
    [
        "load",
        "make-topics --propose 1",
        "decode --extractive lead-1",
        "decode --model bart",
        "score --per-record",
    ],
)
def test_closed_stdout_exits_zero_without_a_message(command, models, spacy_pipeline):
    Path("rows.jsonl").write_text(format_jsonl(ROWS))
    Path("bart").symlink_to(models["bart"])
    process = subprocess.Popen(
        [*COMMAND, *command.split(), "rows.jsonl"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert process.stdout.readline().startswith(b'{"id"')
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("command", ["load", "pretrain", "rl", "irl", "decode", "score"])
def test_empty_input_fails_the_pipeline_and_creates_no_run(command):
    run_cli(command).assert_error("stdin: no records")
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    "command",
    [
        "score --metrics rogue",
        "score --metrics entities --spacy nope",
        "rl --reward bertscore --bertscore-model /nope",
        "pretrain --min-summary-tokens 9 --max-summary-tokens 5",
        "decode --beams 0",
        "irl --reward nothing",
        "load --shard 2/2",
        "score -o scores.xlsx",
        "load -o missing/directory/x",
    ],
)
def test_flags_are_validated_before_input_is_read(command):
    with subprocess.Popen(
        [*COMMAND, *command.split()], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.wait(timeout=60) == 2


@pytest.mark.parametrize("command", ["--help", "load", "score", "decode --extractive lead-1"])
def test_light_commands_import_no_heavy_library(command):
    result = run_cli(
        *command.split(), stdin=ROWS[:2], env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.exit_code == 0
    assert "typer" in imported
    assert not imported & {"torch", "spacy", "transformers", "datasets"}


def test_library_output_is_redirected_from_stdout():
    script = (
        "import os; from sumtool.cli.output import open_output\n"
        "with open_output(None) as out: print('a'); os.write(1, b'b'); out.write(b'result')"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout == b"result"


def test_output_file_is_replaced_atomically():
    Path("out.jsonl").write_text("old")
    run_cli("load", "-o", "out.jsonl", stdin=format_jsonl(ROWS) + "{broken\n").assert_error(
        "line 5001"
    )
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.jsonl", "old")]
    Path("out.jsonl").chmod(0o600)
    assert run_cli("load", "-o", "out.jsonl", stdin=ROWS).lines == []
    assert Path("out.jsonl").stat().st_mode & 0o777 == 0o600
    assert len(Path("out.jsonl").read_text().splitlines()) == len(ROWS)


def test_control_characters_in_error_messages_are_escaped():
    result = run_cli("score", stdin=[{"\x1b[2J": 1, "prediction": "a"}])
    result.assert_error("\\x1b[2J")


def run_pipeline(pipeline):
    """Run `pipeline` in bash without pipefail, so that the exit code is the last stage's."""
    script = f'sumtool() {{ {shlex.join(COMMAND)} "$@"; }}; {pipeline}'
    process = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    return Result(process.returncode, process.stdout, process.stderr)


@pytest.mark.parametrize(
    "later_stages",
    [
        "sumtool load -o kept.jsonl",
        "sumtool decode --extractive lead-1 -o kept.jsonl",
        "sumtool decode --model bart --beams 1 -o kept.jsonl",
        "sumtool score",
        "sumtool score --per-record -o kept.jsonl",
        "sumtool report -o report.html",
        "sumtool pretrain --model bart --max-steps 1 --out run",
        "sumtool decode --extractive lead-1 | sumtool load | sumtool score -o kept.jsonl",
        "cat | sumtool score -o kept.jsonl",
    ],
)
def test_failed_stage_fails_every_later_stage(later_stages, models):
    Path("bart").symlink_to(models["bart"])
    Path("truncated.jsonl").write_text(format_jsonl(ROWS[:40]) + '{"source": "Rai\n')
    Path("kept.jsonl").write_text("previous result")
    result = run_pipeline(f"sumtool load truncated.jsonl | {later_stages}")
    result.assert_error("stdin")
    assert "truncated.jsonl, line 41" in result.stderr
    assert result.stdout == ""
    assert Path("kept.jsonl").read_text() == "previous result"
    # decode keeps its journal, from which a repeated command resumes.
    names = {path.name for path in Path().iterdir()} - {".kept.jsonl.journal"}
    assert names == {"bart", "kept.jsonl", "truncated.jsonl"}


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_killed_stage_fails_the_next_stage(signal_number):
    with subprocess.Popen(
        [*COMMAND, "decode", "--extractive", "lead-1"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        # A shell ignores SIGINT in background jobs, and child processes inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(format_jsonl(ROWS[:200]).encode())
        partial_output = b"".join(process.stdout.readline() for _ in range(3))
        process.send_signal(signal_number)
        partial_output += process.stdout.read()
    assert process.returncode != 0
    Path("kept.jsonl").write_text("previous result")
    run_cli("score", "-o", "kept.jsonl", stdin=partial_output.decode()).assert_error("stdin")
    assert Path("kept.jsonl").read_text() == "previous result"


@pytest.mark.parametrize(
    ("filter_command", "expected_count"),
    [("head -n 7", 7), ("tail -n 2", 2), ("grep 'fell 499'", 11), ("jq -c .", 5000)],
)
def test_line_filters_work_between_stages(filter_command, expected_count):
    if not shutil.which(program := filter_command.split()[0]):
        pytest.skip(f"{program} is not installed")
    Path("rows.jsonl").write_text(format_jsonl(ROWS))
    result = run_pipeline(
        f"sumtool decode rows.jsonl --extractive lead-1 | {filter_command} | sumtool load"
    )
    assert (len(result.lines), result.stderr) == (expected_count, "")
