"""Time sumtool beside its peers, and print a Markdown table."""

import argparse
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import sumtool
from benchmarks.chat import benchmark_group_step
from benchmarks.consistency import benchmark_consistency
from benchmarks.context import Context, Row
from benchmarks.data import (
    benchmark_bertscore,
    benchmark_load,
    benchmark_make_topics,
    benchmark_rouge,
)
from benchmarks.decoding import benchmark_decode
from benchmarks.training import benchmark_pretrain, benchmark_reward_step

# TRL's micro-batch size in completions, and whether it generates with continuous batching.
_TRL_CPU_SETTINGS = [(1, False), (4, False), (1, True)]
_TRL_GPU_SETTINGS = [(8, False), (32, False), (32, True)]
_CPU_MODEL_CASES = {
    "pretrain/bart/topics": (benchmark_pretrain, "bart", "topics", 24, "float32"),
    "pretrain/bart/long": (benchmark_pretrain, "bart", "long", 1, "float32"),
    "pretrain/t5/whole": (benchmark_pretrain, "t5", "whole", 6, "float32"),
    "pretrain/t5/long": (benchmark_pretrain, "t5", "long", 1, "float32"),
    "pretrain/bart-large/topics": (benchmark_pretrain, "random-bart-large", "topics", 2, "float32"),
    **{
        f"self_critical/{name}/{workload}": (
            benchmark_reward_step, model, workload, 2, "float32", "self_critical"
        )
        for name, model, workload in (
            ("t5", "t5", "long"),
            ("bart", "tuned", "long"),
            ("bart-large", "random-bart-large", "topics"),
        )
    },
    **{
        f"{algorithm}/{name}/sentence": (
            benchmark_reward_step, model, "sentence", 3, "float32", algorithm
        )
        for algorithm in ("self_critical", "ranking")
        for name, model in (("bart", "tuned"), ("t5", "t5"))
    },
    "float32/bart/sentence": (benchmark_decode, "tuned", "sentence", 100, "float32"),
    "float32/bart/greedy": (benchmark_decode, "tuned", "sentence", 32, "float32", 1),
    "float32/bart/small": (benchmark_decode, "tuned", "sentence", 1, "float32"),
    "float32/bart/long": (benchmark_decode, "tuned", "long", 8, "float32"),
    "float32/bart-large/sentence": (
        benchmark_decode, "random-bart-large", "sentence", 16, "float32"
    ),
    "float32/t5/whole": (benchmark_decode, "t5", "whole", 32, "float32"),
    "float32/t5/long": (benchmark_decode, "t5", "long", 8, "float32"),
    "int8/bart/sentence": (benchmark_decode, "tuned", "sentence", 100, "int8"),
    "int8/bart/small": (benchmark_decode, "tuned", "sentence", 1, "int8"),
    "int8/t5/whole": (benchmark_decode, "t5", "whole", 32, "int8"),
    "int8/bart/topics": (benchmark_decode, "tuned", "topics", 200, "int8"),
    "consistency": (benchmark_consistency, 16),
    "chat/decode/greedy": (benchmark_decode, "chat", "chat", 16, "float32", 1),
    "chat/decode/beams": (benchmark_decode, "chat", "chat", 4, "float32", 4),
    "chat/decode/samples": (benchmark_decode, "chat", "chat", 2, "float32", 1, False, 8),
    "chat/group": (benchmark_group_step, "chat", 2, 2, "float32", [(1, False)]),
    "chat/group-settings": (benchmark_group_step, "chat", 2, 2, "float32", _TRL_CPU_SETTINGS),
}  # fmt: skip
_DATA_CASES = {
    "load/small": (benchmark_load, 10),
    "load/large": (benchmark_load, 50_000),
    "make-topics/small": (benchmark_make_topics, 10),
    "make-topics/large": (benchmark_make_topics, 500),
    "rouge/small": (benchmark_rouge, 10),
    "rouge/large": (benchmark_rouge, 11_490),
    "bertscore": (benchmark_bertscore, 64),
}
# Each model and workload, with the number of records to decode.
_GPU_WORKLOADS = {
    ("bart-base", "whole"): 2048,
    ("bart-base", "long"): 1024,
    ("bart-large", "whole"): 1024,
    ("bart-large", "long"): 512,
    ("t5-small", "whole"): 2048,
    ("t5-small", "long"): 1024,
}
_GPU_CASES = {
    f"{task}/{model}/{workload}": (function, f"random-{model}", workload, *arguments)
    for (model, workload), record_count in _GPU_WORKLOADS.items()
    for task, (function, *arguments) in {
        "decode": (benchmark_decode, record_count, "bfloat16"),
        "compiled": (benchmark_decode, 2 * record_count, "bfloat16", 1, True),
        "ranking": (benchmark_reward_step, 8, "bfloat16", "ranking"),
        "self_critical": (benchmark_reward_step, 8, "bfloat16", "self_critical"),
    }.items()
}
_GPU_CASES |= {
    f"chat/{model}/{task}": (function, f"random-{model}", *arguments)
    for model in ("smollm2-135m", "qwen3-0.6b")
    for task, (function, *arguments) in {
        "greedy": (benchmark_decode, "chat", 1024, "bfloat16", 1),
        "beams": (benchmark_decode, "chat", 512, "bfloat16", 4),
        "samples": (benchmark_decode, "chat", 256, "bfloat16", 1, False, 8),
        "group": (benchmark_group_step, 8, 6, "bfloat16", _TRL_GPU_SETTINGS),
    }.items()
}
_GPU_CASES["consistency"] = (benchmark_consistency, 1024)
_GPU_CASES["checked/bart-base/whole"] = (
    benchmark_reward_step, "random-bart-base", "whole", 8, "bfloat16", "ranking", True
)  # fmt: skip
# A name starts with the interface that is timed.
CASES = {
    f"{interface}/{group}/{name}": case
    for interface in ("python", "cli")
    for group, cases in (("cpu", _CPU_MODEL_CASES), ("data", _DATA_CASES), ("gpu", _GPU_CASES))
    for name, case in cases.items()
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("input", nargs="?", default="examples/news.jsonl", help="articles with summaries")
    add("--split", help="the input's split; choose one that --tuned was not trained on")
    add("--long", help="long documents with summaries; default: each article, repeated")
    add("--pairs", help="tokenized predictions and references; default: the articles' openings")
    add("--bart", default="facebook/bart-base", help="or random-bart-base, random-bart-large")
    add("--t5", default="google-t5/t5-small", help="or random-t5-small")
    add("--chat", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or random-tiny-chat")
    add("--tuned", help="a fine-tuned BART; default: --bart after 40 steps")
    add("--device", default="cpu")
    add("--only", nargs="+", default=["cli/cpu/*", "cli/data/*"], help="patterns of case names")
    add("--list", action="store_true", help="print the case names")
    arguments = vars(parser.parse_args())
    patterns = arguments.pop("only")
    if arguments.pop("list"):
        print(*CASES, sep="\n")
        return

    sumtool.quiet()
    print(Row.HEADER)
    with tempfile.TemporaryDirectory() as directory:
        context = Context(**arguments, directory=Path(directory))
        for name in (name for pattern in patterns for name in CASES if fnmatch(name, pattern)):
            function, *case_arguments = CASES[name]
            context.interface = name.partition("/")[0]
            for row in function(context, *case_arguments):
                print(row.format(name), flush=True)


if __name__ == "__main__":
    main()
