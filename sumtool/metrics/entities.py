"""Named entity overlap with the reference and the source."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import ClassVar

from sumtool.data.spacy_pipeline import load_pipeline, locate_pipeline
from sumtool.errors import InputError
from sumtool.metrics.base import Metric, MetricOptions, MetricResult, MetricResults, Output
from sumtool.records import Record
from sumtool.text.segmentation import FUNCTION_WORDS, split_summary_sentences, tokenize_words
from sumtool.text.source_index import get_source_index
from sumtool.utils.devices import DeviceConfig

_UNUSED_PIPES = ["tagger", "morphologizer", "parser", "attribute_ruler", "lemmatizer", "senter"]
_MAX_CACHED_SUMMARIES = 20_000

# The words of an entity mention.
Entity = tuple[str, ...]


class Entities(Metric):
    """Micro-averages over distinct entities. Entities match by their words, not by their type."""

    outputs: ClassVar = {
        "entity_precision": Output(required_fields=("reference",)),
        "entity_recall": Output(required_fields=("reference",)),
        "entity_f1": Output(required_fields=("reference",)),
        "entity_unsupported": Output(required_fields=("source",), score_references=True),
        "no_entities": Output("count", is_reward=False, score_references=True),
    }
    uses_model = True

    def __init__(
        self, options: MetricOptions, device_config: DeviceConfig, sample: Iterable[Record]
    ) -> None:
        self._pipeline = load_pipeline(locate_pipeline(options.spacy), _UNUSED_PIPES)
        if not {"ner", "entity_ruler"} & set(self._pipeline.pipe_names):
            raise InputError(
                f"--spacy {options.spacy} finds no entities: the pipeline must have an ner or "
                "entity_ruler component"
            )
        self._get_entities = lru_cache(maxsize=_MAX_CACHED_SUMMARIES)(self._extract_entities)
        meta = self._pipeline.meta
        self.signature = f"entities:{meta['lang']}_{meta['name']}-{meta['version']},micro"

    @classmethod
    def validate_model(cls, options: MetricOptions) -> None:
        locate_pipeline(options.spacy)

    def __call__(self, records: Sequence[Record]) -> MetricResults:
        precision, recall, f1, unsupported, has_no_entities = [], [], [], [], []
        for record in records:
            predicted = self._get_entities(record["prediction"])
            match_count, reference_count = max(
                (
                    (len(predicted & expected), len(expected))
                    for expected in map(self._get_entities, record.references)
                ),
                key=lambda counts: counts[0] / max(len(predicted) + counts[1], 1),
                default=(0, 0),
            )
            predicted_count = len(predicted) if record.references else 0
            precision.append((match_count, predicted_count))
            recall.append((match_count, reference_count))
            f1.append((2 * match_count, predicted_count + reference_count))
            source_index = get_source_index(record.get("source", ""))
            unsupported_count = sum(not source_index.contains(entity) for entity in predicted)
            unsupported.append(
                (unsupported_count, len(predicted)) if "source" in record else (0, 0)
            )
            has_no_entities.append(not predicted)
        return {
            "entity_precision": MetricResult.from_ratios(precision),
            "entity_recall": MetricResult.from_ratios(recall),
            "entity_f1": MetricResult.from_ratios(f1),
            "entity_unsupported": MetricResult.from_ratios(unsupported),
            "no_entities": MetricResult(has_no_entities),
        }

    def _extract_entities(self, summary: str) -> frozenset[Entity]:
        with self._pipeline.memory_zone():
            documents = self._pipeline.pipe(split_summary_sentences(summary))
            entities = [
                _strip_function_words(tokenize_words(span.text))
                for document in documents
                for span in document.ents
            ]
        return frozenset(tuple(entity) for entity in entities if entity)


def _strip_function_words(words: list[str]) -> list[str]:
    """Remove function words at both ends, so that `the United Nations's` is `United Nations`."""
    indices = [index for index, word in enumerate(words) if word not in FUNCTION_WORDS]
    return words[indices[0] : indices[-1] + 1] if indices else words
