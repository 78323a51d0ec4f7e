"""Systems that copy sentences from the source, as baselines for a model."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from sumtool.metrics.base import MetricOptions
from sumtool.metrics.rouge import Rouge
from sumtool.records import Record
from sumtool.text.queries import Query
from sumtool.text.retrieval import SentenceIndex, index_sentences
from sumtool.text.segmentation import (
    split_sentences,
    split_summary_sentences,
    tokenize_content_stems,
)
from sumtool.utils.devices import DeviceConfig
from sumtool.utils.logging import format_count, log_info

_SUMFOCUS_TOPIC_WEIGHT = 0.9
# A plain mean would always select a fragment that is little more than the topic.
_SUMFOCUS_MIN_LENGTH = 16


def extract_summaries(
    records: Iterable[Record], name: str, label: str, checks_topic: bool
) -> Iterator[Record]:
    """Yield `records` with the predictions of the system `name`.

    Args:
        records: The records to summarize.
        name: The value of `--extractive`.
        label: The `system` of the results.
        checks_topic: Whether a topic that the source lacks gives an empty prediction.
    """
    checks_topic = checks_topic and name in _SYSTEMS and _SYSTEMS[name][1] == "topic"
    absent_count = 0
    for record in records:
        fields: dict[str, object] = {
            "prediction": _extract_summary(name, record),
            "system": label,
        }
        if checks_topic and not _has_topic_word(record):
            fields |= {"prediction": "", "topic_found": False}
            absent_count += 1
        yield record.with_fields(**fields)
    if absent_count:
        log_info(
            f"decode: {format_count(absent_count, 'record')} with no word of the topic in the "
            "source, and so an empty prediction"
        )


def _has_topic_word(record: Record) -> bool:
    terms = set(Query.parse(record["topic"]).terms)
    sentences = index_sentences(record["source"]).stems
    return not terms or not all(map(terms.isdisjoint, sentences))


def _extract_summary(name: str, record: Record) -> str:
    """Return the sentences that the system `name` selects from `record`, one on each line."""
    if name.startswith("lead-"):
        return "\n".join(split_sentences(record["source"])[: int(name.removeprefix("lead-"))])
    document = index_sentences(record["source"])
    select, field = _SYSTEMS[name]
    record.require_fields([field], name, "Or pass --topic TEXT." if field == "topic" else "")
    selected = select(document, record) if document.sentences else []
    return "\n".join(document.sentences[index] for index in sorted(selected))


def _select_first_mention(document: SentenceIndex, record: Record) -> list[int]:
    return document.rank_by_relevance(record["topic"])[:1]


def _select_bm25(document: SentenceIndex, record: Record) -> list[int]:
    scores = document.compute_bm25(record["topic"])
    return [scores.index(max(scores))]


def _select_sumfocus(document: SentenceIndex, record: Record) -> list[int]:
    """Vanderwende et al. (2007), for one sentence: the best of those with the top-weighted word."""
    sentences = list(map(tokenize_content_stems, document.sentences))
    source_counts = Counter(stem for sentence in sentences for stem in sentence)
    topic_counts = Counter(tokenize_content_stems(record["topic"]))
    if not source_counts:
        return [0]
    source_total, topic_total = source_counts.total(), max(topic_counts.total(), 1)
    weights = {
        stem: (1 - _SUMFOCUS_TOPIC_WEIGHT) * count / source_total
        + _SUMFOCUS_TOPIC_WEIGHT * topic_counts[stem] / topic_total
        for stem, count in source_counts.items()
    }
    top_stem = max(weights, key=weights.__getitem__)

    def compute_mean_weight(index: int) -> float:
        total = sum(weights[stem] for stem in dict.fromkeys(sentences[index]))
        return total / max(len(sentences[index]), _SUMFOCUS_MIN_LENGTH)

    indices = (index for index, sentence in enumerate(sentences) if top_stem in sentence)
    return [max(indices, key=compute_mean_weight)]


def _select_oracle(document: SentenceIndex, record: Record) -> list[int]:
    """Greedily add sentences while ROUGE rises, up to as many as the reference has."""
    rouge, references = Rouge(MetricOptions(), DeviceConfig(), [record]), record.references
    max_sentences = max(len(split_summary_sentences(text)) for text in references)
    selected: list[int] = []
    best_score = -1.0
    while len(selected) < max_sentences:
        remaining = [index for index in range(len(document.sentences)) if index not in selected]
        summaries = [
            "\n".join(document.sentences[index] for index in sorted([*selected, addition]))
            for addition in remaining
        ]
        scores = rouge.compute_rouge_sum(
            [(reference, summary) for summary in summaries for reference in references]
        )
        if max(scores, default=best_score) <= best_score:
            break
        best_score = max(scores)
        selected.append(remaining[scores.index(best_score) // len(references)])
    return selected


# Each system's function, and the field that it requires.
_SYSTEMS: dict[str, tuple[Callable[[SentenceIndex, Record], list[int]], str]] = {
    "first-mention": (_select_first_mention, "topic"),
    "bm25": (_select_bm25, "topic"),
    "sumfocus": (_select_sumfocus, "topic"),
    "oracle": (_select_oracle, "reference"),
}
