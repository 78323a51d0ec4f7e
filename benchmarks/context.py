"""What the benchmark cases share: records, models, the two interfaces, and the result row."""

import sys
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import import_module
from itertools import count, cycle, islice
from pathlib import Path
from types import SimpleNamespace

import sumtool
from benchmarks import random_models
from benchmarks.timing import measure_call, measure_command, measure_process
from sumtool.models.settings import ModelSettings
from sumtool.runs.directory import locate_model
from sumtool.text.segmentation import split_summary_sentences
from sumtool.utils.atomic import write_json
from sumtool.utils.json_codec import encode_json_line

LIMIT_NAMES = ("max_source_tokens", "min_summary_tokens", "max_summary_tokens")
WORKLOAD_LIMITS = {
    "topics": (192, 6, 32),
    "sentence": (512, 1, 20),
    "whole": (512, 56, 96),
    "long": (1024, 56, 128),
    "chat": (550, 1, 48),
}
_ARTICLE_COUNT, _TEST_COUNT, _VALIDATION_COUNT = 700, 116, 16


@dataclass
class Context:
    """The command line's arguments, and a temporary `directory`."""

    input: str
    split: str | None
    long: str | None
    pairs: str | None
    bart: str
    t5: str
    chat: str
    tuned: str | None
    device: str
    directory: Path
    # "cli" times whole processes. "python" times calls, with the libraries already imported.
    interface: str = "cli"

    def __post_init__(self):
        self._path_numbers, self._workloads = count(), {}

    @cached_property
    def articles(self):
        records = islice(sumtool.load(self.input, split=self.split), _ARTICLE_COUNT)
        articles = [{"source": r["source"], "reference": r.references[0]} for r in records]
        return repeat_records(articles, _ARTICLE_COUNT)

    def get_records(self, workload, split, record_count=None):
        """Return one of three disjoint parts of `workload`, repeated up to `record_count`."""
        if workload not in self._workloads:
            self._workloads[workload] = self._build_workload(workload)
        records = self._workloads[workload]
        test_end = len(records) * _TEST_COUNT // _ARTICLE_COUNT
        validation_end = test_end + _VALIDATION_COUNT
        bounds = {"test": (0, test_end), "validation": (test_end, validation_end)}
        part = records[slice(*bounds.get(split, (validation_end, None)))]
        return [
            record | {"split": split, "id": f"{split}-{record['id']}"}
            for record in repeat_records(part, record_count or len(part))
        ]

    def _build_workload(self, workload):
        if workload == "topics":
            return list(sumtool.make_topics(self.articles))
        if workload == "long" and self.long:
            fields = ("id", "source", "reference")
            return [{name: record[name] for name in fields} for record in sumtool.load(self.long)]
        if workload == "sentence":
            return [
                record | {"reference": split_summary_sentences(record["reference"])[0]}
                for record in self.articles
            ]
        # Short example articles are repeated until they fill most of the token budget.
        mean_length = sum(len(r["source"].split()) for r in self.articles) // _ARTICLE_COUNT
        copy_count = max(WORKLOAD_LIMITS[workload][0] // mean_length, 1)
        return [r | {"source": " ".join([r["source"]] * copy_count)} for r in self.articles]

    def get_model(self, name):
        """`name` is bart, t5, chat, a random model, or tuned: a BART whose summaries end."""
        if name == "tuned" and not self.tuned:
            splits = (self.get_records("sentence", split) for split in ("train", "validation"))
            run = sumtool.pretrain(
                [record for records in splits for record in records],
                model=self.get_model("bart"),
                max_steps=40,
                max_source_tokens=192,
                out=self.create_path(),
            )
            self.tuned = run.line()["model"]
        name = getattr(self, name, name)
        if name in random_models.CONFIGS:
            sources = [record["source"] for record in self.articles]
            return random_models.save_random_model(name, self.directory, sources)
        return locate_model(name)[0]

    def create_path(self, suffix=""):
        return self.directory / f"{next(self._path_numbers)}{suffix}"

    def write_records(self, records):
        path = self.create_path(".jsonl")
        with path.open("wb") as file:
            file.writelines(map(encode_json_line, records))
        return path

    def measure_sumtool(self, command, records, **keywords):
        return self.measure_file(
            command, self.write_records(records), device=self.device, **keywords
        )

    def measure_file(self, command, path, **keywords):
        return measure_command(self.interface, command, path, **keywords)

    def measure_peer(self, name, job, environment=()):
        """Time `run(job)` of the module `name` in benchmarks/peers."""
        job = job | {"device": self.device, "interface": self.interface}
        if self.interface == "cli":
            write_json(path := self.create_path(".json"), job)
            command = sys.executable, "-m", "benchmarks.peers", name, path
            return measure_process(*command, environment=environment)
        peer = import_module(f"benchmarks.peers.{name}")
        return measure_call(lambda: peer.run(SimpleNamespace(**job)))


def repeat_records(records, record_count):
    """Cycle through `records`. Each repetition gets its own id, and a distinct source."""
    return [
        record
        | {"id": str(index), "source": f"{index}. " * (index >= len(records)) + record["source"]}
        for index, record in enumerate(islice(cycle(records), record_count))
    ]


def describe_workload(model, workload):
    """Return the `ModelSettings`, sumtool's keywords, and the start of a peer's job."""
    limits = WORKLOAD_LIMITS[workload]
    settings = ModelSettings.load(model).with_overrides(*limits)
    keywords = {"model": model, **dict(zip(LIMIT_NAMES, limits, strict=True))}
    return settings, keywords, {"model": model, **asdict(settings)}


@dataclass
class Row:
    work: str
    peer: str
    peer_seconds: float
    seconds: float
    note: str = ""

    HEADER = "| Case | Work | Peer | Peer's s | sumtool's s | Ratio | Note |\n" + "|---" * 7 + "|"

    def format(self, case):
        ratio = self.peer_seconds / self.seconds
        times = f"{self.peer_seconds:.3f} | {self.seconds:.3f} | {ratio:.2f}"
        return f"| {case} | {self.work} | {self.peer} | {times} | {self.note} |"
