"""Turning a record into the inputs that a model reads, each within its token budget."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial

from sumtool.inference.chunking import count_source_tokens, split_chunks
from sumtool.inference.options import DecodeOptions
from sumtool.inference.topic_matching import TopicMatcher
from sumtool.models.prompts import MAX_CHARACTERS_PER_TOKEN, PromptBuilder
from sumtool.models.source_selection import (
    MAX_SHORT_SOURCE_WORDS,
    is_long_source,
    select_passages,
    select_sentences,
)
from sumtool.records import Record
from sumtool.text.passages import index_document
from sumtool.text.queries import Query
from sumtool.utils.logging import format_count

# A source is like the training data up to this multiple of the longest sampled training source.
_TRAINED_LENGTH_FACTOR = 1.5
_CACHED_COUNT_ENTRIES = 4


@dataclass(frozen=True)
class SourcePlan:
    """What a model reads of one record.

    Attributes:
        inputs: One record for each call of the model. Several are chunks, whose summaries are
            merged. There are none if the source is empty or the topic was not found.
        token_count: The number of tokens in the source.
        read_token_count: The number of those that `inputs` hold.
        topic_found: Whether the source is relevant to the topic. None if that was not checked.
    """

    inputs: list[Record]
    token_count: int
    read_token_count: int
    topic_found: bool | None = None


class SourcePlanner:
    """Applies `--long-source` and topic matching for one model.

    Args:
        prompt_builder: The model's.
        options: The flags of `decode`.
        is_training_data: Whether the records come from the run that trained the model.
    """

    def __init__(
        self, prompt_builder: PromptBuilder, options: DecodeOptions, is_training_data: bool = False
    ) -> None:
        self._builder, self._options = prompt_builder, options
        self._is_training_data = is_training_data
        # The topics of a run's records have references, so their sources bear on them.
        self._checks_topics = options.topic_check and bool(options.topic or not is_training_data)
        self._matcher = TopicMatcher(str(options.embedding_model), options.device)
        self._count_tokens = lru_cache(_CACHED_COUNT_ENTRIES)(
            partial(count_source_tokens, count_tokens=prompt_builder.count_tokens)
        )

    def plan_record(self, record: Record) -> SourcePlan:
        """Return the plan for `record`, which has a `source` and may have a `topic`."""
        source, topic = record["source"].strip(), record.get("topic", "")
        query, token_count = Query.parse(topic), self._count_tokens(source)
        topic_found = None
        if topic and self._checks_topics:
            topic_found = bool(source) and self._matcher.is_topic_found(source, query)
        if not source or topic_found is False:
            return SourcePlan([], token_count, 0, topic_found)

        builder = self._builder
        visible_fields = {"topic": topic} if topic and builder.reads_topics else {}
        budget = builder.get_source_budget(visible_fields.get("topic", ""))
        # Unless the model reads the topic, only the choice of text can convey it.
        needs_selection = bool(query.terms) and not builder.reads_topics
        strategy = self._choose_strategy(source, topic, query)
        skips_chunks = bool(query.terms) and builder.settings.chat_template is None
        if strategy == "trained" or (token_count <= budget and not needs_selection):
            texts = [source]
        elif strategy == "truncate":
            texts = [self._truncate_source(source, budget)]
        elif strategy == "select":
            texts = [self._select_text(source, query, budget)]
        else:
            texts = split_chunks(source, budget, builder.count_tokens)
            if skips_chunks:  # Merging by selection could not tell their summaries from the rest.
                texts = [
                    text for text in texts if self._matcher.is_topic_found(text, query)
                ] or texts
            if needs_selection:
                texts = [self._select_text(text, query, budget) for text in texts]
        inputs = [
            Record({"source": text or source, **visible_fields}, record.origin) for text in texts
        ]
        if len(inputs) > 1 and not (needs_selection or skips_chunks):
            return SourcePlan(inputs, token_count, token_count, topic_found)
        read_count = sum(
            _count_read_tokens(builder, each, self._count_tokens(each["source"])) for each in inputs
        )
        return SourcePlan(inputs, token_count, min(read_count, token_count), topic_found)

    def _choose_strategy(self, source: str, topic: str, query: Query) -> str:
        """Return a value of `--long-source`, or "trained" to leave it to the `PromptBuilder`."""
        if self._options.long_source != "auto":
            return self._options.long_source
        settings, reads_topics = self._builder.settings, self._builder.reads_topics
        if settings.trained_on_topics is not None and (reads_topics or not query.terms):
            if self._is_training_data:
                return "trained"
            if topic and reads_topics and settings.select_sentences:
                # Training matches words alone, which would miss a paraphrase.
                uses_embeddings = settings.long_source and self._matcher.is_paraphrase(
                    source, query
                )
                return "select" if uses_embeddings else "trained"
            longest = settings.max_trained_source_words
            max_words = int(_TRAINED_LENGTH_FACTOR * longest) if longest else MAX_SHORT_SOURCE_WORDS
            if not is_long_source(source, max_words):
                return "trained"
        return "select" if query.terms else "map-reduce"

    def _select_text(self, source: str, query: Query, budget: int) -> str:
        builder, similarities = self._builder, self._matcher.compute_similarities(source, query)
        arguments = index_document(source), query, budget, builder.count_tokens
        best_first, hides_topic = builder.settings.rank_sentences, not builder.reads_topics
        if is_long_source(source) or not query.terms:
            return select_passages(*arguments, best_first or hides_topic, similarities)
        return select_sentences(*arguments, hides_topic, best_first, similarities)

    def _truncate_source(self, source: str, budget: int) -> str:
        """Cut `source` here only if the `PromptBuilder` could select from it instead."""
        settings = self._builder.settings
        if not (self._builder.reads_topics or settings.long_source == "select"):
            return source
        encoding = self._builder.tokenizer.encode(
            source[: MAX_CHARACTERS_PER_TOKEN * budget], add_special_tokens=False
        )
        return source[: encoding.offsets[:budget][-1][1]] if len(encoding) else source


def describe_unread_fraction(prompt_builder: PromptBuilder, records: Iterable[Record]) -> str:
    """Return how much of the sources of the training `records` is left out, or "" if nothing is."""
    usage = SourceUsage()
    for record in records:
        token_count = count_source_tokens(record["source"].strip(), prompt_builder.count_tokens)
        usage.add_record(token_count, _count_read_tokens(prompt_builder, record, token_count))
    return usage.format_unread_fraction()


@dataclass
class SourceUsage:
    """Running totals of the source tokens that a model read."""

    record_count: int = 0
    partial_record_count: int = 0
    token_count: int = 0
    unread_token_count: int = 0

    def add_record(self, token_count: int, read_token_count: int) -> None:
        """Count a source of `token_count` tokens, of which `read_token_count` were read."""
        self.record_count += 1
        self.partial_record_count += read_token_count < token_count
        self.token_count += token_count
        self.unread_token_count += token_count - read_token_count

    def format_unread_fraction(self) -> str:
        """Return the fraction of tokens that was left out, or "" if there is none."""
        if not self.unread_token_count:
            return ""
        fraction = self.unread_token_count / self.token_count
        percentage = f"{fraction:.0%}" if 0.01 <= fraction <= 0.99 else f"{fraction:.2%}"
        return (
            f"{percentage} of source tokens left out, in {self.partial_record_count:,} of "
            f"{format_count(self.record_count, 'record')}"
        )


def _count_read_tokens(builder: PromptBuilder, record: Record, token_count: int) -> int:
    """Return how many of the `token_count` source tokens of `record` reach its prompt."""
    budget = builder.get_source_budget(record.get("topic", ""))
    if token_count <= budget or not ("topic" in record or builder.settings.long_source == "select"):
        return min(token_count, budget)
    unused_count = builder.settings.max_source_tokens - len(builder.build_prompt(record))
    return budget - unused_count
