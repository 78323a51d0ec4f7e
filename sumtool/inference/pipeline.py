"""The `decode` command: records in, and the same records out, in order and with predictions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from os import PathLike

from sumtool.data.inputs import Input
from sumtool.errors import InputError
from sumtool.inference.options import DecodeOptions
from sumtool.inference.provenance import build_provenance_fields
from sumtool.models.files import locate_model_config
from sumtool.records import CONFIG_FIELD, SEED_FIELD, Record, has_sumtool_scores
from sumtool.runs.directory import locate_model
from sumtool.text.language import is_english
from sumtool.utils.devices import (
    get_gpu_memory_gib,
    resolve_device,
    resolves_to_cpu,
    translate_oom_errors,
    validate_device,
)
from sumtool.utils.logging import log_info
from sumtool.utils.progress import track_progress

# These describe a prediction, and are removed with the one that they describe.
_PREDICTION_FIELDS = (
    *("seen", "candidates", "verified"),
    *("source_tokens", "source_tokens_read", "topic_found", "model_input"),
    *(SEED_FIELD, CONFIG_FIELD),
)

_DEFAULT_MODEL = "facebook/bart-large-cnn"
# It follows questions and writes in many languages, but its weights take 8 GB.
_DEFAULT_LARGE_GPU_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
_MIN_LARGE_GPU_GIB = 20
_LANGUAGE_SAMPLE_CHARACTERS = 600


def decode(records: Input, options: DecodeOptions) -> Iterator[Record]:
    """Yield `records` with `prediction` and `system`. Of a run, only its test split is read."""
    if options.model:
        locate_model_config(locate_model(options.model)[0])
    if options.verify:
        locate_model_config(options.consistency_model)
    validate_device(options.device)
    if records.run:
        records = records.select_held_out_split()
    prepared = _prepare_records(records, options)
    if system := options.extractive:
        from sumtool.inference.extractive import extract_summaries

        # As with a model, the topics of a run's own records are taken to be present.
        checks_topic = options.topic_check and not (records.run and not options.topic)
        decoded = extract_summaries(prepared, system, options.system or system, checks_topic)
    else:
        from sumtool.inference.abstractive import generate_predictions

        first_record = next(prepared, None)  # Invalid input fails before any download.
        if first_record is None:  # --shard may select no record.
            return
        prepared = chain([first_record], prepared)
        model, options = _resolve_model(records, options)
        if model == _DEFAULT_MODEL and not options.model:
            prepared = map(_validate_language, prepared)
        model_options = replace(options, candidates=options.candidates or options.verify)
        decoded = generate_predictions(
            prepared, model, model_options, _is_training_run(records, model)
        )
        provenance = build_provenance_fields(model, options)
        decoded = (record.with_fields(**provenance) for record in decoded)
    if options.verify:
        from sumtool.inference.verification import verify_predictions

        decoded = verify_predictions(
            decoded, options.consistency_model, options.device, options.candidates
        )
    with translate_oom_errors("Lower --batch-size, or try --precision bfloat16."):
        yield from track_progress(decoded, "decode", "records", records)


def build_model_inputs(records: Input, options: DecodeOptions) -> Iterator[list[str]]:
    """Yield for each of `records` the texts that `decode` gives the model. No weights are used."""
    from sumtool.inference.engines import load_prompt_builder
    from sumtool.inference.source_plans import SourcePlanner

    if records.run:
        records = records.select_held_out_split()
    model, options = _resolve_model(records, options)
    builder = load_prompt_builder(locate_model(model)[0], options)
    planner = SourcePlanner(builder, options, _is_training_run(records, model))
    for record in _prepare_records(records, options):
        yield list(map(builder.build_model_input, planner.plan_record(record).inputs))


def _resolve_model(
    records: Input, options: DecodeOptions
) -> tuple[str | PathLike[str], DecodeOptions]:
    """Return the model to run, and `options` with the default model's precision."""
    if model := options.model or (records.run and records.run.path):
        return model, options
    model = _DEFAULT_MODEL
    if resolves_to_cpu(options.device):
        if not (options.precision or options.requires_torch):
            options = replace(options, precision="int8")
    elif get_gpu_memory_gib(resolve_device(options.device)) >= _MIN_LARGE_GPU_GIB:
        model = _DEFAULT_LARGE_GPU_MODEL
    log_info(f"decode: using {model}, which is downloaded once. --model chooses another.")
    return model, options


def _is_training_run(records: Input, model: str | PathLike[str]) -> bool:
    run = locate_model(model)[1]
    return bool(run and records.run and run.path.samefile(records.run.path))


def _validate_language(record: Record) -> Record:
    """Return `record`, unless both its start and its middle are recognizably not English."""
    source = record["source"]
    if is_english(source) or is_english(source[:_LANGUAGE_SAMPLE_CHARACTERS]):
        return record
    raise InputError(
        f"{record.origin}: the source is not English, and the default model reads only English. "
        f"Pass a multilingual --model, such as {_DEFAULT_LARGE_GPU_MODEL}, or --extractive lead-3. "
        f"To use the default model anyway, pass --model {_DEFAULT_MODEL}."
    )


def _is_output_of_decode(record: Record) -> bool:
    return {"prediction", "system"} <= record.keys() - record.mapped_fields


def _prepare_records(records: Input, options: DecodeOptions) -> Iterator[Record]:
    for record in records:
        record.require_fields(["source"], "decode")
        stale_fields = ["scores", "signature"] if has_sumtool_scores(record) else []
        if "scores_digest" in record:  # Without it, `sentences` is the user's column.
            stale_fields += ["scores_digest", "sentences"]
        replaced_fields = ["candidates"] * (options.candidates or options.verify)
        replaced_fields += ["verified"] * options.verify
        if _is_output_of_decode(record):
            stale_fields += _PREDICTION_FIELDS
        else:
            replaced_fields += ["prediction", "system"]
            replaced_fields += _PREDICTION_FIELDS if "prediction" in record else ()
        for field in stale_fields:
            record.pop(field, None)
        for field in filter(record.__contains__, replaced_fields):
            name = f"original_{field}"
            while name in record:
                name = f"original_{name}"
            record[name] = record.pop(field)
        yield record.with_fields(topic=options.topic) if options.topic else record
