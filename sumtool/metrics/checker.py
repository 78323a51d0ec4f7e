"""The sentence-level checker behind `consistency`, its rewards and `decode --verify`."""

import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from sumtool.metrics.base import MetricOptions
from sumtool.metrics.protocols import PROTOCOLS, Query, resolve_protocol
from sumtool.records import Record
from sumtool.text.claims import Claim
from sumtool.text.evidence import starts_with_pronoun
from sumtool.text.language import is_english
from sumtool.text.segmentation import tokenize_words
from sumtool.text.source_index import get_source_index
from sumtool.utils.devices import DeviceConfig

# A sentence is supported if its probability is at least this.
SUPPORT_THRESHOLD = 0.5

_MAX_CACHED_CLAIMS = 100_000
# A pronoun is checked together with an earlier sentence only if that is entailed with at least
# these log-odds, so that one error does not flag two sentences.
_MIN_ANTECEDENT_LOG_ODDS = 2.0
_ENGLISH_ONLY_MODEL = re.compile(
    r"deberta-v3-|nli-deberta|bart-large-mnli|roberta-large-mnli|minicheck|factcg|factcc",
    re.IGNORECASE,
)


class SentenceVerdict(NamedTuple):
    """The result for one sentence.

    Attributes:
        start: The offset of its first character in the prediction.
        end: The offset after its last character.
        probability: The probability that the source supports it.
        evidence: The text of the source that it was checked against.
        is_truncated: Whether the model's input was truncated.
    """

    start: int
    end: int
    probability: float
    evidence: str
    is_truncated: bool


class _Score(NamedTuple):
    probability: float
    evidence: str
    is_truncated: bool
    log_odds: float


class SentenceChecker:
    """Checks each sentence of a prediction against its source.

    Args:
        options: The model, its label and the protocol.
        device_config: The device and precision of the model.

    Attributes:
        protocol_name: The protocol, with `auto` resolved.
        label: The name of the model's label that means "supported".
    """

    def __init__(self, options: MetricOptions, device_config: DeviceConfig) -> None:
        from sumtool.metrics.entailment import EntailmentClassifier

        self.protocol_name = resolve_protocol(options)
        self._protocol = PROTOCOLS[self.protocol_name]
        self._classifier = EntailmentClassifier(options, self.protocol_name, device_config)
        self.label = self._classifier.label
        # The key is the hash of a query, so that the cache retains no whole source.
        self._cache: dict[int, _Score] = {}

    def clear_cache(self) -> None:
        """Discard the scores of earlier calls."""
        self._cache.clear()

    def check_records(self, records: Sequence[Record]) -> list[list[SentenceVerdict]]:
        """Return the verdicts for the `prediction` of each of `records`, given its `source`."""
        claims = [self._protocol.split_summary(record["prediction"]) for record in records]
        queries: dict[tuple[int, Claim], Query] = {}
        antecedents: dict[tuple[int, Claim], Query] = {}
        for index, record in enumerate(records):
            antecedent = None
            for claim in claims[index]:
                text = f"{claim.subject}: {claim.text}" if claim.subject else claim.text
                queries[index, claim] = query = Query(text, record["source"])
                if antecedent and self._protocol.uses_context and starts_with_pronoun(text):
                    antecedents[index, claim] = antecedent
                else:
                    antecedent = query
        scores = self._get_scores(queries[key] for key in queries if key not in antecedents)
        for key, antecedent in antecedents.items():
            if scores[antecedent].log_odds >= _MIN_ANTECEDENT_LOG_ODDS:
                queries[key] = queries[key]._replace(context=antecedent.claim)
        scores |= self._get_scores(
            queries[key] for key in antecedents if queries[key] not in scores
        )
        return [
            [
                SentenceVerdict(claim.start, claim.end, *scores[queries[index, claim]][:3])
                for claim in record_claims
            ]
            for index, record_claims in enumerate(claims)
        ]

    def _get_scores(self, queries: Iterable[Query]) -> dict[Query, _Score]:
        """Classify each distinct query once: systems share references and copied sentences.

        Systems are scored in sequence, so a full cache keeps its oldest entries. An LRU cache
        would evict each entry before the next system needs it.
        """
        keys = {query: hash(query) for query in queries}
        new_queries = [query for query, key in keys.items() if key not in self._cache]
        new_scores = dict(zip(map(hash, new_queries), self._classify(new_queries), strict=True))
        self._cache.update(islice(new_scores.items(), _MAX_CACHED_CLAIMS - len(self._cache)))
        scores = ChainMap(new_scores, self._cache)
        return {query: scores[key] for query, key in keys.items()}

    def _classify(self, queries: list[Query]) -> Iterable[_Score]:
        pairs = [self._protocol.build_pairs(query) for query in queries]
        distinct_pairs = list(dict.fromkeys(pair for group in pairs for pair in group))
        results = self._classifier.compute_log_odds(distinct_pairs)
        result_by_pair = dict(zip(distinct_pairs, results, strict=True))
        for query, group in zip(queries, pairs, strict=True):
            if not group:  # The source contains the claim.
                yield _Score(1.0, query.claim, False, float("inf"))
                continue
            best_pair = max(group, key=result_by_pair.__getitem__)
            log_odds, is_truncated = result_by_pair[best_pair]
            probability = self._protocol.compute_probability(log_odds, query)
            evidence = self._protocol.get_evidence(*best_pair)
            yield _Score(probability, evidence, is_truncated, log_odds)


def can_check_record(options: MetricOptions, record: Record) -> bool:
    """Return whether the model that `options` names can read the language of `record`.

    The published English checkers are recognized by name. Any other model is accepted.
    """
    if not _ENGLISH_ONLY_MODEL.match(PurePath(options.consistency_model).name):
        return True
    return is_english(record["source"]) and not _is_translation(record)


def _is_translation(record: Record) -> bool:
    """Foreign names that are copied from an English source do not make a prediction foreign."""
    if is_english(prediction := record.get("prediction", "")):
        return False
    words, source_index = tokenize_words(prediction), get_source_index(record["source"])
    return 2 * sum(source_index.contains([word]) for word in words) < len(words)
