"""Whether a metric differs significantly between two finished runs.

The dashboard runs the same sign test in the browser, in `templates/dashboard/comparison.js`.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import bdtr

from advbench.errors import InputError
from advbench.report.run_summary import RunSummary

SIGNIFICANCE_LEVEL = 0.05
# With fewer samples or subjects that change, no paired test reaches `SIGNIFICANCE_LEVEL`.
MIN_CLUSTER_COUNT = 6
PERMUTATION_COUNT = 20_000
PERMUTATION_BATCH_SIZE = 1000
# Smaller differences of a subject's term are floating-point error.
TERM_TOLERANCE = 1e-12


@dataclass(frozen=True)
class RunMetric:
    """The metric `name` of a finished `run`."""

    run: RunSummary
    name: str

    def get_outcomes(self) -> dict[str, int]:
        """By sample identifier; empty if the run stored none for this metric."""
        outcomes = self.run.outcomes
        if not outcomes or self.name not in outcomes["values"]:
            return {}
        pairs = zip(outcomes["sample_ids"], outcomes["values"][self.name], strict=True)
        return {sample_id: int(value) for sample_id, value in pairs if value != "-"}

    def get_subject_terms(self) -> dict[str, float]:
        return self.run.outcomes["subject_terms"].get(self.name, {}) if self.run.outcomes else {}

    def get_subjects(self) -> dict[str, str | None]:
        """By sample identifier, its subject, or None if samples are independent."""
        outcomes = self.run.outcomes or {"sample_ids": (), "subjects": ()}
        subjects = outcomes["subjects"] or [None] * len(outcomes["sample_ids"])
        return dict(zip(outcomes["sample_ids"], subjects, strict=True))


@dataclass(frozen=True)
class Comparison:
    """The result of one test.

    Attributes:
        sign: 1 if the candidate's metric is higher than the baseline's, -1 if lower, else 0.
        is_significant: None if no test could detect a change.
        description: The test and its statistics, as a clause.
    """

    sign: int
    is_significant: bool | None
    description: str


def compare_metrics(
    candidate: RunMetric, baseline: RunMetric, tested_signs: Collection[int]
) -> Comparison:
    """Use a paired test if both runs stored what it needs, else their intervals.

    Args:
        tested_signs: The directions of change that the test must be able to detect.

    Raises:
        InputError: Both have outcomes, but on no shared sample.
    """
    if candidate.get_outcomes() and baseline.get_outcomes():
        _check_same_data(candidate.run, baseline.run)
        return _compare_outcomes(candidate, baseline, tested_signs)
    if candidate.get_subject_terms() and baseline.get_subject_terms():
        _check_same_data(candidate.run, baseline.run)
        # A subject's term depends on the other samples, through its weights.
        if candidate.get_subjects() == baseline.get_subjects():
            return _compare_terms(candidate.get_subject_terms(), baseline.get_subject_terms())
    return _compare_intervals(*(each.run.metrics[each.name] for each in (candidate, baseline)))


def compute_sign_test(positive_count: int, negative_count: int) -> float:
    """The exact two-sided p-value. Over discordant samples, it is McNemar's exact test."""
    total_count = positive_count + negative_count
    return min(1.0, 2 * float(bdtr(min(positive_count, negative_count), total_count, 0.5)))


def _compare_outcomes(
    candidate: RunMetric, baseline: RunMetric, tested_signs: Collection[int]
) -> Comparison:
    outcomes = candidate.get_outcomes()
    baseline_outcomes = baseline.get_outcomes()
    shared_ids = outcomes.keys() & baseline_outcomes.keys()
    if not shared_ids:
        raise InputError("the two runs share no samples with the same name and label")
    subjects = candidate.get_subjects()
    differences = Counter[str]()
    changeable_clusters = set()
    for sample_id in shared_ids:
        cluster = subjects[sample_id] or sample_id
        differences[cluster] += outcomes[sample_id] - baseline_outcomes[sample_id]
        if (-1 if baseline_outcomes[sample_id] else 1) in tested_signs:
            changeable_clusters.add(cluster)
    higher_count = sum(difference > 0 for difference in differences.values())
    lower_count = sum(difference < 0 for difference in differences.values())
    has_subjects = any(subjects.values())
    total = f"{len(differences)} shared {'subjects' if has_subjects else 'samples'}"
    counts = f"higher on {higher_count} and lower on {lower_count} of {total}"
    p_value = compute_sign_test(higher_count, lower_count)
    is_significant = p_value < SIGNIFICANCE_LEVEL
    if not is_significant and len(changeable_clusters) < MIN_CLUSTER_COUNT:
        description = f"{counts}; {len(changeable_clusters)} could get worse, too few for a test"
        return Comparison(_get_sign(differences.total()), None, description)
    test_name = "sign test" if has_subjects else "McNemar's exact test"
    description = f"{counts}; {test_name}, p = {p_value:.3g}"
    return Comparison(_get_sign(higher_count - lower_count), is_significant, description)


def _compare_terms(terms: dict[str, float], baseline_terms: dict[str, float]) -> Comparison:
    """A permutation test that swaps the two runs' terms within each subject."""
    from scipy.stats import permutation_test  # It takes half a second to import.

    differences = np.array([term - baseline_terms[subject] for subject, term in terms.items()])
    sign = _get_sign(float(differences.sum())) if abs(differences.sum()) > TERM_TOLERANCE else 0
    if len(differences) < MIN_CLUSTER_COUNT:
        return Comparison(sign, None, f"{len(differences)} subjects are too few for a test")
    p_value = permutation_test(
        (differences,),
        np.sum,
        permutation_type="samples",
        vectorized=True,
        n_resamples=PERMUTATION_COUNT,
        batch=PERMUTATION_BATCH_SIZE,
        rng=0,
    ).pvalue
    description = f"paired permutation test over {len(differences)} subjects, p = {p_value:.3g}"
    return Comparison(sign, bool(p_value < SIGNIFICANCE_LEVEL), description)


def _compare_intervals(metric: dict[str, Any], baseline_metric: dict[str, Any]) -> Comparison:
    """Newcombe's interval for the difference of two independent estimates."""
    difference = metric["value"] - baseline_metric["value"]
    sign = _get_sign(difference)
    if metric["low"] is None or baseline_metric["low"] is None:
        return Comparison(sign, None, "the metric has no interval, so there is no test")
    lower, higher = (baseline_metric, metric) if sign > 0 else (metric, baseline_metric)
    margin = math.hypot(higher["value"] - higher["low"], lower["high"] - lower["value"])
    description = f"unpaired: the difference is {difference:.4g}, and its 95% margin {margin:.4g}"
    return Comparison(sign, abs(difference) > margin, description)


def _check_same_data(run: RunSummary, baseline: RunSummary) -> None:
    """A simulator has one source name for all its seeds; only a path identifies the same files."""
    hashes = [each.comparability_hashes["data"] for each in (run, baseline)]
    has_same_path = run.data_source == baseline.data_source and Path(run.data_source).is_absolute()
    if not has_same_path and not (hashes[0] and hashes[0] == hashes[1]):
        raise InputError(
            "the two runs share no samples, as their data has neither the same path nor the same "
            "hash; run the baseline's model on this data"
        )


def _get_sign(number: float) -> int:
    return (number > 0) - (number < 0)
