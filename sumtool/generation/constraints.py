"""The minimum length and the ban on repeated n-grams, as tensor operations with static shapes."""

import math
from functools import reduce

import torch
from torch import Tensor


def ban_end_tokens(log_probs: Tensor, eos_token_ids: tuple[int, ...], is_too_short: Tensor) -> None:
    """Ban `eos_token_ids` in `log_probs` (..., vocab), in place, where `is_too_short` (...)."""
    for token_id in eos_token_ids:
        log_probs[..., token_id].masked_fill_(is_too_short, -math.inf)


def ban_repeated_ngrams(
    log_probs: Tensor, token_ids: Tensor, position: Tensor, size: int, is_constrained: Tensor
) -> None:
    """Ban, in place, every token that would complete an n-gram that its sequence already has.

    Args:
        log_probs: Shape (batch, hypotheses, vocab).
        token_ids: The sequences, with shape (batch, hypotheses, length).
        position: The index of their last token, with shape (1,).
        size: The n-gram size.
        is_constrained: The hypotheses to which the ban applies, with shape (hypotheses,).
    """
    if size > token_ids.shape[-1]:
        return
    ngrams = token_ids.unfold(2, size, 1)  # (batch, hypotheses, windows, size)
    window_ends = torch.arange(size - 1, token_ids.shape[-1], device=position.device)
    suffix_indices = position + torch.arange(2 - size, 1, device=position.device)
    suffix = token_ids.index_select(2, suffix_indices.clamp(min=0))
    is_banned = (ngrams[..., :-1] == suffix[:, :, None]).all(-1)
    is_banned &= (window_ends <= position) & is_constrained[:, None]
    penalties = log_probs.new_zeros(is_banned.shape).masked_fill_(is_banned, -math.inf)
    log_probs.scatter_add_(2, ngrams[..., -1], penalties)


def is_end_token(token_ids: Tensor, eos_token_ids: tuple[int, ...]) -> Tensor:
    """Return where `token_ids` equals one of `eos_token_ids`."""
    return reduce(torch.logical_or, (token_ids == token_id for token_id in eos_token_ids))
