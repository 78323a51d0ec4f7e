"""The options that the trainers share, and those of `pretrain`. None defers to the recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from sumtool.models.prompt_templates import validate_prompt
from sumtool.options import Device, Flag, Options, Seed, validate_summary_limits

DEFAULT_MODEL = "facebook/bart-base"
# These affect where and how fast a run executes, so they may differ when it is resumed.
RUNTIME_OPTIONS = (
    "out", "device", "processes", "micro_batch_size", "gradient_checkpointing", "tracker",
)  # fmt: skip

Method = Literal["pretrain", "rl", "irl"]


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    """The options that all three commands share."""

    method: ClassVar[Method] = "pretrain"
    uses_rewards: ClassVar[bool] = False

    model: Annotated[
        str | PathLike[str] | None,
        Flag(
            "The model to start from: a Hub id, a model directory or a run. "
            f"Default: the input run, or {DEFAULT_MODEL}."
        ),
    ] = None
    prompt: Annotated[
        str | None,
        Flag(
            "The model's input, with {source} and optionally {topic}. It is stored with the "
            "trained model. Default: the model's own.",
            metavar="TEXT",
        ),
    ] = None
    out: Annotated[
        Path | str | None,
        Flag("The run directory; pass it again to resume. Default: a new directory in runs/."),
    ] = None
    recipe: Annotated[
        Literal["default", "paper"],
        Flag("The preset for options that are not given. This help shows the default recipe."),
    ] = "default"
    epochs: Annotated[
        int | None, Flag("The number of passes over the training records. Default: 1.", at_least=1)
    ] = None
    max_steps: Annotated[
        int | None, Flag("Train for this many optimizer steps, ignoring --epochs.", at_least=1)
    ] = None
    max_minutes: Annotated[
        float | None,
        Flag("Finish within about this many minutes, including any warm start.", above=0),
    ] = None
    max_records: Annotated[
        int | None,
        Flag(
            "Train on N records: a seeded sample in the default rl and irl, otherwise the first N. "
            "Default: all, or 10,000 with rewards.",
            at_least=1,
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        Flag(
            "The number of records in an optimizer step, over all processes. Default: 8.",
            at_least=1,
        ),
    ] = None
    micro_batch_size: Annotated[
        int | None,
        Flag(
            "The number of records in one forward and backward pass. It is halved when memory "
            "runs out. Default: the process's part of the batch, and at most 8 on a CPU.",
            at_least=1,
        ),
    ] = None
    learning_rate: Annotated[
        float | None,
        Flag(
            "The peak learning rate. Default: 6e-5, or 8e-6 with rewards (2.5e-5 for constrained "
            "ranking on topics); for T5, 3e-4 or 1.2e-4; "
            "five times as much with --lora. A decoder-only model's default falls with its width.",
            at_least=0,
        ),
    ] = None
    max_source_tokens: Annotated[
        int | None,
        Flag(
            "The maximum input length in tokens. Default: the value stored with the model, or 192 "
            "with topics and 1,024 without.",
            at_least=16,
        ),
    ] = None
    long_source: Annotated[
        Literal["auto", "select", "truncate"] | None,
        Flag(
            "What the model reads of a source over its token budget: auto (the passages relevant "
            "to the topic, or else the opening), select (without a topic, the most representative "
            "sentences) or truncate (the opening). Default: as the initial model was trained, or "
            "auto."
        ),
    ] = None
    min_summary_tokens: Annotated[
        int | None,
        Flag("The minimum summary length in tokens. Default: from the references.", at_least=0),
    ] = None
    max_summary_tokens: Annotated[
        int | None,
        Flag("The maximum summary length in tokens. Default: from the references.", at_least=1),
    ] = None
    validation_records: Annotated[
        int | None,
        Flag(
            "Validate on this many records, evenly spaced over the validation split. Default: 300, "
            "or fewer on a CPU under --max-minutes.",
            at_least=1,
        ),
    ] = None
    checkpoint_every: Annotated[
        int | None,
        Flag(
            "Validate and save every STEPS steps. Default: each quarter of the run or each epoch.",
            at_least=1,
            metavar="STEPS",
        ),
    ] = None
    lora: Annotated[
        int | None,
        Flag(
            "Train LoRA adapters of this rank, and save them merged into the model.",
            at_least=1,
            metavar="RANK",
        ),
    ] = None
    gradient_checkpointing: Annotated[
        bool, Flag("Recompute activations in the backward pass to save memory.")
    ] = False
    precision: Annotated[
        Literal["float32", "bfloat16"] | None,
        Flag(
            "The precision of the computation; trained weights stay in float32. Default: bfloat16 "
            "where the hardware supports it."
        ),
    ] = None
    device: Device = None
    processes: Annotated[
        int, Flag("Train in this many processes, one for each GPU.", at_least=1)
    ] = 1
    tracker: Annotated[
        Literal["tensorboard", "wandb"] | None,
        Flag("Also send training metrics to this experiment tracker."),
    ] = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_prompt(self.prompt)
        validate_summary_limits(self.min_summary_tokens, self.max_summary_tokens)

    def get_reward_terms(self) -> Sequence[str]:
        """Return the value of --reward, for a command that has it."""
        return ()

    def get_component_terms(self) -> Sequence[str]:
        """Return the value of --components, for a command that has it."""
        return ()


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TrainOptions):
    """The options of `pretrain`."""

    dropout: Annotated[
        bool | None,
        Flag("Enable the model's dropout. Default: only when training exceeds one epoch."),
    ] = None
