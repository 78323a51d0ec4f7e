"""The loss functions. Each takes tensors and returns one loss for each record.

A log-probability is summed over a completion's tokens, and so is every loss. docs/methods.md
names the papers.
"""

from torch import Tensor

# The score difference, in nats per token, that one standard deviation of reward should produce.
RANKING_MARGIN = 0.7


def compute_mle_loss(reference_log_probs: Tensor) -> Tensor:
    """Return the negative log-likelihood (IRL paper, Eq. 2).

    Args:
        reference_log_probs: Shape (records,).
    """
    return -reference_log_probs


def compute_policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """Return the REINFORCE loss (IRL paper, Eq. 3; topic paper, Eq. 2).

    With the greedy output's reward as the baseline, this is the self-critical loss.

    Args:
        log_probs: Shape (records, samples).
        advantages: Shape (records, samples).
    """
    return -(advantages * log_probs).mean(1)


def compute_ranking_loss(log_probs: Tensor, lengths: Tensor, advantages: Tensor) -> Tensor:
    """Regress beam search's scores on the standardized rewards (methods.md, "The default for rl").

        std / (2 * margin) * mean((score - margin * advantage / std)^2) * mean(length)

    The square is expanded and its constant term dropped. That removes the division by `std`, so
    equal rewards give a zero gradient.

    Args:
        log_probs: Shape (records, completions).
        lengths: The token counts by which beam search normalizes. Shape (records, completions).
        advantages: Rewards minus each record's mean. Shape (records, completions).
    """
    scores = log_probs / lengths
    centered_scores = scores - scores.mean(1, keepdim=True)
    reward_std = advantages.std(1, correction=0, keepdim=True)
    errors = reward_std * centered_scores**2 / (2 * RANKING_MARGIN) - advantages * centered_scores
    return errors.mean(1) * lengths.mean(1)


def compute_mixed_loss(rl_losses: Tensor, reference_log_probs: Tensor, mle_weight: float) -> Tensor:
    """Return the weighted sum of the RL loss and the MLE loss, as both papers do.

    Args:
        rl_losses: Shape (records,).
        reference_log_probs: Shape (records, 1), or (records, 0) if `mle_weight` is 0.
        mle_weight: The weight of the MLE loss, from 0 to 1.
    """
    return (1 - mle_weight) * rl_losses + mle_weight * compute_mle_loss(reference_log_probs.sum(1))
