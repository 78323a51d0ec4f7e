"""Predictions by a model: generate candidates in batches, and select one for each record."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

from sumtool.generation.base import Candidate
from sumtool.inference.batching import FIRST_WINDOW_BATCH_COUNT, map_in_batches
from sumtool.inference.cache import GenerateFunction, GenerationCache
from sumtool.inference.engines import MIN_BATCH_SIZE, Engine, load_engine
from sumtool.inference.map_reduce import Summarizer, Summary
from sumtool.inference.options import DecodeOptions
from sumtool.inference.source_plans import SourcePlan, SourcePlanner, SourceUsage
from sumtool.models.files import compute_model_version
from sumtool.models.prompts import PromptBuilder
from sumtool.records import Record
from sumtool.runs.directory import Run, locate_model
from sumtool.runs.seen import SeenDocuments
from sumtool.text.hashing import hash_text
from sumtool.utils.logging import format_count, format_counts, log_info
from sumtool.version import __version__


def generate_predictions(
    records: Iterator[Record],
    model_name: str | PathLike[str],
    options: DecodeOptions,
    is_training_data: bool,
) -> Iterator[Record]:
    """Yield `records` with predictions, then log a summary.

    Args:
        records: Records with a `source`.
        model_name: A model or a run.
        options: The flags of `decode`.
        is_training_data: Whether `records` come from the run `model_name`.
    """
    model, run = locate_model(model_name)
    # The model loads once input arrives, since an earlier stage may still be using the device.
    first_count = FIRST_WINDOW_BATCH_COUNT * (options.batch_size or MIN_BATCH_SIZE)
    first = list(islice(records, first_count))
    engine = load_engine(model, options, len(first) if len(first) < first_count else None)
    builder = engine.prompt_builder
    seen_documents = SeenDocuments(model, run)
    system = options.system or _get_system_name(model_name, model, run)

    generate: GenerateFunction = partial(_generate_candidates, engine, options.seed)
    cache = None
    if options.journal:
        identity = __version__, compute_model_version(model), builder.settings, engine.params
        signature = repr((*identity, engine.precision, options.seed))
        cache = GenerationCache(Path(options.journal), signature, generate)
        generate = cache.generate

    planner = SourcePlanner(builder, options, is_training_data)
    summarizer = Summarizer(engine, planner, generate, options)
    record_count, notes, usage = 0, Counter[str](), SourceUsage()
    for record, result in map_in_batches(
        summarizer.summarize_records,
        chain(first, records),
        engine.batch_size,
        engine.worker_count,
        summarizer.stop_event,
    ):
        plan, summary = result.plan, summarizer.select_summary(result.summaries)
        fields: dict[str, Any] = {
            "prediction": summary.text,
            "system": system,
            "source_tokens": plan.token_count,
            "source_tokens_read": plan.read_token_count,
        }
        if plan.topic_found is not None:
            fields["topic_found"] = plan.topic_found
        if options.candidates:
            fields["candidates"] = [each.text for each in result.summaries]
        if options.show_input:
            fields["model_input"] = "\n\n".join(map(builder.build_model_input, result.inputs))
        if record["source"] in seen_documents:
            fields["seen"] = True
        record = record.with_fields(**fields)
        record_count += 1
        notes.update(_list_notes(record, plan, summary, builder, options))
        if plan.inputs:
            usage.add_record(plan.token_count, plan.read_token_count)
        yield record
    notes["already decoded"] = cache.hit_count if cache else 0
    details = f". Of these: {format_counts(notes)}" if +notes else ""
    unread_fraction = f". {usage.format_unread_fraction()}" if usage.unread_token_count else ""
    log_info(f"decode: {format_count(record_count, 'record')}{details}{unread_fraction}")


def _generate_candidates(engine: Engine, seed: int, records: list[Record]) -> list[list[Candidate]]:
    seeds = None
    if any(engine.params.temperatures):
        seeds = [(seed, hash_text(r["source"]), hash_text(r.get("topic", ""))) for r in records]
    return engine.generator.generate(records, engine.params, seeds)


def _list_notes(
    record: Record,
    plan: SourcePlan,
    summary: Summary,
    builder: PromptBuilder,
    options: DecodeOptions,
) -> Iterator[str]:
    """Yield the labels under which the closing note counts `record`."""
    settings = builder.settings
    if not record["source"].strip():
        yield "with an empty source and so an empty prediction"
    elif plan.topic_found is False:
        yield "with a topic that was not found and so an empty prediction"
    elif "topic" in record and not builder.reads_topics and options.long_source == "truncate":
        yield "with a topic that has no effect on this model with --long-source truncate"
    if len(plan.inputs) > 1:
        yield "read in chunks"
    if summary.is_truncated:
        yield f"cut at --max-summary-tokens {settings.max_summary_tokens}"
    if summary.has_unknown_token:
        yield "with an unknown token that could not be restored from the source"
    if record.get("seen") is True:
        yield "seen in training"
    if "topic" not in record and settings.trained_on_topics:
        yield "without a --topic though the model was trained with one"


def _get_system_name(model_name: str | PathLike[str], model: str, run: Run | None) -> str:
    if run is None:
        return Path(model_name).resolve().name if Path(model_name).is_dir() else model
    checkpoint = Path(model).name
    # Step 0 is the warm start, which must not be mistaken for the result of the run.
    omits_checkpoint = Run.find(model_name) and checkpoint != "step-0"
    return run.path.resolve().name + ("" if omits_checkpoint else f"/{checkpoint}")
