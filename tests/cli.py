"""Helpers that run the CLI in a subprocess."""

import json
import subprocess
import sys
from dataclasses import dataclass

from tests.fork_server import ForkedCli

COMMAND = [sys.executable, "-m", "sumtool"]


@dataclass
class Result:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        assert self.exit_code == 0, self.stderr
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    @property
    def line(self):
        (line,) = self.lines
        return line

    def assert_error(self, *phrases, code=2):
        """Assert the exit code, no traceback, and that stderr's last line contains `phrases`."""
        assert self.exit_code == code, self.stderr
        assert "Traceback" not in self.stderr
        message = self.stderr.strip().split("\n")[-1]
        assert all(phrase in message for phrase in phrases), message


def format_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def run_cli(*arguments, stdin="", cwd=".", **options):
    """Run a command. With `options` of `subprocess.run`, it starts a new interpreter."""
    text = stdin if isinstance(stdin, str) else format_jsonl(stdin)
    if not options:
        process = ForkedCli(arguments, cwd)
        outputs = process.communicate(text)
        return Result(process.returncode, *outputs)
    command = [*COMMAND, *map(str, arguments)]
    process = subprocess.run(command, input=text.encode(), capture_output=True, cwd=cwd, **options)
    return Result(process.returncode, process.stdout.decode(), process.stderr.decode())
