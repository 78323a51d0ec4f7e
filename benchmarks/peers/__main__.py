"""`python -m benchmarks.peers NAME JOB.json` runs a peer, and prints its results as JSON lines."""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

if __name__ == "__main__":
    name, job_file = sys.argv[1:]
    job = SimpleNamespace(**json.loads(Path(job_file).read_text("utf-8")))
    for value in import_module(f"benchmarks.peers.{name}").run(job):
        print(json.dumps(value))
