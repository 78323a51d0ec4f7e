"""Greedy decoding and sampling, one step at a time."""

import torch
from torch import Tensor

from sumtool.generation.base import GenerationParams
from sumtool.generation.constraints import is_end_token


class Sampler:
    """The state of one hypothesis for each of `params.temperatures`, for `batch_size` prompts.

    Attributes:
        noise: Uniform numbers that decide the samples, with shape (batch, hypotheses, steps).
        log_probs: The summed log-probabilities so far, with shape (batch, hypotheses).
        is_finished: Which hypotheses have ended, with the same shape.
    """

    def __init__(
        self, params: GenerationParams, batch_size: int, eos_token_ids: tuple[int, ...]
    ) -> None:
        shape = (batch_size, len(params.temperatures))
        self._eos_token_ids = eos_token_ids
        self._has_samples = any(params.temperatures)
        self._is_greedy = torch.tensor([t == 0 for t in params.temperatures], dtype=torch.bool)
        self.noise = torch.zeros(*shape, params.step_count)
        self.log_probs = torch.zeros(shape)
        self.is_finished = torch.zeros(shape, dtype=torch.bool)

    def reset(self, prompt_count: int, noise: Tensor | None) -> None:
        """Start a batch of `prompt_count` prompts. The remaining rows are padding."""
        self.log_probs.zero_()
        self.is_finished.fill_(True)[:prompt_count] = False
        if noise is not None:
            self.noise[:prompt_count] = noise

    def advance(self, log_probs: Tensor, step_index: Tensor) -> Tensor:
        """Return the next tokens (batch, hypotheses) from `log_probs` (..., vocab)."""
        next_ids = log_probs.max(-1).indices
        if self._has_samples:
            # Inverse transform sampling is much faster on a CPU than `torch.multinomial`.
            cumulative = log_probs.softmax(-1).cumsum_(-1)
            thresholds = self.noise.index_select(2, step_index) * cumulative[..., -1:]
            sampled_ids = torch.searchsorted(cumulative, thresholds, right=True)[..., 0]
            is_out_of_range = sampled_ids == log_probs.shape[-1]
            next_ids = torch.where(self._is_greedy | is_out_of_range, next_ids, sampled_ids)
        token_log_probs = log_probs.gather(2, next_ids[..., None])[..., 0]
        self.log_probs += token_log_probs.masked_fill_(self.is_finished, 0)
        self.is_finished |= is_end_token(next_ids, self._eos_token_ids)
        return next_ids
