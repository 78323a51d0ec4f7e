"""Inspecting run directories, and starting trainers as subprocesses."""

import json
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.fork_server import ForkedCli


def format_flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def load_weights(line):
    return load_file(Path(line["latest"], "model.safetensors"))


def read_log(directory):
    """Return the log entries of a run, without their timings."""
    entries = map(json.loads, Path(directory, "log.jsonl").read_text().splitlines())
    return [entry | {"seconds": None} for entry in entries]


def assert_identical_runs(line, expected):
    torch.testing.assert_close(load_weights(line), load_weights(expected), atol=0, rtol=0)
    assert read_log(line["path"]) == read_log(expected["path"])
    assert Path(line["model"]).name == Path(expected["model"]).name
    assert line.get("reward_weights") == expected.get("reward_weights")


def count_log_lines(directory):
    path = Path(directory, "log.jsonl")
    return path.read_bytes().count(b"\n") if path.exists() else 0


def edit_json(path, edit):
    """Apply `edit`, which modifies its argument in place, to the JSON file at `path`."""
    content = json.loads(Path(path).read_text())
    edit(content)
    Path(path).write_text(json.dumps(content))


def start_cli_until(arguments, condition, stdin=""):
    """Start the command, and return its process once `condition()` is true. Stdin stays open."""
    process = ForkedCli(arguments)
    process.stdin.write(stdin.encode())
    process.stdin.flush()
    while not condition():
        assert process.returncode is None, process.communicate()
        time.sleep(0.001)
    return process
