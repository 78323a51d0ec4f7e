"""Topic records: one for each summary sentence that matches a keyphrase of its article."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from random import Random
from typing import TYPE_CHECKING, Annotated, Literal

from sumtool.data.deduplication import deduplicate_splits, get_document_id
from sumtool.data.inputs import Input
from sumtool.data.spacy_pipeline import DEFAULT_PIPELINE, locate_pipeline
from sumtool.errors import InputError
from sumtool.options import Flag, Options, Seed
from sumtool.records import Record
from sumtool.text.hashing import hash_text
from sumtool.text.segmentation import (
    contains_phrase,
    split_summary_sentences,
    tokenize_stems,
    tokenize_words,
)
from sumtool.utils.iterators import batched
from sumtool.utils.logging import format_count, format_counts, log_info
from sumtool.utils.processes import get_cpu_count, map_in_processes
from sumtool.utils.progress import track_progress

if TYPE_CHECKING:
    from sumtool.data.topicrank import TopicRank

MAX_TAGGED_CHARACTERS = 1_000_000
_KEYPHRASE_COUNT = 10
_ARTICLE_BATCH_SIZE = 8
_MIN_BATCHES_FOR_WORKERS = 4
_MAX_CATEGORY_WORDS = 3

# The records made from one article, and a reason for each part of it that was dropped.
ArticleResult = tuple[list[Record], list[str]]


@dataclass(frozen=True, kw_only=True)
class TopicOptions(Options):
    """The options of `make-topics`."""

    match: Annotated[
        Literal["unique", "negative"],
        Flag("Require that all other summary sentences lack the topic, or only the negative."),
    ] = "unique"
    propose: Annotated[
        int | None,
        Flag("Use each document's top N keyphrases as topics, without a summary.", at_least=1),
    ] = None
    spacy: Annotated[
        str, Flag("Package name or directory of the spaCy pipeline that tags the text.")
    ] = DEFAULT_PIPELINE
    workers: Annotated[
        int | None, Flag("Number of tagging processes. Default: one for each core.", at_least=1)
    ] = None
    seed: Seed = 0


def make_topics(articles: Input, options: TopicOptions) -> Iterator[Record]:
    """Yield topic records in input order. They do not depend on the number of workers or shards.

    Args:
        articles: Records with a `source`, and with a `reference` unless `options.propose` is set.
        options: How topics are chosen.
    """
    options = replace(options, spacy=locate_pipeline(options.spacy))
    drop_counts: Counter[str] = Counter()
    record_count, article_count = 0, 0
    results = _process_articles(_select_articles(articles, options, drop_counts), options)
    for records, drop_reasons in track_progress(results, "make-topics", "articles", articles):
        drop_counts.update(drop_reasons)
        record_count += len(records)
        article_count += bool(records)
        yield from records
    drop_summary = f" Dropped: {format_counts(drop_counts)}." if drop_counts else ""
    if not record_count:
        raise InputError(f"{articles.name}: no topic records could be made.{drop_summary}")
    log_info(
        f"make-topics: {format_count(record_count, 'record')} from "
        f"{format_count(article_count, 'article')}.{drop_summary}"
    )


def _select_articles(
    articles: Input, options: TopicOptions, drop_counts: Counter[str]
) -> Iterator[tuple[Record, str]]:
    """Yield this shard's articles with their document ids, without copies of held-out ones."""
    validated = _validate_articles(articles, options)
    is_in_shard = articles.options.is_in_shard
    if articles.options.split:  # One split has no conflicts, so it is streamed.
        yield from ((a, get_document_id(a)) for index, a in validated if is_in_shard(index))
        return
    for article, document_id in deduplicate_splits(validated, is_in_shard):
        if document_id is None:
            drop_counts["articles that a held-out split also contains"] += 1
        else:
            yield article, document_id


def _validate_articles(articles: Input, options: TopicOptions) -> Iterator[tuple[int, Record]]:
    for index, article in articles.enumerate_records():
        article.require_fields(["source"], "make-topics")
        if index == 0 and not options.propose and "topic" not in article:
            hint = "Without summaries, use --propose N."
            article.require_fields(["reference"], "make-topics", hint)
        if len(article["source"]) > MAX_TAGGED_CHARACTERS:
            raise InputError(
                f"{article.origin}: the source is over the limit of {MAX_TAGGED_CHARACTERS:,} "
                "characters. Split it into several documents."
            )
        if "topic" in article:
            _reject_category(article)
        yield index, article


def _reject_category(article: Record) -> None:
    """Raise `InputError` if `topic` looks like a category, such as "news", and not a focus."""
    if "topic" in article.mapped_fields or "negative" in article or "doc_id" in article:
        return
    field = "reference" if article.references else "source"
    text = " ".join(article.references) or article["source"]
    stems = tokenize_stems(article["topic"])
    if len(stems) <= _MAX_CATEGORY_WORDS and set(stems).isdisjoint(tokenize_stems(text)):
        raise InputError(
            f"{article.origin}: 'topic' is {article['topic'][:40]!r}, which '{field}' does not "
            "mention, so it may be a category. Pass --field topic= to ignore the column and make "
            "topics, or --field topic=topic to keep the record as it is."
        )


def _process_articles(
    articles: Iterable[tuple[Record, str]], options: TopicOptions
) -> Iterator[ArticleResult]:
    process_batch = partial(_process_batch, options)
    batches = batched(articles, _ARTICLE_BATCH_SIZE)
    first_batches = list(islice(batches, _MIN_BATCHES_FOR_WORKERS))
    is_small = len(first_batches) < _MIN_BATCHES_FOR_WORKERS
    worker_count = 1 if is_small else options.workers or get_cpu_count()
    for results in map_in_processes(process_batch, chain(first_batches, batches), worker_count):
        yield from results


@cache
def _load_extractor(pipeline: str) -> "TopicRank":
    from sumtool.data.topicrank import TopicRank

    return TopicRank(pipeline)


def _process_batch(options: TopicOptions, batch: list[tuple[Record, str]]) -> list[ArticleResult]:
    return [_process_article(article, document_id, options) for article, document_id in batch]


def _process_article(article: Record, document_id: str, options: TopicOptions) -> ArticleResult:
    if "topic" in article:
        return [article], []
    if not (options.propose or article.references):
        return [], ["articles without a summary"]
    extractor = _load_extractor(options.spacy)
    keyphrases = extractor.extract_keyphrases(
        article["source"], options.propose or _KEYPHRASE_COUNT
    )
    if not keyphrases:
        return [], ["articles without a keyphrase"]

    def build_record(number: int, **fields: str) -> Record:
        return article.with_fields(id=f"{article['id']}-{number}", doc_id=document_id, **fields)

    if options.propose:
        return [build_record(n, topic=topic) for n, topic in enumerate(keyphrases, 1)], []

    def stem_words(text: str) -> list[str]:
        return [extractor.stem(word) for word in tokenize_words(text)]

    random = Random(f"{options.seed} {hash_text(article['source'])}")
    records: list[Record] = []
    drop_reasons: list[str] = []
    for summary in map(split_summary_sentences, article.references):
        if len(summary) == 1:
            drop_reasons.append("summaries of one sentence and so no negative")
            continue
        sentence_stems = [stem_words(sentence) for sentence in summary]
        # For each topic, the indices of the sentences that do not contain it.
        negative_indices = {
            topic: [
                i for i, stems in enumerate(sentence_stems) if not contains_phrase(stems, phrase)
            ]
            for topic, phrase in zip(keyphrases, map(stem_words, keyphrases), strict=True)
        }
        min_negatives = len(summary) - 1 if options.match == "unique" else 1
        for index, sentence in enumerate(summary):
            matching_topics = (
                topic
                for topic, indices in negative_indices.items()
                if index not in indices and len(indices) >= min_negatives
            )
            if topic := next(matching_topics, None):
                negative = summary[random.choice(negative_indices[topic])]
                number = len(records) + len(drop_reasons) + 1
                records.append(
                    build_record(number, topic=topic, reference=sentence, negative=negative)
                )
            else:
                drop_reasons.append("sentences without a topic of their own")
    return records, drop_reasons
