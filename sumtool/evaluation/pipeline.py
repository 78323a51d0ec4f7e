"""The stages of `score`: read and validate every input, compute the metrics, and aggregate.

The default metrics and ROUGE's tokenizer depend on the whole of the first input, so no record is
scored until the inputs have been read.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain

from sumtool.data.inputs import Input
from sumtool.errors import InputError
from sumtool.evaluation.formatting import ScoreLine
from sumtool.evaluation.function_metric import MetricClasses, load_metric_classes
from sumtool.evaluation.options import ScoreOptions
from sumtool.evaluation.pairing import Pairing, compute_assignment, hash_example
from sumtool.evaluation.score_lines import Subset, SubsetScores, build_score_lines
from sumtool.evaluation.scorer import Scorer, get_record_scores, select_metrics, validate_fields
from sumtool.evaluation.significance import BOOTSTRAP_RESAMPLES, ScoreColumns
from sumtool.evaluation.spool import RecordSpool, spool_records
from sumtool.evaluation.stored_scores import compute_text_digest, find_stored_signatures
from sumtool.evaluation.systems import SystemIndex, SystemKey, get_default_system_name
from sumtool.evaluation.validation import validate_system_names, validate_unique_ids
from sumtool.metrics.base import MetricOptions
from sumtool.metrics.registry import METRICS, validate_metric_models
from sumtool.records import Record, has_sumtool_scores
from sumtool.utils.devices import validate_device
from sumtool.utils.iterators import parallel_map
from sumtool.utils.processes import get_cpu_count, map_in_processes
from sumtool.utils.progress import track_progress
from sumtool.version import __version__

_BATCH_SIZE = 512
_MODEL_BATCH_SIZE = 256
_THREAD_COUNT = 3
_MIN_RECORDS_PER_WORKER, _MAX_WORKERS = 1000, 8

# Receives a record's system, a key that matches it across systems, the record, the scores of its
# batch, and its index in that batch.
RecordCallback = Callable[[SystemKey, Hashable, Record, ScoreColumns, int], None]
# Receives the last three of those, and returns the record with further fields.
RecordAnnotator = Callable[[Record, ScoreColumns, int], Record]


def score_systems(
    inputs: Sequence[Input],
    options: ScoreOptions,
    metric_options: MetricOptions,
    on_record: RecordCallback | None = None,
    annotate: RecordAnnotator | None = None,
    reuse_scores: bool = False,
) -> list[ScoreLine]:
    """Return a score line for each system and split, and for each group of seeds.

    Args:
        inputs: Records with predictions. Each system is tested against the first.
        options: The metrics, device and seed.
        metric_options: The settings of the metrics.
        on_record: Called for each scored record, in the order of the inputs.
        annotate: Applied to each record before `on_record`, in the process that scored it.
        reuse_scores: Whether to read model-based scores from the records if they all hold them.
            Without `options.metrics`, those are reported besides the default metrics.
    """
    metrics = load_metric_classes(options.metric_names)
    scores: dict[tuple[SystemKey, Subset], SubsetScores] = defaultdict(SubsetScores)
    with _spool_inputs(inputs, metrics, options, metric_options, validate_system_names) as spools:
        systems = SystemIndex([source.name for source in inputs], spools)
        pairing = _validate_ids(inputs, spools, systems)
        get_assignment = pairing.get_assignment if pairing else compute_assignment
        get_example_key = pairing.get_key if pairing else hash_example
        # The systems of a single input need not share their examples.
        compares_examples = not pairing and len(systems.keys) > 1
        scorer = _build_scorer(spools, metrics, options, metric_options, reuse_scores)
        for input_index, records, columns in _score_spools(spools, scorer, annotate):
            rows_by_line: dict[tuple[SystemKey, str | None, bool], list[int]] = defaultdict(list)
            buckets = []
            for row, record in enumerate(records):
                system = systems.get_key(input_index, record)
                split, seen, bucket = get_assignment(record)
                rows_by_line[system, split, seen].append(row)
                buckets.append(bucket)
                if on_record:
                    on_record(system, get_example_key(record), record, columns, row)
            for (system, split, seen), rows in rows_by_line.items():
                line_scores = scores[system, Subset(split, seen)]
                line_scores.accumulator.add_rows(columns, rows, [buckets[row] for row in rows])
                if compares_examples:
                    line_scores.example_digest += sum(hash_example(records[row]) for row in rows)
    signature = (
        f"{scorer.signature}|bootstrap:{BOOTSTRAP_RESAMPLES},seed={options.seed}"
        f"|sumtool:{__version__}"
    )
    lines = build_score_lines(scores, systems, options.seed)
    return [line | {"signature": signature} for line in lines]


def score_records(
    inputs: Sequence[Input], options: ScoreOptions, metric_options: MetricOptions
) -> Iterator[Record]:
    """Yield each record with its own values under `scores`. See `score_systems` for arguments."""
    # The functions are loaded now, since a later call may reuse the name of a lambda.
    metrics = load_metric_classes(options.metric_names)
    return _iterate_scored_records(inputs, metrics, options, metric_options)


def _iterate_scored_records(
    inputs: Sequence[Input],
    metrics: MetricClasses,
    options: ScoreOptions,
    metric_options: MetricOptions,
) -> Iterator[Record]:
    with _spool_inputs(inputs, metrics, options, metric_options) as spools:
        scorer = _build_scorer(spools, metrics, options, metric_options)
        for input_index, records, columns in _score_spools(spools, scorer):
            default_system = get_default_system_name(inputs[input_index].name)
            for row, record in enumerate(records):
                record = _preserve_foreign_fields(record)
                if options.uses_model:
                    record = record.with_fields(scores_digest=compute_text_digest(record))
                yield record.with_fields(
                    system=record.get("system", default_system),
                    scores=get_record_scores(columns, row),
                    signature=scorer.signature,
                )


def _preserve_foreign_fields(record: Record) -> Record:
    """Copy a `scores` or `signature` that `score` did not write, such as human ratings."""
    if has_sumtool_scores(record):
        return record
    names = [name for name in ("scores", "signature") if name in record]
    return record.with_fields(**{f"original_{name}": record[name] for name in names})


@contextmanager
def _spool_inputs(
    inputs: Sequence[Input],
    metrics: MetricClasses,
    options: ScoreOptions,
    metric_options: MetricOptions,
    validate_records: Callable[[Iterable[Record]], Iterable[Record]] = iter,
) -> Iterator[list[RecordSpool]]:
    validate_metric_models(filter(METRICS.__contains__, metrics), metric_options)
    validate_device(options.device)
    batch_size = _MODEL_BATCH_SIZE if options.uses_model else _BATCH_SIZE
    with ExitStack() as stack:
        spools = []
        for source in inputs:
            if source.run:
                raise InputError(
                    f"{source.name} is a run, which has no predictions. "
                    "Pipe it through `sumtool decode`."
                )
            records = validate_records(validate_fields(source, metrics))
            spools.append(stack.enter_context(spool_records(records, batch_size)))
            if not spools[-1]:
                raise InputError(f"{source.name}: no records in --shard {source.options.shard}")
        yield spools


def _validate_ids(
    inputs: Sequence[Input], spools: list[RecordSpool], systems: SystemIndex
) -> Pairing | None:
    """Check that no id is repeated, and return the pairing if there are several inputs."""
    if len(spools) == 1:
        validate_unique_ids(spools[0], partial(systems.get_key, 0))
        return None
    pairing = Pairing([source.name for source in inputs])
    # The baseline is added first, because other systems of its input may have an id before it.
    baseline = systems.get_key(0, next(iter(spools[0])))
    for record in spools[0]:
        if systems.get_key(0, record) == baseline:
            pairing.add_record(0, baseline, record)
    for input_index, spool in enumerate(spools):
        for record in spool:
            if (system := systems.get_key(input_index, record)) != baseline:
                pairing.add_record(input_index, system, record)
    pairing.validate_complete()
    return pairing


def _build_scorer(
    spools: list[RecordSpool],
    requested: MetricClasses,
    options: ScoreOptions,
    metric_options: MetricOptions,
    reuse_scores: bool = False,
) -> Scorer:
    """Set up the metrics on the first input, and check that every record has their fields."""
    metrics = select_metrics(requested, spools[0].fields, next(iter(spools[0])))
    for spool in spools:
        deque(validate_fields(spool, metrics), maxlen=0)
    stored = {}
    if reuse_scores:
        stored = find_stored_signatures(chain(*spools), options, metric_options)
    return Scorer(metrics | load_metric_classes(stored), spools[0], metric_options, options, stored)


def _score_spools(
    spools: list[RecordSpool], scorer: Scorer, annotate: RecordAnnotator | None = None
) -> Iterator[tuple[int, list[Record], ScoreColumns]]:
    """Yield the input index, the records and the scores of each batch."""
    score_batch = partial(_score_batch, scorer, annotate)
    batches = ((i, batch) for i, spool in enumerate(spools) for batch in spool.iterate_batches())
    record_count = sum(map(len, spools))
    if scorer.metric_names == ["rouge"]:
        # ROUGE releases the GIL, and threads start faster than processes.
        pool = ThreadPoolExecutor(_THREAD_COUNT)
        results = parallel_map(score_batch, batches, pool, _THREAD_COUNT + 1)
    else:
        worker_count = min(get_cpu_count(), record_count // _MIN_RECORDS_PER_WORKER, _MAX_WORKERS)
        results = map_in_processes(score_batch, batches, worker_count if scorer.is_lexical else 1)
    return track_progress(
        results, "score", "records", range(record_count), lambda result: len(result[1])
    )


def _score_batch(
    scorer: Scorer, annotate: RecordAnnotator | None, batch: tuple[int, list[Record]]
) -> tuple[int, list[Record], ScoreColumns]:
    input_index, records = batch
    records, columns = scorer.score_batch(records)
    if annotate:
        records = [annotate(record, columns, row) for row, record in enumerate(records)]
    return input_index, records, columns
