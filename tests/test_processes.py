"""Worker processes give the results of one process, and do not outlive their parent."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sumtool
from sumtool.errors import SumtoolError
from sumtool.evaluation import pipeline
from sumtool.utils.processes import map_in_processes
from tests import tiny

# It has no `__main__` guard, which a script that calls `score` does not need.
UNGUARDED_SCRIPT = """
import time
from sumtool.utils.processes import map_in_processes
print("started", flush=True)
for _ in map_in_processes(time.sleep, [0, 600, 600], 2):
    print("running", flush=True)
"""


def test_report_from_workers_equals_the_report_from_one_process(monkeypatch):
    rows = [row | {"prediction": row["source"][:150]} for row in sumtool.load(tiny.NEWS)]
    expected = sumtool.report(rows)
    monkeypatch.setattr(pipeline, "get_cpu_count", lambda: 2)
    monkeypatch.setattr(pipeline, "_MIN_RECORDS_PER_WORKER", 1)
    monkeypatch.setattr(pipeline, "_BATCH_SIZE", 3)
    # Only this process has the patch, so the report fails unless a worker computes it.
    monkeypatch.setattr("sumtool.metrics.support.compute_support", None)
    assert sumtool.report(rows) == expected


def test_workers_do_not_rerun_the_script_and_exit_when_it_is_killed():
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    process = subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, text=True)
    assert [process.stdout.readline() for _ in range(2)] == ["started\n", "running\n"]
    process.send_signal(signal.SIGKILL)
    assert process.communicate(timeout=60)[0] == ""  # The pipe closes when all have exited.


def test_daemon_process_starts_no_workers(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert list(map_in_processes(lambda _: os.getpid(), [0], 2)) == [os.getpid()]


def test_killed_worker_is_reported():
    with pytest.raises(SumtoolError, match="worker process was killed"):
        list(map_in_processes(os._exit, [1], 2))
