"""--config files, and the `config` command."""

from pathlib import Path

import pytest
import torch

import sumtool
from sumtool.training.keywords import load_run_keywords
from tests import tiny
from tests.cli import run_cli
from tests.runs import load_weights


def test_flags_override_the_command_table_which_overrides_top_level_keys():
    content = 'limit = 1\nsystem = "a"\n[decode]\nlimit = 2\nextractive = "lead-1"\n[irl]\nkl = 1\n'
    Path("a.toml").write_text(content, "utf-8-sig", newline="\r\n")
    lines = run_cli("decode", tiny.NEWS, "--config", "a.toml", "--system", "b").lines
    assert [line["system"] for line in lines] == ["b", "b"]


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("max-steps = 3", ["no option 'max-steps'", "max_steps"]),
        ("max_steps = 2.5", ["--max-steps must be an integer, not 2.5"]),
        ("model = t5", ["a.toml is not valid TOML", "line 1"]),
    ],
)
def test_invalid_file_is_refused(content, phrases):
    Path("a.toml").write_text(content + "\n")
    run_cli("pretrain", tiny.NEWS, "--config", "a.toml").assert_error(*phrases)


def test_printed_settings_repeat_a_run(pretrained_run):
    flags = {"max_steps": 2, "faithfulness": "off", "reward": {"rouge2": 2}, "seed": 5}
    original = sumtool.irl(pretrained_run.line["path"], out="original", **flags).line()
    Path("a.toml").write_text(run_cli("config", "original").stdout)
    repeated = run_cli("irl", "original", "--config", "a.toml", "--out", "repeated").line
    torch.testing.assert_close(load_weights(repeated), load_weights(original), atol=0, rtol=0)
    assert repeated["reward_weights"] == original["reward_weights"]


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("pretrain", {"recipe": "paper"}),
        ("rl", {"baseline": "group", "faithfulness": "off"}),
        ("irl", {"recipe": "paper", "faithfulness": "off", "policy_samples": 4}),
    ],
)
def test_keywords_of_a_run_resolve_to_its_settings(pretrained_run, method, flags):
    train = getattr(sumtool, method)
    original = train(pretrained_run.line["path"], max_steps=1, **flags)
    stored_method, keywords = load_run_keywords(original)
    assert stored_method == method
    repeated = train(original, out="repeated", **keywords)
    assert repeated.read_settings()["options"] == original.read_settings()["options"]


def test_output_does_not_overwrite_the_config_file():
    Path("a.toml").write_text("seed = 1\n")
    run_cli("score", "--config", "a.toml", "-o", "a.toml").assert_error("is also an input")
