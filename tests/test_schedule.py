import pytest

from sumtool.runs.state import TrainerState
from sumtool.training.schedule import Schedule


def build_schedule(total_steps, max_seconds, checkpoint_interval=None):
    return Schedule(total_steps, total_steps, max_seconds, 1, True, checkpoint_interval)


@pytest.mark.parametrize(
    ("step_count", "total_steps", "max_seconds", "peak_step"),
    [(1000, 1000, None, 30), (40, 40, None, 4), (40, 1000, 40, 4), (500, 1000, 500, 29)],
)
def test_learning_rate_peaks_within_30_steps_and_a_tenth_of_the_run(
    step_count, total_steps, max_seconds, peak_step
):
    schedule, rates = build_schedule(total_steps, max_seconds), []
    for step in range(step_count):
        state = TrainerState(step=step, elapsed_seconds=step)  # Each step takes one second.
        state.progress = schedule.compute_progress(state)
        rates.append(schedule.compute_learning_rate(state))
    assert rates.index(max(rates)) == peak_step
    assert rates[0] > 0
    assert max(rates) >= 0.9
    assert rates[-1] == pytest.approx(1 / step_count)


@pytest.mark.parametrize(
    ("max_seconds", "checkpoint_interval", "validation_seconds", "expected"),
    [
        (1200, None, 10, True),
        (1200, None, 170, False),
        (None, None, 170, True),
        (1200, 50, 170, True),
    ],
)
def test_timed_run_skips_slow_validations(
    max_seconds, checkpoint_interval, validation_seconds, expected
):
    state = TrainerState(
        step=100,
        progress=0.8,
        last_validation_step=50,
        last_validation_progress=0.4,
        validation_seconds=validation_seconds,
    )
    assert build_schedule(1000, max_seconds, checkpoint_interval).should_validate(state) == expected
