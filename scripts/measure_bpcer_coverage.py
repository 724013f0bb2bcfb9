"""Simulate how often the 95% interval of the BPCER at a fixed APCER contains the true value."""

import argparse

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

from advbench.antispoof.evaluation.audit import APCER_TARGETS
from advbench.antispoof.evaluation.operating_points import measure_bpcer_at_apcer
from advbench.antispoof.evaluation.records import FileScores

# Two equally hard types are the worst case for the lower limit.
CATEGORY_MEANS = {"live": 0.0, "print": 3.0, "replay": 3.0}
MAX_FILES_PER_CATEGORY = 8
# By name: the fraction of the variance that is the subject's, and the fraction of outlier subjects,
# whose live files score as spoofs and whose spoofs score as live.
POPULATIONS = {"independent": (0.0, 0.0), "correlated": (0.8, 0.0), "outliers": (0.8, 0.03)}
SUBJECT_COUNTS = (20, 100, 500)


def compute_true_bpcer(max_apcer: float, outlier_rate: float) -> float:
    def compute_acceptance(threshold: float, shifted_rate: float) -> float:
        shifted = norm.cdf(threshold - CATEGORY_MEANS["print"])
        return shifted_rate * shifted + (1 - shifted_rate) * norm.cdf(threshold)

    threshold = brentq(lambda t: compute_acceptance(t, 1 - outlier_rate) - max_apcer, -10, 10)
    return 1 - compute_acceptance(threshold, outlier_rate)


def draw_files(
    rng: np.random.Generator, subject_count: int, correlation: float, outlier_rate: float
) -> FileScores:
    file_counts = rng.integers(1, MAX_FILES_PER_CATEGORY + 1, subject_count)
    subjects = np.repeat(np.arange(subject_count), len(CATEGORY_MEANS) * file_counts)
    count = len(subjects)
    categories = np.resize([*CATEGORY_MEANS], count)
    means = np.resize([*CATEGORY_MEANS.values()], count)
    is_outlier = (rng.random(subject_count) < outlier_rate)[subjects]
    means = np.where(is_outlier, CATEGORY_MEANS["print"] - means, means)
    # A hard subject is hard in both classes, so the errors of APCER and BPCER add up.
    offsets = rng.normal(size=subject_count)[subjects] * np.where(categories == "live", 1, -1)
    scores = means + correlation**0.5 * offsets + (1 - correlation) ** 0.5 * rng.normal(size=count)
    indices = np.arange(count)
    return FileScores(indices, categories, subjects, np.full(count, ""), scores, indices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trial_count = parser.parse_args().trials
    rng = np.random.default_rng(0)
    print("| population | subjects |", " | ".join(APCER_TARGETS), "|")
    print("| --- " * (2 + len(APCER_TARGETS)) + "|")
    for name, (correlation, outlier_rate) in POPULATIONS.items():
        true_bpcers = {a: compute_true_bpcer(a, outlier_rate) for a in APCER_TARGETS.values()}
        for subject_count in SUBJECT_COUNTS:
            covered_counts = dict.fromkeys(true_bpcers, 0)
            for _ in range(trial_count):
                files = draw_files(rng, subject_count, correlation, outlier_rate)
                for max_apcer, true_bpcer in true_bpcers.items():
                    interval = measure_bpcer_at_apcer(files, max_apcer).ci95
                    assert interval is not None
                    covered_counts[max_apcer] += interval[0] <= true_bpcer <= interval[1]
            cells = [f"{count / trial_count:.1%}" for count in covered_counts.values()]
            print(f"| {name} | {subject_count} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
