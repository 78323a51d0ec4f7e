"""BERTScore (Zhang et al. 2020): greedy matching of contextual token embeddings."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cachetools import LRUCache

from sumtool.errors import InputError
from sumtool.metrics.base import (
    Metric,
    MetricOptions,
    MetricResult,
    MetricResults,
    Output,
    compute_f1,
    declare_f1_outputs,
    has_empty_prediction,
)
from sumtool.metrics.bertscore_models import resolve_baseline, resolve_layer
from sumtool.models.files import locate_model_config
from sumtool.models.loading import from_pretrained
from sumtool.records import Record
from sumtool.text.markup import remove_markup
from sumtool.utils.devices import DeviceConfig
from sumtool.utils.iterators import batched

if TYPE_CHECKING:
    from torch import Tensor

_RECORD_BATCH_SIZE = 256
_MAX_CACHED_TOKENS = 200_000


class _Embedding(NamedTuple):
    vectors: "Tensor"  # (tokens, hidden_size), with unit norm
    weights: "Tensor"  # (tokens,), summing to 1, or all 0
    is_truncated: bool


class BertScore(Metric):
    """BERTScore against the references. With several, each output takes its maximum."""

    outputs = declare_f1_outputs("bertscore") | {"bertscore_cut": Output("count", is_reward=False)}
    required_fields = ("reference",)
    uses_model = True

    def __init__(
        self, options: MetricOptions, device_config: DeviceConfig, sample: Iterable[Record]
    ) -> None:
        from sumtool.metrics.encoder import BatchedEncoder

        name, layer = options.bertscore_model, resolve_layer(options)
        self._baseline = resolve_baseline(options)
        # Without the prefix space, a byte-level tokenizer encodes the first word as a suffix.
        self._encoder = BatchedEncoder(
            _load_truncated_encoder(name, layer), name, device_config, add_prefix_space=True
        )
        self._special_token_ids = set(self._encoder.tokenizer("")["input_ids"])
        self._document_count = 0
        self._document_frequencies: Counter[int] = Counter()
        if options.bertscore_idf:
            for reference in (text for record in sample for text in record.references):
                self._document_count += 1
                self._document_frequencies.update(set(self._tokenize(reference)[0]))
        # A reference is compared with many samples or systems, and is embedded once.
        self._reference_cache: LRUCache[str, _Embedding] = LRUCache(
            _MAX_CACHED_TOKENS, lambda embedding: len(embedding.weights)
        )
        self.signature = (
            f"bertscore:{name},layer={layer},idf={'yes' if self._document_count else 'no'},"
            f"baseline={options.bertscore_baseline or 'no'},{device_config.precision}"
        )

    @classmethod
    def validate_model(cls, options: MetricOptions) -> None:
        locate_model_config(options.bertscore_model)
        resolve_layer(options)
        resolve_baseline(options)

    def __call__(self, records: Sequence[Record]) -> MetricResults:
        rows = [
            row
            for batch in batched(records, _RECORD_BATCH_SIZE)
            for row in self._score_batch(batch)
        ]
        precision, recall, f1, is_truncated = zip(*rows, strict=True)
        return {
            "bertscore": MetricResult(f1),
            "bertscore_precision": MetricResult(precision),
            "bertscore_recall": MetricResult(recall),
            "bertscore_cut": MetricResult(is_truncated),
        }

    def _score_batch(self, records: list[Record]) -> list[tuple[float, ...]]:
        non_empty = [record for record in records if not has_empty_prediction(record)]
        reference_texts = dict.fromkeys(text for record in non_empty for text in record.references)
        embeddings = self._embed_texts(
            [*reference_texts, *(record["prediction"] for record in non_empty)]
        )
        self._reference_cache.update({text: embeddings[text] for text in reference_texts})

        def score_record(record: Record) -> tuple[float, ...]:
            prediction = embeddings[record["prediction"]]
            references = [embeddings[text] for text in record.references]
            scores = (_match_greedily(prediction, reference) for reference in references)
            best_scores = map(max, zip(*scores, strict=True))
            rescaled = (
                (score - baseline) / (1 - baseline)
                for score, baseline in zip(best_scores, self._baseline, strict=True)
            )
            return *rescaled, any(text.is_truncated for text in (prediction, *references))

        return [
            (0, 0, 0, 0) if has_empty_prediction(record) else score_record(record)
            for record in records
        ]

    def _embed_texts(self, texts: list[str]) -> dict[str, _Embedding]:
        import torch

        cache = self._reference_cache
        embeddings = {text: cache[text] for text in texts if text in cache}
        new_texts = [text for text in dict.fromkeys(texts) if text not in embeddings]
        encodings = [self._tokenize(text) for text in new_texts]
        inputs = [{"input_ids": token_ids} for token_ids, _ in encodings]
        for indices, output in self._encoder.run_batches(inputs):
            hidden_states = torch.nn.functional.normalize(output[0].float(), dim=-1).cpu()
            for index, vectors in zip(indices, hidden_states, strict=True):
                token_ids, is_truncated = encodings[index]
                weights = torch.tensor(list(map(self._compute_token_weight, token_ids)))
                weights /= weights.sum().clamp(min=1e-12)
                embeddings[new_texts[index]] = _Embedding(
                    vectors[: len(token_ids)].clone(), weights, is_truncated
                )
        return embeddings

    def _tokenize(self, text: str) -> tuple[list[int], bool]:
        """Return the token ids of `text`, and whether they were truncated."""
        tokenizer, max_length = self._encoder.tokenizer, self._encoder.max_length
        text = remove_markup(text).strip()
        token_ids = tokenizer(text, verbose=False)["input_ids"]
        if len(token_ids) <= max_length:
            return token_ids, False
        return tokenizer(text, truncation=True, max_length=max_length)["input_ids"], True

    def _compute_token_weight(self, token_id: int) -> float:
        if token_id in self._special_token_ids:
            return 0.0
        if not self._document_count:
            return 1.0
        return math.log((self._document_count + 1) / (self._document_frequencies[token_id] + 1))


def _match_greedily(prediction: _Embedding, reference: _Embedding) -> tuple[float, float, float]:
    similarity = prediction.vectors @ reference.vectors.T
    precision = float(similarity.amax(1) @ prediction.weights)
    recall = float(similarity.amax(0) @ reference.weights)
    return precision, recall, compute_f1(precision, recall)


def _load_truncated_encoder(name: str, layer: int) -> Any:
    """Load the encoder of the model `name` without the layers above `layer`."""
    config = from_pretrained("AutoConfig", name)
    # ProphetNet's num_hidden_layers is read-only.
    attribute = (
        "num_encoder_layers" if hasattr(config, "num_encoder_layers") else "num_hidden_layers"
    )
    if layer > (layer_count := getattr(config, attribute)):
        raise InputError(f"--bertscore-layer must be at most {layer_count} for {name}, not {layer}")
    layer = layer_count if layer == -1 else layer
    setattr(config, attribute, layer)
    if isinstance(getattr(config, "attention_window", None), list):  # Longformer and LED
        config.attention_window = config.attention_window[:layer]
    model = from_pretrained("AutoModel", name, config=config)
    return model.get_encoder() if config.is_encoder_decoder else model
