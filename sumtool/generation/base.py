"""The interface of a generation engine. This module does not import PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

from sumtool.models.settings import ModelSettings
from sumtool.records import Record

# Seeds the samples of one record, as `numpy.random.default_rng` takes it.
RecordSeed = Sequence[int]
SearchMethod = Literal["beam", "sample", "greedy"]

# A model that must write a long summary of a short source invents the rest.
_MAX_MIN_LENGTH_FRACTION = 1 / 3


@dataclass(frozen=True, kw_only=True)
class GenerationParams:
    """What to generate for each record. Lengths count neither start tokens nor the end token.

    Attributes:
        min_new_tokens: The minimum length. See `get_min_new_tokens`.
        max_new_tokens: The maximum length. One further step shows whether an output ends there.
        force_min_length: Apply `min_new_tokens` even to short sources.
        no_repeat_ngram_size: No n-gram of this size occurs twice in an output. 0 allows any.
        num_beams: The width of the beam search. 0 runs none, and 1 is greedy decoding.
        num_beam_groups: Above 1, diverse beam search with this many groups of equal size.
        diversity_penalty: Subtracted from a token's log-probability for each beam of an earlier
            group that chose it at the same step.
        length_penalty: A finished beam's log-probability is divided by its length to this power.
        temperatures: One further output is sampled at each. 0 is greedy.
        constrain_greedy: Whether the minimum length and the n-gram ban apply at temperature 0.
        constrain_samples: Whether they apply at other temperatures. They always apply to beams.
    """

    min_new_tokens: int
    max_new_tokens: int
    force_min_length: bool = False
    no_repeat_ngram_size: int = 0
    num_beams: int = 0
    num_beam_groups: int = 1
    diversity_penalty: float = 0
    length_penalty: float = 1
    temperatures: Sequence[float] = ()
    constrain_greedy: bool = True
    constrain_samples: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "temperatures", tuple(self.temperatures))  # to be hashable

    @classmethod
    def from_settings(cls, settings: ModelSettings, **search: Any) -> Self:
        """Take the lengths and the n-gram ban from `settings`, and the rest from `search`."""
        return cls(
            min_new_tokens=settings.min_summary_tokens,
            max_new_tokens=settings.max_summary_tokens,
            no_repeat_ngram_size=settings.no_repeat_ngram,
            **search,
        )

    @property
    def step_count(self) -> int:
        return self.max_new_tokens + 1

    def get_min_new_tokens(self, prompt_length: int) -> int:
        """Return `min_new_tokens`, or at most 1 if it exceeds a third of `prompt_length`."""
        if self.force_min_length or self.min_new_tokens <= _MAX_MIN_LENGTH_FRACTION * prompt_length:
            return self.min_new_tokens
        return min(self.min_new_tokens, 1)


@dataclass(frozen=True)
class Candidate:
    """One output for one record.

    Attributes:
        token_ids: The tokens after the start tokens, including the end token if there is one.
        log_prob: Their summed log-probability, at the temperature at which they were sampled.
        kind: The search that produced it.
        finish_reason: "length" if it reached `max_new_tokens` without an end token.
    """

    token_ids: list[int]
    log_prob: float
    kind: SearchMethod
    finish_reason: Literal["eos", "length"]

    @classmethod
    def from_sequence(
        cls, token_ids: list[int], log_prob: float, kind: SearchMethod, eos_token_ids: Sequence[int]
    ) -> Self:
        """Cut `token_ids` after the first of `eos_token_ids`."""
        ends = [token_ids.index(token_id) for token_id in eos_token_ids if token_id in token_ids]
        if ends:
            return cls(token_ids[: min(ends) + 1], log_prob, kind, "eos")
        return cls(token_ids, log_prob, kind, "length")


class Generator(Protocol):
    def generate(
        self,
        records: Sequence[Record],
        params: GenerationParams,
        seeds: Sequence[RecordSeed] | None = None,
        prompt_state: Any = None,
    ) -> list[list[Candidate]]:
        """Return for each record its beams, best first, and then one output for each temperature.

        Args:
            records: The records whose prompts are completed.
            params: What to generate.
            seeds: One for each record, required for sampling. A record's samples depend on its
                own seed, and not on the rest of the batch.
            prompt_state: The policy's encoding of `records`, if the caller already has it.
        """
