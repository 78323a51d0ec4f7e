"""A run's progress by steps or by time, and the learning rate and validations that follow it."""

from dataclasses import dataclass

from sumtool.runs.state import TrainerState

_MAX_WARMUP_STEPS = 30
_MIN_VALIDATION_COUNT = 4
_MIN_STEPS_BETWEEN_VALIDATIONS = 50
_MAX_VALIDATION_TIME_FRACTION = 0.05


@dataclass(frozen=True)
class Schedule:
    """The length of a run and its learning rate schedule.

    Attributes:
        total_steps: The number of steps, unless `max_seconds` ends the run earlier.
        steps_per_epoch: The number of steps in one pass over the records.
        max_seconds: The time limit, if any.
        peak_learning_rate: The learning rate after the warm-up.
        decay_learning_rate: Whether the rate falls linearly to zero at the end of the run.
        checkpoint_interval: The steps between validations, or None to choose automatically.
    """

    total_steps: int
    steps_per_epoch: int
    max_seconds: float | None
    peak_learning_rate: float
    decay_learning_rate: bool
    checkpoint_interval: int | None

    def compute_progress(self, state: TrainerState) -> float:
        """Return the progress of `state` from 0 to 1, reserving time for the last validation."""
        step_progress = state.step / self.total_steps
        if self.max_seconds is None or state.step == 0:
            return step_progress
        available = self.max_seconds - state.seconds_at_first_step - state.validation_seconds
        time_progress = (state.elapsed_seconds - state.seconds_at_first_step) / max(available, 1e-9)
        return min(max(step_progress, time_progress), 1)

    def compute_learning_rate(self, state: TrainerState) -> float:
        """Return the rate for the step after `state`. Warm-up ends within a tenth of the run."""
        warmup_steps = min(_MAX_WARMUP_STEPS, self.total_steps // 10)
        warmup_factor = max((state.step + 1) / (warmup_steps + 1), 10 * state.progress)
        decay_factor = 1 - state.progress if self.decay_learning_rate else 1
        return self.peak_learning_rate * min(warmup_factor, decay_factor)

    def should_validate(self, state: TrainerState) -> bool:
        """Return whether to validate after the step that led to `state`."""
        if state.progress >= 1:
            return True
        if self.checkpoint_interval:
            return state.step % self.checkpoint_interval == 0
        if (
            self.max_seconds
            and state.validation_seconds > _MAX_VALIDATION_TIME_FRACTION * self.max_seconds
        ):
            return False
        interval_count = max(_MIN_VALIDATION_COUNT, self.total_steps // self.steps_per_epoch)
        last_interval, interval = (
            int(progress * interval_count + 1e-9)
            for progress in (state.last_validation_progress, state.progress)
        )
        steps_since_validation = state.step - state.last_validation_step
        return interval > last_interval and steps_since_validation >= _MIN_STEPS_BETWEEN_VALIDATIONS
