"""Beam search and diverse beam search (Vijayakumar et al. 2018), one step at a time.

With one group, the result equals that of Transformers' `generate` with `early_stopping=True`.
"""

import math

import torch
from torch import Tensor

from sumtool.generation.base import GenerationParams
from sumtool.generation.constraints import is_end_token

_TOP_K_CHUNK_SIZE = 128


class BeamSearch:
    """The state of `params.num_beams` beams for `batch_size` prompts, of `max_length` tokens.

    Attributes:
        log_probs: The summed log-probabilities of the running beams, with shape (batch, beams).
        finished_ids: The finished sequences, with shape (batch, beams, max_length).
        finished_log_probs: Their summed log-probabilities, with shape (batch, beams).
        finished_scores: Those, normalized by length. An empty entry is -inf.
    """

    def __init__(
        self,
        params: GenerationParams,
        batch_size: int,
        max_length: int,
        eos_token_ids: tuple[int, ...],
    ) -> None:
        shape = (batch_size, params.num_beams)
        self._params, self._eos_token_ids = params, eos_token_ids
        self._group_size = params.num_beams // params.num_beam_groups
        # However many of these end, a group has enough others to continue.
        self._candidate_count = (1 + len(eos_token_ids)) * self._group_size
        self.log_probs = torch.zeros(shape)
        self.finished_ids = torch.zeros(*shape, max_length, dtype=torch.long)
        self.finished_log_probs = torch.zeros(shape)
        self.finished_scores = torch.zeros(shape)

    def reset(self, prompt_count: int) -> None:
        """Start a batch of `prompt_count` prompts. The remaining rows are padding."""
        self.log_probs.fill_(-math.inf)[:prompt_count, :: self._group_size] = 0
        self.finished_ids.fill_(self._eos_token_ids[0])
        self.finished_log_probs.fill_(-math.inf)
        self.finished_scores.fill_(-math.inf)

    @property
    def is_running(self) -> Tensor:
        """Which beams can still contribute a result, with shape (batch, beams)."""
        return self.log_probs > -math.inf

    def advance(
        self, log_probs: Tensor, token_ids: Tensor, position: Tensor, is_last_step: Tensor
    ) -> Tensor:
        """Extend the beams by one token, and return each one's parent (batch, beams).

        Args:
            log_probs: The next token's, with shape (batch, beams, vocab).
            token_ids: The running sequences (batch, beams, max_length), updated in place.
            position: The index of the new token, with shape (1,).
            is_last_step: Whether every beam must finish, with shape (1,).
        """
        params = self._params
        # The diversity penalty can demote one token for each beam of the other groups.
        top_log_probs, top_ids = find_top_k(
            log_probs, self._candidate_count + params.num_beams - self._group_size
        )
        totals = top_log_probs + self.log_probs[..., None]
        parents = []
        for start in range(0, params.num_beams, self._group_size):
            group = slice(start, start + self._group_size)
            priorities = totals[:, group]
            if start:
                chosen_ids = token_ids[:, :start].index_select(2, position)[..., 0]
                chosen_ids = chosen_ids.masked_fill(~self.is_running[:, :start], -1)
                counts = (top_ids[:, group, :, None] == chosen_ids[:, None, None]).sum(-1)
                priorities = priorities - params.diversity_penalty * counts
            priorities, indices = priorities.flatten(1).topk(self._candidate_count)
            candidate_parents = indices // top_ids.shape[-1] + start
            candidate_log_probs = totals[:, group].flatten(1).gather(1, indices)
            next_ids = top_ids[:, group].flatten(1).gather(1, indices)
            candidate_ids = token_ids.take_along_dim(candidate_parents[..., None], 1)
            candidate_ids.index_copy_(2, position, next_ids[..., None])
            has_ended = is_end_token(next_ids, self._eos_token_ids) | is_last_step

            is_full = self._store_finished(
                group, candidate_ids, candidate_log_probs, has_ended, position
            )
            priorities, kept = priorities.masked_fill_(has_ended, -math.inf).topk(self._group_size)
            is_stopped = is_full | (priorities == -math.inf)
            kept_log_probs = candidate_log_probs.gather(1, kept)
            self.log_probs[:, group] = kept_log_probs.masked_fill_(is_stopped, -math.inf)
            token_ids[:, group] = candidate_ids.take_along_dim(kept[..., None], 1)
            parents.append(candidate_parents.gather(1, kept))
        return torch.cat(parents, 1)

    def _store_finished(
        self, group: slice, token_ids: Tensor, log_probs: Tensor, has_ended: Tensor, length: Tensor
    ) -> Tensor:
        """Keep the group's best finished sequences. Returns whether it has no empty entry left."""
        size = self._group_size  # a candidate that ranks below the beam's width cannot finish
        scores = log_probs[:, :size] / length ** float(self._params.length_penalty)
        scores.masked_fill_(~has_ended[:, :size], -math.inf)
        best_scores, best = torch.cat([self.finished_scores[:, group], scores], 1).topk(size)
        all_log_probs = torch.cat([self.finished_log_probs[:, group], log_probs[:, :size]], 1)
        all_ids = torch.cat([self.finished_ids[:, group], token_ids[:, :size]], 1)
        self.finished_scores[:, group] = best_scores
        self.finished_log_probs[:, group] = all_log_probs.gather(1, best)
        self.finished_ids[:, group] = all_ids.take_along_dim(best[..., None], 1)
        return best_scores[:, -1:] > -math.inf


def find_top_k(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Like `values.topk(k)`, but with one pass over a large last dimension.

    The k largest values lie in the k chunks with the largest maxima, or in the incomplete last one.
    """
    size = values.shape[-1]
    chunk_count = size // _TOP_K_CHUNK_SIZE
    if chunk_count <= k:
        return values.topk(min(k, size))
    tail_start = chunk_count * _TOP_K_CHUNK_SIZE
    maxima = values[..., :tail_start].unflatten(-1, (chunk_count, _TOP_K_CHUNK_SIZE)).amax(-1)
    offsets = torch.arange(_TOP_K_CHUNK_SIZE, device=values.device)
    indices = torch.add(offsets, maxima.topk(k).indices[..., None], alpha=_TOP_K_CHUNK_SIZE)
    tail = torch.arange(tail_start, size, device=values.device).expand(*values.shape[:-1], -1)
    indices = torch.cat([indices.flatten(-2), tail], -1)
    top_values, top = values.gather(-1, indices).topk(k)
    return top_values, indices.gather(-1, top)
