"""Generating the summaries of planned records: one model call, or a call for each chunk."""

import re
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from threading import Event

from sumtool.generation.base import Candidate
from sumtool.inference.cache import IS_CHUNK_FIELD, GenerateFunction
from sumtool.inference.chunking import merge_summaries, split_chunks
from sumtool.inference.engines import Engine
from sumtool.inference.mbr import select_mbr_candidate
from sumtool.inference.options import DecodeOptions
from sumtool.inference.source_plans import SourcePlan, SourcePlanner
from sumtool.inference.topic_repetition import extract_keyphrase, is_topic_repeated
from sumtool.models.unknown_tokens import UnknownTokens
from sumtool.records import Record
from sumtool.text.segmentation import split_sentences
from sumtool.utils.iterators import batched
from sumtool.utils.logging import format_count, log_info
from sumtool.utils.progress import track_progress

_SENTENCE_END = re.compile(r"""[.!?。！？]["'”’)]*$""")


@dataclass(frozen=True)
class Summary:
    """One decoded candidate.

    Attributes:
        is_truncated: Whether it, or a part of it, reached the maximum length.
        has_unknown_token: Whether an unknown token remains visible in it.
    """

    text: str
    is_truncated: bool = False
    has_unknown_token: bool = False


@dataclass
class Result:
    """The outcome for one record.

    Attributes:
        summaries: Its candidates: the beams, best first, and then the samples.
        inputs: Every record that the model read for it, in order.
    """

    plan: SourcePlan
    summaries: list[Summary] = field(default_factory=lambda: [Summary("")])
    inputs: list[Record] = field(default_factory=list)


class Summarizer:
    """Summarizes batches of records of any length.

    Args:
        engine: The loaded model.
        planner: Decides what the model reads of each record.
        generate: Returns the candidates of records that fit the budget.
        options: The flags of `decode`.

    Attributes:
        stop_event: Once it is set, calls in progress raise `CancelledError` after their batch.
    """

    def __init__(
        self,
        engine: Engine,
        planner: SourcePlanner,
        generate: GenerateFunction,
        options: DecodeOptions,
    ) -> None:
        self._builder, self._batch_size = engine.prompt_builder, engine.batch_size
        self._planner, self._generate, self._options = planner, generate, options
        self._unknown_tokens = UnknownTokens(engine.prompt_builder)
        self._keeps_candidates = options.consensus or options.candidates
        self.stop_event = Event()

    def summarize_records(self, records: list[Record]) -> list[Result]:
        """Return the result of each of `records`. Their chunks share the model's batches."""
        results = [Result(self._planner.plan_record(record)) for record in records]
        pending = {i: result.plan.inputs for i, result in enumerate(results) if result.plan.inputs}
        while pending:
            calls = [
                each.with_fields(**{IS_CHUNK_FIELD: bool(results[index].inputs or position)})
                for index, inputs in pending.items()
                for position, each in enumerate(inputs)
            ]
            generated = self._generate_summaries(calls)
            if len(calls) > max(len(pending), self._batch_size):
                log_info(f"decode: summarizing {format_count(len(calls), 'chunk')}")
                generated = track_progress(generated, "decode", "chunks", calls)
            outputs = iter(list(generated))
            current, pending = pending, {}
            for index, inputs in current.items():
                parts = list(islice(outputs, len(inputs)))
                results[index].inputs += inputs
                if len(parts) == 1:
                    results[index].summaries = parts[0]
                    if len(results[index].inputs) == 1:
                        pending[index] = self._build_retry_inputs(inputs[0], parts[0])
                elif next_inputs := self._build_reduce_inputs(inputs, parts):
                    pending[index] = next_inputs
                else:
                    results[index].summaries = self._merge_parts(records[index]["source"], parts)
            pending = {index: inputs for index, inputs in pending.items() if inputs}
        return results

    def select_summary(self, summaries: list[Summary]) -> Summary:
        """Return the first of `summaries`, or their consensus if that was asked for."""
        if not self._options.consensus or len(summaries) == 1:
            return summaries[0]
        texts = [summary.text for summary in summaries]
        return summaries[select_mbr_candidate(texts, self._options.samples)]

    def _generate_summaries(self, calls: list[Record]) -> Iterator[list[Summary]]:
        for batch in batched(calls, self._batch_size):
            if self.stop_event.is_set():
                raise CancelledError
            for record, candidates in zip(batch, self._generate(batch), strict=True):
                candidates = self._prefer_complete_beam(candidates, record)
                yield [
                    self._decode_candidate(candidate, record)
                    for candidate in candidates[: None if self._keeps_candidates else 1]
                ]

    def _prefer_complete_beam(self, candidates: list[Candidate], record: Record) -> list[Candidate]:
        """Move the best beam that ended to the front, if the limit cut the only sentence."""
        if candidates[0].finish_reason != "length" or self._options.min_summary_tokens:
            return candidates
        complete = next(
            (each for each in candidates if each.kind == "beam" and each.finish_reason == "eos"),
            None,
        )
        if not complete or _SENTENCE_END.search(self._decode_candidate(candidates[0], record).text):
            return candidates
        return sorted(candidates, key=lambda each: each is not complete)

    def _decode_candidate(self, candidate: Candidate, record: Record) -> Summary:
        """An output that reached the maximum length loses its incomplete last sentence."""
        text, has_unknown_token = self._unknown_tokens.decode_summary(candidate.token_ids, record)
        is_truncated = candidate.finish_reason == "length"
        if is_truncated and not (self._options.min_summary_tokens or _SENTENCE_END.search(text)):
            sentences = split_sentences(text)
            if len(sentences) > 1 and text.endswith(sentences[-1]):
                text = text.removesuffix(sentences[-1]).rstrip()
        return Summary(text, is_truncated, has_unknown_token)

    def _build_retry_inputs(self, record: Record, summaries: list[Summary]) -> list[Record]:
        """Return `record` with a keyphrase as its topic, if the model repeated a long topic."""
        topic = record.get("topic", "")
        if self._builder.settings.trained_on_topics and is_topic_repeated(summaries[0].text, topic):
            keyphrase = extract_keyphrase(topic, record["source"])
            return [record.with_fields(topic=keyphrase)] if keyphrase else []
        return []

    def _build_reduce_inputs(
        self, inputs: list[Record], parts: list[list[Summary]]
    ) -> list[Record]:
        """Return the summaries `parts` as fewer inputs, or none if they are to be merged instead.

        Only an instruction-tuned model summarizes them again. A news summarizer would copy the
        first few sentences, and so lose the end of the document.
        """
        if self._builder.settings.chat_template is None:
            return []
        text = "\n".join(self.select_summary(summaries).text for summaries in parts)
        budget = self._builder.get_source_budget(inputs[0].get("topic", ""))
        chunks = split_chunks(text, budget, self._builder.count_tokens)
        is_shorter = len(chunks) < len(inputs)
        return [inputs[0].with_fields(source=chunk) for chunk in chunks] if is_shorter else []

    def _merge_parts(self, source: str, parts: list[list[Summary]]) -> list[Summary]:
        """Merge the first candidates of all chunks, then the second ones, and so on."""
        budget = self._builder.settings.max_summary_tokens
        merged = []
        for summaries in zip_longest(*parts, fillvalue=Summary("")):
            texts = [summary.text for summary in summaries]
            text = merge_summaries(texts, source, budget, self._builder.count_tokens)
            merged.append(
                Summary(
                    text,
                    any(summary.is_truncated for summary in summaries),
                    any(summary.has_unknown_token for summary in summaries),
                )
            )
        return merged
