"""The trainer's state, which state.json stores with each checkpoint."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainerState:
    """Everything that resuming needs besides the model's weights and the optimizer's state.

    Attributes:
        step: The number of completed optimizer steps.
        progress: The completed fraction of the run, from 0 to 1.
        elapsed_seconds: Training time so far, including that of an automatic warm start.
        seconds_at_first_step: `elapsed_seconds` when the first step began.
        validation_seconds: The duration of the last validation and its save.
        last_validation_step: `step` at the last validation.
        last_validation_progress: `progress` at the last validation.
        best_step: The step of the best checkpoint, or of the latest until one is validated.
        best_metrics: The validation metrics of the best checkpoint.
        reward_weights: The current weight of each reward component, if the run learns them.
        objective_state: Any other state of the objective.
        log_size: The size of log.jsonl in bytes when the checkpoint was saved.
    """

    step: int = 0
    progress: float = 0
    elapsed_seconds: float = 0
    seconds_at_first_step: float = 0
    validation_seconds: float = 0
    last_validation_step: int = 0
    last_validation_progress: float = 0
    best_step: int = 0
    best_metrics: dict[str, float] = field(default_factory=dict)
    reward_weights: dict[str, float] = field(default_factory=dict)
    objective_state: dict[str, Any] = field(default_factory=dict)
    log_size: int = 0
