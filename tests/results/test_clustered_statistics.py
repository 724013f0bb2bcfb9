from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import binomtest

from advbench.results.clustered_statistics import compute_rate_bound, estimate_clustered_proportion

TRIAL_COUNT = 200


def simulate_counts(rng, subject_count, subject_variance, true_rate, *, is_unequal):
    """Events are standard normal scores below a threshold. Both arrays are (trials, subjects)."""
    shape = (TRIAL_COUNT, subject_count)
    sample_counts = np.full(shape, 30)
    if is_unequal:
        sample_counts = np.ceil(rng.lognormal(3, 1, shape)).astype(int)
    subject_effects = np.sqrt(subject_variance) * rng.normal(size=shape)
    rates = ndtr((ndtri(true_rate) + subject_effects) / np.sqrt(1 - subject_variance))
    return rng.binomial(sample_counts, rates), sample_counts


def compute_intervals(event_counts, sample_counts):
    return np.array(
        [
            [compute_rate_bound(*counts, side) for side in ("lower", "upper")]
            for counts in zip(event_counts, sample_counts, strict=True)
        ]
    ).T


@pytest.mark.parametrize("subject_count", [2, 3, 5, 10, 20, 50])
def test_interval_covers_the_true_rate(subject_count):
    rng = np.random.default_rng(subject_count)
    for condition in product((0, 0.5, 0.8), (0.01, 0.1, 0.5), (False, True)):
        variance, true_rate, is_unequal = condition
        counts = simulate_counts(rng, subject_count, variance, true_rate, is_unequal=is_unequal)
        lower, upper = compute_intervals(*counts)
        assert np.mean((lower <= true_rate) & (true_rate <= upper)) >= 0.93, condition


@pytest.mark.parametrize(("subject_count", "true_rate"), [(50, 0.1), (50, 0.5), (500, 0.02)])
def test_interval_is_near_the_sampling_error_with_many_subjects(subject_count, true_rate):
    rng = np.random.default_rng(0)
    events, samples = simulate_counts(rng, subject_count, 0.5, true_rate, is_unequal=False)
    lower, upper = compute_intervals(events, samples)
    oracle_width = 2 * 1.96 * np.std(events.sum(1) / samples.sum(1))
    assert np.mean(upper - lower) < 1.5 * oracle_width


@pytest.mark.parametrize("files_per_subject", [1, 40])
@pytest.mark.parametrize(("event_count", "subject_count"), [(0, 5), (1, 1), (3, 20), (9, 9)])
def test_identical_outcomes_of_a_subject_count_as_one_trial(
    event_count, subject_count, files_per_subject
):
    subjects = np.repeat(np.arange(subject_count), files_per_subject)
    metric = estimate_clustered_proportion(
        subjects < event_count, subjects.astype(str), better="lower"
    )
    assert metric.ci95 == pytest.approx(binomtest(event_count, subject_count).proportion_ci())
    assert metric.value == pytest.approx(event_count / subject_count)
    assert (metric.n, metric.subject_count) == (len(subjects), subject_count)


@pytest.mark.parametrize("event_counts", [[1, 1], [2, 0], [0, 1, 3, 9], [0] * 8 + [1, 2, 12]])
def test_bounds_match_gaffkes_bounds_by_monte_carlo(event_counts):
    rates = np.array(event_counts) / 12
    weights = np.random.default_rng(0).dirichlet(np.ones(len(rates) + 1), 100_000)
    sample_counts = np.full(len(rates), 12)
    for side, pseudo_rate, probability in (("lower", 0, 0.025), ("upper", 1, 0.975)):
        expected = np.quantile(weights @ np.append(rates, pseudo_rate), probability)
        bound = compute_rate_bound(event_counts, sample_counts, side)
        is_exact = side == "lower" and len(rates) == 2
        assert bound == pytest.approx(expected, rel=0.05, abs=0 if is_exact else 0.015)


def test_value_weights_files_and_not_subjects():
    assert estimate_clustered_proportion([1, 1, 1, 0], [*"aaab"]).value == 0.75


def test_no_outcomes_give_no_value():
    metric = estimate_clustered_proportion([], [])
    assert (metric.value, metric.n, metric.ci95) == (None, 0, None)


def test_subjects_must_match_outcomes():
    with pytest.raises(ValueError, match="subjects has"):
        estimate_clustered_proportion([True, False], ["a"])
