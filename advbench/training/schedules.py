"""Learning rate schedules."""

WARMUP_STEPS = 20


def compute_warmup_decay_factor(step: int, step_count: int) -> float:
    """The learning rate's factor: linear warm-up, a plateau, and linear decay from halfway."""
    return min((step + 1) / WARMUP_STEPS, 1, 2 * (1 - step / step_count))
