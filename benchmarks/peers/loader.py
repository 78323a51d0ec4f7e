"""Reading a file of records with the `datasets` library. As a process, it writes them again."""

import sys
import tempfile

import datasets


def run(job):
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        dataset = datasets.Dataset.from_json(str(job.path), cache_dir=cache)
        if job.interface == "python":
            return dataset.to_list()
        dataset.to_json(sys.stdout.buffer)
    return []
