"""The values of `--consistency-protocol`: what the checker's model reads, and how it is scored."""

from collections.abc import Iterable
from math import exp
from pathlib import PurePath
from typing import NamedTuple

from sumtool.metrics.base import MetricOptions
from sumtool.metrics.overlap import compute_overlap
from sumtool.text.claims import Claim, extract_claims, locate_sentence
from sumtool.text.evidence import (
    is_copied_sentence,
    select_chunks,
    select_compact_evidence,
    select_evidence,
)
from sumtool.text.hypotheses import (
    detokenize,
    join_with_context,
    match_case,
    match_number_spelling,
    remove_discourse_markers,
)
from sumtool.text.markup import mask_markup, remove_markup
from sumtool.text.segmentation import split_summary_sentences
from sumtool.text.terms import find_terms

# Offsets to the log-odds of entailment, fitted with the default model to the summary-level labels
# of AggreFact and RAGTruth. docs/scoring.md has the method.
_CALIBRATED_INTERCEPT = 1.9
_MISSING_TERM_OFFSETS = {"number": -8.2, "name": -4.5}
# The coefficients of a logistic regression on the log-odds of entailment and the claim's coverage,
# fitted to the crowd labels of QAGS with the default model.
_BLEND_INTERCEPT, _BLEND_LOG_ODDS_WEIGHT, _BLEND_COVERAGE_WEIGHT = -7.5, 0.31, 8.0
_MAX_EXPONENT = 700

# A premise and a hypothesis.
Pair = tuple[str, str]


class Query(NamedTuple):
    """A `claim` to check against `source`. Its leading pronoun refers to the sentence `context`."""

    claim: str
    source: str
    context: str = ""


class CheckProtocol:
    """The interface of a protocol, with the behavior that most share.

    Attributes:
        uses_context: Whether a sentence that starts with a pronoun is checked with its context.
    """

    uses_context = True

    def split_summary(self, summary: str) -> list[Claim]:
        """Return the sentences of `summary` that are checked."""
        return extract_claims(summary)

    def build_pairs(self, query: Query) -> list[Pair]:
        """Return the model's inputs, of which the best counts, or none for a copied sentence."""
        if is_copied_sentence(query.claim, query.source, query.context):
            return []
        claim = remove_discourse_markers(query.claim)
        claim = join_with_context(remove_discourse_markers(query.context), claim)
        claim = match_number_spelling(detokenize(claim), query.source)
        premises = map(detokenize, self.select_premises(claim, query.source))
        return [(premise, match_case(claim, premise)) for premise in premises]

    def select_premises(self, claim: str, source: str) -> Iterable[str]:
        """Return the parts of `source` that `claim` is checked against."""
        return [select_compact_evidence(claim, source)]

    def compute_probability(self, log_odds: float, query: Query) -> float:
        """Convert the model's `log_odds` for `query` to the probability of support."""
        return _compute_sigmoid(log_odds)

    def get_evidence(self, premise: str, hypothesis: str) -> str:
        """Return the part of `premise` that is shown to a reader."""
        return premise


class _Calibrated(CheckProtocol):
    """An NLI model on compact evidence, which alone overlooks many invented names and numbers."""

    def compute_probability(self, log_odds: float, query: Query) -> float:
        terms = find_terms(detokenize(query.claim), query.source)
        missing_term_types = {term.kind for term in terms if not term.is_supported}
        offset = sum(_MISSING_TERM_OFFSETS[kind] for kind in missing_term_types)
        # A wrong antecedent lowers the log-odds only to about -1, which the intercept would undo.
        intercept = 0 if query.context else _CALIBRATED_INTERCEPT
        return _compute_sigmoid(log_odds + intercept + offset)


class _Chunked(CheckProtocol):
    """A checker that was trained on chunks of a document, here of up to `max_words` words."""

    def __init__(self, max_words: int) -> None:
        self._max_words = max_words

    def select_premises(self, claim: str, source: str) -> Iterable[str]:
        return select_chunks(claim, source, self._max_words)

    def get_evidence(self, premise: str, hypothesis: str) -> str:
        return select_compact_evidence(hypothesis, premise)


class _Nli(CheckProtocol):
    """Every line or sentence as it is written, against up to 300 words of the source."""

    uses_context = False

    def split_summary(self, summary: str) -> list[Claim]:
        claims, text, end = [], mask_markup(summary), 0
        for sentence in split_summary_sentences(summary):
            start, end = locate_sentence(sentence, text, end)
            claims.append(Claim(sentence, start, end))
        return claims

    def build_pairs(self, query: Query) -> list[Pair]:
        return [(select_evidence(query.claim, query.source), query.claim)]


class _Blend(_Nli):
    def compute_probability(self, log_odds: float, query: Query) -> float:
        coverage = compute_overlap(query.claim, query.source)["coverage"]
        return _compute_sigmoid(
            _BLEND_INTERCEPT + _BLEND_LOG_ODDS_WEIGHT * log_odds + _BLEND_COVERAGE_WEIGHT * coverage
        )


class _FactCC(_Nli):
    """FactCC reads the start of the source for every claim."""

    def build_pairs(self, query: Query) -> list[Pair]:
        return [(remove_markup(query.source), query.claim)]

    def get_evidence(self, premise: str, hypothesis: str) -> str:
        return select_compact_evidence(hypothesis, premise)


PROTOCOLS = {
    "calibrated": _Calibrated(),
    # MiniCheck's encoders read 400 tokens, and FactCG reads 550 words and punctuation marks.
    "minicheck": _Chunked(max_words=320),
    "factcg": _Chunked(max_words=480),
    "nli": _Nli(),
    "blend": _Blend(),
    "factcc": _FactCC(),
}


def resolve_protocol(options: MetricOptions) -> str:
    """Return the key in `PROTOCOLS` that `options.consistency_protocol` selects."""
    if options.consistency_protocol != "auto":
        return options.consistency_protocol
    model_name = PurePath(options.consistency_model).name.lower()
    return next((name for name in ("minicheck", "factcg") if name in model_name), "calibrated")


def _compute_sigmoid(log_odds: float) -> float:
    return 1 / (1 + exp(min(-log_odds, _MAX_EXPONENT)))
