"""Finding a topic in a source, which may state it in other words."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from threading import Lock
from typing import TYPE_CHECKING

from sumtool.errors import InputError
from sumtool.text.passages import index_document
from sumtool.text.queries import Query
from sumtool.text.segmentation import contains_phrase, tokenize_stems
from sumtool.utils.devices import DeviceConfig

if TYPE_CHECKING:
    from torch import Tensor

    from sumtool.metrics.encoder import BatchedEncoder

_MAX_SENTENCE_TOKENS = 128
_CACHED_SOURCE_COUNT = 4
# A topic is found if more than this fraction of its terms occur, or a sentence is this similar.
_MIN_TERM_COVERAGE = 0.5
_MIN_SIMILARITY = 0.28


class TopicMatcher:
    """Matches topics by their words, and by embeddings where a source lacks some of those.

    Args:
        model: The sentence encoder, which is loaded at first use, or "none".
        device: The value of `--device`.
    """

    def __init__(self, model: str, device: str | None) -> None:
        self._model, self._device = model, device
        self._lock = Lock()
        self._embed_source = lru_cache(_CACHED_SOURCE_COUNT)(
            lambda source: self._embed_texts(index_document(source).sentences)
        )

    def is_topic_found(self, source: str, query: Query) -> bool:
        """Return whether anything in `source` is relevant to `query`."""
        if not query.terms:
            return True
        document = index_document(source)
        coverage = document.compute_coverage(query)
        if not self.is_paraphrase(source, query):
            return coverage > 0
        return (
            coverage > _MIN_TERM_COVERAGE
            or any(
                contains_phrase(stems, phrase)
                for phrase in map(tokenize_stems, query.phrases)
                for stems in document.stems
            )
            or max(self.compute_similarities(source, query)) >= _MIN_SIMILARITY
        )

    def is_paraphrase(self, source: str, query: Query) -> bool:
        """Return whether embeddings are enabled and `source` lacks a term of `query`."""
        if self._model == "none" or not query.terms:
            return False
        document = index_document(source)
        return bool(document.sentences) and document.compute_coverage(query) < 1

    def compute_similarities(self, source: str, query: Query) -> list[float]:
        """Return each sentence's best cosine similarity to a phrase of a paraphrased `query`.

        The list is empty if `source` has every term, when embeddings measure no better than words.
        """
        if not self.is_paraphrase(source, query):
            return []
        with self._lock:
            similarities = self._embed_source(source) @ self._embed_texts(query.phrases).T
        return similarities.amax(1).tolist()

    @cached_property
    def _encoder(self) -> "BatchedEncoder":
        from sumtool.metrics.encoder import BatchedEncoder
        from sumtool.models.loading import from_pretrained

        try:
            model = from_pretrained("AutoModel", self._model)
        except InputError as error:
            raise InputError(
                f"{error} It matches topics that a source paraphrases. To match by words alone, "
                "pass --embedding-model none."
            ) from None
        return BatchedEncoder(model, self._model, DeviceConfig(self._device))

    def _embed_texts(self, texts: Sequence[str]) -> "Tensor":
        import torch

        encoded = self._encoder.tokenizer(
            list(texts), truncation=True, max_length=_MAX_SENTENCE_TOKENS
        )
        inputs = [{"input_ids": token_ids} for token_ids in encoded["input_ids"]]
        vectors = {}
        for indices, output in self._encoder.run_batches(inputs):
            for index, states in zip(indices, output.last_hidden_state.cpu(), strict=True):
                vectors[index] = states[: len(inputs[index]["input_ids"])].mean(0)
        return torch.nn.functional.normalize(torch.stack([vectors[i] for i in range(len(texts))]))
