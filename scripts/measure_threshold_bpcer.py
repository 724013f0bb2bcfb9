"""Simulate the BPCER of new subjects at the threshold for `bpcer=0.03`, as a Markdown table."""

import numpy as np
from scipy.special import ndtr

from advbench.antispoof.evaluation.conformal import compute_bpcer_bound, select_conformal_threshold

BPCER = 0.03
SUBJECT_COUNTS = (2, 5, 20, 33, 50, 200)
FILES_PER_SUBJECT = 12
TRIAL_COUNT = 2000


def simulate_bpcer(subject_count: int, rng: np.random.Generator) -> float:
    """Live scores are standard normal, with half of their variance between subjects."""
    subjects = np.repeat(np.arange(subject_count), FILES_PER_SUBJECT)
    scores = (rng.normal(size=subject_count)[subjects] + rng.normal(size=len(subjects))) / 2**0.5
    return float(ndtr(-select_conformal_threshold(scores, subjects, BPCER)))


def main() -> None:
    rng = np.random.default_rng(0)
    rates = np.array([[simulate_bpcer(n, rng) for _ in range(TRIAL_COUNT)] for n in SUBJECT_COUNTS])
    rows: dict[str, list[float] | np.ndarray] = {
        "stated bound": [compute_bpcer_bound(BPCER, count) for count in SUBJECT_COUNTS],
        "mean BPCER of new subjects": rates.mean(1),
        "95th percentile": np.quantile(rates, 0.95, axis=1),
    }
    print("| calibration subjects |", " | ".join(map(str, SUBJECT_COUNTS)), "|")
    print("| --- " * (len(SUBJECT_COUNTS) + 1) + "|")
    for name, values in rows.items():
        print(f"| {name} |", " | ".join(f"{value:.1%}" for value in values), "|")


if __name__ == "__main__":
    main()
