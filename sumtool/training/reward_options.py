"""The options of `rl` and `irl`. None means that the recipe sets the value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, cast

from sumtool.errors import InputError
from sumtool.options import Flag, format_flag_name
from sumtool.rewards.callables import RewardTerms, format_reward_terms
from sumtool.training.options import Method, TrainOptions

PAPER_IRL_OPTIONS = ("update_every", "demonstrations", "policy_samples", "importance")
Baseline = Literal["self-critical", "negative", "group", "none"]
FaithfulnessMode = Literal["constrain", "monitor", "off"]


@dataclass(frozen=True, kw_only=True)
class RlOptions(TrainOptions):
    """The options of `rl`."""

    method: ClassVar[Method] = "rl"
    uses_rewards: ClassVar[bool] = True

    reward: Annotated[
        Sequence[str] | RewardTerms,
        Flag(
            "The reward's terms: a metric of `score`, rouge, contrastive, module:function, or the "
            "weights of an irl run (its directory, or learned). Default: for rl, contrastive if "
            "every record has a negative, else rougeLsum; for irl, rougeLsum. Both add "
            "support=0.1,repetition=-2, and topic_mention=0.1 if the references mention their "
            "topics.",
            metavar="NAME[=WEIGHT]",
        ),
    ] = ()
    target_words: Annotated[
        int | None,
        Flag(
            "Reward summaries of about this many words, through the term length_target.",
            at_least=1,
        ),
    ] = None
    beams: Annotated[
        int | None,
        Flag(
            "Learn to rank this many beams, and the samples, by their reward. Default: 4.",
            at_least=2,
            at_most=256,
        ),
    ] = None
    baseline: Annotated[
        Baseline | None,
        Flag("Learn by policy gradient with this reward baseline, instead of by ranking."),
    ] = None
    samples: Annotated[
        int | None,
        Flag(
            "The number of samples for each record. Default: 2 when ranking, 4 with --baseline "
            "group, else 1.",
            at_least=1,
        ),
    ] = None
    temperature: Annotated[
        float | None, Flag("The sampling temperature for --samples. Default: 0.7.", above=0)
    ] = None
    mle_weight: Annotated[
        float | None,
        Flag(
            "The weight of the MLE term in the loss. Default: 0.01; 0.1 for constrained "
            "ranking on topics; 0 without references.",
            at_least=0,
            at_most=1,
        ),
    ] = None
    kl: Annotated[
        float,
        Flag("The coefficient of the KL divergence penalty from the initial model.", at_least=0),
    ] = 0.0
    faithfulness: Annotated[
        FaithfulnessMode | None,
        Flag(
            "How training uses --consistency-model: constrain keeps summaries at least as true to "
            "their sources as the initial model's, and monitor only reports that in validation. "
            "Default: constrain, or off for a language that the model cannot read."
        ),
    ] = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reward", format_reward_terms(self.reward))
        super().__post_init__()
        if self.beams and (self.baseline or self.recipe == "paper"):
            other_flag = "--baseline" if self.baseline else "--recipe paper"
            raise InputError(
                f"--beams ranks, and {other_flag} uses policy gradient. Remove one of them."
            )
        if self.baseline == "group" and self.samples == 1:
            raise InputError(
                "--baseline group compares samples, so it needs --samples 2 or more, not 1"
            )

    def get_reward_terms(self) -> Sequence[str]:
        return cast(Sequence[str], self.reward)


@dataclass(frozen=True, kw_only=True)
class IrlOptions(RlOptions):
    """The options of `irl`."""

    method: ClassVar[Method] = "irl"

    components: Annotated[
        Sequence[str] | RewardTerms,
        Flag(
            "The reward components whose weights are learned, with optional initial weights. The "
            "weights in --reward stay fixed. Default: log_compression, and novelty if "
            "faithfulness is constrained.",
            metavar="NAME[=WEIGHT]",
        ),
    ] = ()
    reward_rate: Annotated[
        float | None, Flag("The learning rate of the reward weights. Default: 0.002.", at_least=0)
    ] = None
    strictness: Annotated[
        float,
        Flag(
            "With the default recipe, a higher value matches the references' components more "
            "closely, at a cost in ROUGE.",
            above=0,
        ),
    ] = 0.04
    update_every: Annotated[
        int | None,
        Flag("With --recipe paper, the epochs between weight updates. Default: 1.", at_least=1),
    ] = None
    demonstrations: Annotated[
        int | None,
        Flag("With --recipe paper, the references in a weight update. Default: 100.", at_least=1),
    ] = None
    policy_samples: Annotated[
        int | None,
        Flag("With --recipe paper, the samples in a weight update. Default: 100.", at_least=1),
    ] = None
    importance: Annotated[
        Literal["uniform", "literal"] | None,
        Flag(
            "With --recipe paper, the samples' importance weights: uniform, or literal for "
            "exp(reward) / probability. Default: uniform."
        ),
    ] = None

    def __post_init__(self) -> None:
        components = format_reward_terms(self.components, suffix="_component")
        object.__setattr__(self, "components", components)
        super().__post_init__()
        if self.recipe == "paper":
            if self.strictness != IrlOptions.strictness:
                raise InputError("--strictness is not part of Algorithm 1. Remove --recipe paper.")
            return
        for name in PAPER_IRL_OPTIONS:
            if getattr(self, name) is not None:
                raise InputError(
                    f"{format_flag_name(name)} is part of Algorithm 1. Add --recipe paper."
                )

    def get_component_terms(self) -> Sequence[str]:
        return cast(Sequence[str], self.components)
