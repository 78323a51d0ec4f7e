"""Scoring of the longest allowed texts, in a subprocess whose peak memory is measured."""

import json
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from tests.cli import COMMAND, format_jsonl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")

# A child inherits the peak memory of its parent, so a small process starts the command.
MEASURE_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""
MAX_PEAK_MEGABYTES = 400
HAN_CHARACTERS = [chr(code) for code in range(0x4E00, 0x5E00)]


def run_with_peak_memory(*arguments):
    """Return the stdout of the command and its peak resident memory in megabytes."""
    command = [sys.executable, "-c", MEASURE_CHILD, *COMMAND, *arguments]
    result = subprocess.run(command, capture_output=True, check=True)
    return result.stdout, int(result.stderr.split()[-1]) / 1024


@pytest.mark.parametrize(
    ("alphabet", "separator"), [("abcdef", " "), ("abcdef", "\n"), (HAN_CHARACTERS, "")]
)
def test_longest_summaries_are_scored_in_bounded_memory(alphabet, separator):
    tokens = Random(0).choices(alphabet, k=20_000 // (1 + len(separator)))
    summary = separator.join(tokens)
    row = {
        "source": f"{summary} " * 3,
        "reference": summary,
        "prediction": summary,
    }
    Path("long.jsonl").write_text(format_jsonl([row]))
    stdout, score_peak = run_with_peak_memory("score", "long.jsonl")
    line = json.loads(stdout)
    assert (line["rougeLsum"], line["density"]) == (100, len(tokens))
    _, report_peak = run_with_peak_memory("report", "long.jsonl", "-o", "report.html")
    assert max(score_peak, report_peak) < MAX_PEAK_MEGABYTES
