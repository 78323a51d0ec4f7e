"""Time and memory without a peer: as inputs grow, by interface, and at the papers' size."""

import argparse
import sys
import tempfile
from collections import defaultdict
from itertools import islice
from pathlib import Path

import sumtool
from benchmarks.timing import SUMTOOL_COMMAND, measure_command, measure_process
from sumtool.utils.json_codec import encode_json_line

_TOPICS_PER_ARTICLE = 2.6
_TINY_MODEL = "tests/stored/format-1/finished/checkpoints/step-20"


# A process inherits its parent's peak memory, so a small intermediate process starts it.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def measure_time_and_memory(*arguments):
    """A command's time, and the peak memory of its largest process, on Linux."""
    run = measure_process(
        sys.executable, "-S", "-c", _PEAK_MEMORY_SCRIPT, *SUMTOOL_COMMAND, *arguments
    )
    return f"{run.seconds:.1f} s, {run.values[0]:,} MB"


def write_input(path, articles, count, length=1, topics=False):
    """Different sources, each made of `length` articles."""
    with Path(path).open("wb") as file:
        for number in range(count):
            article_index = int(number / _TOPICS_PER_ARTICLE) if topics else number
            joined = [articles[(article_index + n) % len(articles)] for n in range(length)]
            source = f"{article_index}. " + " ".join(article["source"] for article in joined)
            record = {"id": number, "source": source, "reference": joined[0]["reference"]}
            record |= {"topic": f"topic {number}", "negative": "No."} if topics else {}
            file.write(encode_json_line(record | {"prediction": joined[0]["source"][:300]}))
    return path


def benchmark_growth(articles, directory, model):
    commands = {
        "load": (1200, []),
        "make-topics": (30, []),
        "decode": (20, ["--model", model, "--max-summary-tokens=20", "--precision=int8"]),
        "score": (1200, []),
        "report": (1200, ["-o", directory / "report.html"]),
    }
    print(
        "| Command | Records | Usual | Ten times the records | Ten times the source |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for name, (count, flags) in commands.items():
        sizes = ((count, 1), (10 * count, 1), (count, 10))
        runs = [
            measure_time_and_memory(
                name, write_input(directory / "in.jsonl", articles, *size), *flags
            )
            for size in sizes
        ]
        cells = " | ".join(runs)
        print(f"| `{name}` | {count:,} | {cells} |", flush=True)


def benchmark_interfaces(articles, directory, _):
    """The commands that have no peer, through the CLI and through Python."""
    print("| Command | Records | CLI | Python |", "|---" * 4 + "|", sep="\n")
    for count in (12, 12_000):
        path = write_input(directory / "in.jsonl", articles, count)
        seconds = defaultdict(list)
        for interface in ("cli", "python"):
            sheet, key = (directory / f"{interface}-{count}.{name}" for name in ("csv", "json"))
            commands = {
                "decode": ([path], {"extractive": "lead-3"}),
                "score": ([path], {}),
                "report": ([path], {"output": directory / "a.html"} if interface == "cli" else {}),
                "blind": ([path, path], {"sheet": sheet, "key": key, "pairs": min(count, 1000)}),
                "tally": ([sheet], {"key": key}),
            }
            for name, (paths, keywords) in commands.items():
                if name == "tally":
                    fill_sheet(sheet)
                run = measure_command(interface, name, *paths, **keywords)
                seconds[name].append(f"{run.seconds:.2f} s")
        for name, cells in seconds.items():
            print(f"| `{name}` | {count:,} | {' | '.join(cells)} |", flush=True)


def fill_sheet(path):
    """Rate every pair: the empty cells at the end of each row are the criteria."""
    path.write_bytes(path.read_bytes().replace(b',"",""\r\n', b',"A","tie"\r\n'))


def benchmark_trainer(articles, directory, _):
    """With a tiny model, since a real one's memory would hide the records'."""
    for count in (7500, 750_000):
        path, out = (
            write_input(directory / "in.jsonl", articles, count, topics=True),
            directory / str(count),
        )
        flags = ["--model", _TINY_MODEL, "--max-steps=2", "--validation-records=8", "--out", out]
        run = measure_time_and_memory("pretrain", path, *flags)
        sizes = (file.stat().st_size / 1e6 for file in (path, out / "data.sqlite"))
        print(
            f"pretrain, {count:,} records: {run} of memory; "
            + "{:,.0f} MB of JSONL, {:,.0f} MB stored".format(*sizes),
            flush=True,
        )


if __name__ == "__main__":
    parts = {
        "growth": benchmark_growth,
        "interfaces": benchmark_interfaces,
        "trainer": benchmark_trainer,
    }
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("input", help="articles with summaries, such as cnndm")
    parser.add_argument("--model", default="google-t5/t5-small", help="what `growth` decodes with")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        first = list(islice(sumtool.load(arguments.input), 1000))
        parts[arguments.part](first, Path(directory), arguments.model)
