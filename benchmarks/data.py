"""The commands that need no summarizer: `load`, `make-topics` and `score`."""

from functools import partial
from importlib import import_module
from itertools import cycle, islice

import numpy as np

import sumtool
from benchmarks.context import Row
from benchmarks.timing import measure_interleaved
from sumtool.data.spacy_pipeline import DEFAULT_PIPELINE, locate_pipeline

_SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _write_repeated(context, records, record_count):
    repeated = islice(cycle(records), record_count)
    return context.write_records(record | {"id": index} for index, record in enumerate(repeated))


def _write_pairs(context, pair_count):
    """Predictions with references: those of --pairs, or else the articles' first sentences."""
    if context.pairs:
        records = sumtool.load(context.pairs)
    else:
        records = sumtool.decode(context.articles, extractive="lead-3")
    pairs = ({field: record[field] for field in ("prediction", "reference")} for record in records)
    return _write_repeated(context, pairs, pair_count)


def benchmark_load(context, article_count):
    path = _write_repeated(context, context.articles, article_count)
    peer_result, result = measure_interleaved(
        3,
        partial(context.measure_peer, "loader", {"path": path}),
        partial(context.measure_file, "load", path),
    )
    yield Row(f"{article_count:,} articles", "datasets", peer_result.seconds, result.seconds)


def benchmark_make_topics(context, article_count):
    path = _write_repeated(context, context.articles, article_count)
    job = {"path": path, "pipeline": locate_pipeline(DEFAULT_PIPELINE)}
    peer_seconds = context.measure_peer("tagger", job, _SINGLE_THREAD_ENVIRONMENT).seconds
    result = context.measure_file("make-topics", path)
    yield Row(f"{article_count:,} articles", "spaCy's tagger alone", peer_seconds, result.seconds)


def benchmark_rouge(context, pair_count):
    path = _write_pairs(context, pair_count)
    if context.interface == "python":  # The peer imports it only when it is called.
        import_module("rouge_score.rouge_scorer")
    peer_result = context.measure_peer("scorers", {"path": path, "metric": "rouge"})
    (result,) = measure_interleaved(5, partial(context.measure_file, "score", path))
    note = f"ROUGE-1 {result.values[0]['rouge1']:.3f} against {peer_result.values[0]:.3f}"
    yield Row(f"{pair_count:,} pairs", "rouge-score", peer_result.seconds, result.seconds, note)


def benchmark_bertscore(context, pair_count):
    path = _write_pairs(context, pair_count)
    peer_seconds = context.measure_peer("scorers", {"path": path, "metric": "bertscore"}).seconds
    exact_scores = None
    for precision in ("float32", "bfloat16", "int8")[: 3 if context.device == "cpu" else 2]:
        result = context.measure_sumtool(
            "score", sumtool.load(path), metrics="bertscore", precision=precision, per_record=True
        )
        scores = np.array([record["scores"]["bertscore"] for record in result.values])
        exact_scores = scores if exact_scores is None else exact_scores
        errors = scores - exact_scores
        note = f"mean error {errors.mean():+.2f}, largest {abs(errors).max():.2f}"
        work = f"{pair_count} pairs, {precision}"
        yield Row(work, "bert-score", peer_seconds, result.seconds, note * bool(errors.any()))
