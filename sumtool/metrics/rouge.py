"""ROUGE-1, ROUGE-2, ROUGE-L and ROUGE-Lsum (Lin 2004)."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

from rouge_score_rs.rouge_scorer import RougeScorer
from rouge_score_rs.scoring import Score
from rouge_score_rs.tokenizers import CharacterTokenizer, DefaultTokenizer, UnicodeTokenizer

from sumtool.metrics.base import (
    Metric,
    MetricOptions,
    MetricResult,
    MetricResults,
    compute_f1,
    declare_f1_outputs,
)
from sumtool.metrics.lcs import count_union_lcs_hits
from sumtool.metrics.rouge_tokenizers import select_corpus_tokenizer, select_text_tokenizer
from sumtool.records import Record
from sumtool.text.language import detect_language
from sumtool.text.segmentation import split_summary_sentences
from sumtool.utils.devices import DeviceConfig
from sumtool.utils.iterators import batched

VARIANTS = ("rouge1", "rouge2", "rougeL", "rougeLsum")

_PAIR_BATCH_SIZE = 1024
# The native ROUGE-Lsum allocates four bytes for each pair of tokens. Above this product of the two
# lengths in characters, `count_union_lcs_hits` computes it.
_MAX_NATIVE_LSUM_SIZE = 3000 * 3000

# Precision, recall and F1, by variant.
RougeScores = dict[str, Score]


class Rouge(Metric):
    """ROUGE against the references. With several, each variant takes the one with the best F1."""

    outputs = declare_f1_outputs(*VARIANTS)
    required_fields = ("reference",)

    def __init__(
        self, options: MetricOptions, device_config: DeviceConfig, sample: Iterable[Record]
    ) -> None:
        self._tokenizer: str = options.tokenizer
        if options.tokenizer == "auto":
            references = (text for record in sample for text in record.references)
            self._tokenizer = select_corpus_tokenizer(references)
        # The ASCII tokenizer would find only the digits of a text in another script.
        self._detects_script = options.tokenizer == "auto" and self._tokenizer == "ascii"
        # English references keep their stemming beside those of a language such as German.
        self._detects_english = options.tokenizer == "auto" and self._tokenizer == "unicode"
        self._stem = options.stem
        stemmer = "porter" if self._stem and self._tokenizer == "ascii" else "no"
        self.signature = f"rouge:tok={self._tokenizer},stem={stemmer}"
        if self._detects_english:
            self.signature += ",english=ascii" + "+porter" * self._stem

    def __call__(self, records: Sequence[Record]) -> MetricResults:
        pair_scores = self.score_pairs(
            (reference, record["prediction"])
            for record in records
            for reference in record.references
        )
        record_scores = []
        for record in records:
            best = next(pair_scores)
            for scores in islice(pair_scores, len(record.references) - 1):
                best |= {
                    variant: score
                    for variant, score in scores.items()
                    if score.fmeasure > best[variant].fmeasure
                }
            record_scores.append(best)
        results: MetricResults = {}
        for variant in VARIANTS:
            precision, recall, f1 = zip(*[scores[variant] for scores in record_scores], strict=True)
            results[variant] = MetricResult(f1)
            results[f"{variant}_precision"] = MetricResult(precision)
            results[f"{variant}_recall"] = MetricResult(recall)
        return results

    def score_pairs(
        self, pairs: Iterable[tuple[str, str]], variants: tuple[str, ...] = VARIANTS
    ) -> Iterator[RougeScores]:
        """Yield the scores of each (reference, prediction) of `pairs`, for the given `variants`."""
        return chain.from_iterable(
            self._score_batch(batch, variants) for batch in batched(pairs, _PAIR_BATCH_SIZE)
        )

    def compute_rouge_sum(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the sum of the F1 of ROUGE-1, 2 and L for each (reference, prediction)."""
        variants = ("rouge1", "rouge2", "rougeL")
        return [
            sum(scores[variant].fmeasure for variant in variants)
            for scores in self.score_pairs(pairs, variants)
        ]

    def _score_batch(
        self, pairs: list[tuple[str, str]], variants: tuple[str, ...]
    ) -> list[RougeScores]:
        # Samples share a reference, and references share a prediction: each text is split once.
        texts = {
            text: "\n".join(split_summary_sentences(text))
            for text in set(chain.from_iterable(pairs))
        }
        references = [texts[reference] for reference, _ in pairs]
        predictions = [texts[prediction] for _, prediction in pairs]
        groups: dict[tuple[str, bool], list[int]] = {}
        for index, pair in enumerate(zip(references, predictions, strict=True)):
            groups.setdefault(self._classify_pair(*pair), []).append(index)

        scores: list[Any] = [None] * len(pairs)
        for (tokenizer, is_long), indices in groups.items():
            native_variants = tuple(name for name in variants if name != "rougeLsum" or not is_long)
            group_scores = _get_native_scorer(native_variants, tokenizer, self._stem).score_batch(
                [references[index] for index in indices], [predictions[index] for index in indices]
            )
            for index, pair_scores in zip(indices, group_scores, strict=True):
                if native_variants != variants:
                    pair_scores["rougeLsum"] = _compute_long_lsum(
                        references[index], predictions[index], _get_tokenizer(tokenizer, self._stem)
                    )
                scores[index] = pair_scores
        return scores

    def _classify_pair(self, reference: str, prediction: str) -> tuple[str, bool]:
        """Return the pair's tokenizer, and whether it is too long for the native ROUGE-Lsum."""
        tokenizer = self._tokenizer
        if self._detects_english and _is_plain_english(reference):
            tokenizer = select_text_tokenizer(prediction)
        elif self._detects_script and not (reference.isascii() and prediction.isascii()):
            tokenizer = select_text_tokenizer(reference)
            if tokenizer == "ascii":
                tokenizer = select_text_tokenizer(prediction)
        if tokenizer != "ascii":  # Normalization can expand a character into as many as 18.
            reference = unicodedata.normalize("NFKC", reference)
            prediction = unicodedata.normalize("NFKC", prediction)
        return tokenizer, len(reference) * len(prediction) > _MAX_NATIVE_LSUM_SIZE


def _is_plain_english(text: str) -> bool:
    is_ascii = select_corpus_tokenizer([text]) == "ascii"
    return is_ascii and detect_language(text, default="") == "en"


def _get_tokenizer(name: str, stem: bool) -> Any:
    if name == "ascii":
        return DefaultTokenizer(use_stemmer=stem)
    return UnicodeTokenizer() if name == "unicode" else CharacterTokenizer()


@cache
def _get_native_scorer(variants: tuple[str, ...], tokenizer: str, stem: bool) -> Any:
    return RougeScorer(variants, tokenizer=_get_tokenizer(tokenizer, stem))


def _compute_long_lsum(reference: str, prediction: str, tokenizer: Any) -> Score:
    reference_tokens, prediction_tokens = (
        [tokenizer.tokenize(line) for line in text.split("\n")] for text in (reference, prediction)
    )
    hit_count = count_union_lcs_hits(reference_tokens, prediction_tokens)
    precision = hit_count / max(sum(map(len, prediction_tokens)), 1)
    recall = hit_count / max(sum(map(len, reference_tokens)), 1)
    return Score(precision, recall, compute_f1(precision, recall))
