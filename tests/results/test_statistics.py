from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from advbench.results.statistics import (
    estimate_bounded_mean,
    estimate_mean_fraction,
    estimate_median,
    estimate_proportion,
)

SAMPLE_COUNTS = (2, 4, 8, 32, 200, 1000)
MIN_COVERAGE = 0.93


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_rates_match_scipys_exact_interval(outcomes):
    expected = stats.binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="exact")
    assert estimate_proportion(outcomes).ci95 == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize("true_value", [0.01, 0.3, 0.97])
def test_rate_intervals_cover_the_truth(true_value):
    intervals = [estimate_proportion(np.arange(50) < hits).ci95 for hits in range(51)]
    covering = [hits for hits, (low, high) in enumerate(intervals) if low <= true_value <= high]
    assert stats.binom.pmf(covering, 50, true_value).sum() >= 0.95


def test_no_samples_give_no_value():
    assert (estimate_proportion([]).value, estimate_proportion([]).ci95) == (None, None)


def test_a_mean_fraction_has_a_nonempty_interval_within_range():
    assert estimate_mean_fraction([1, 1, 1, 0.5]).ci95[1] == pytest.approx(
        0.5 + 0.5 * 0.975 ** (1 / 4)
    )
    assert estimate_mean_fraction([1] * 100).ci95 == pytest.approx((0.025 ** (1 / 100), 1))


@pytest.mark.parametrize("sample_count", [1, *SAMPLE_COUNTS, 100_000])
def test_a_mean_of_binary_fractions_has_the_clopper_pearson_interval(sample_count):
    for hit_count in {0, 1, sample_count // 2, sample_count - 1, sample_count}:
        expected = stats.binomtest(hit_count, sample_count).proportion_ci(method="exact")
        interval = estimate_mean_fraction(np.arange(sample_count) < hit_count).ci95
        assert interval == pytest.approx(tuple(expected), abs=1e-7)


def test_a_bounded_mean_matches_sampled_dirichlet_quantiles():
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 3, 6)
    weights = rng.dirichlet(np.ones(7), 400_000)
    low = np.quantile(weights @ [*values, -2], 0.025)
    high = np.quantile(weights @ [*values, 5], 0.975)
    assert estimate_bounded_mean(values, lower=-2, upper=5).ci95 == pytest.approx(
        (low, high), abs=0.01
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.floats(0, 1))
def test_the_interval_is_monotone_and_continuous_in_each_value(values, replacement):
    smaller, larger = sorted([values[0], replacement])
    before = estimate_mean_fraction([smaller, *values[1:]])
    after = estimate_mean_fraction([larger, *values[1:]])
    shifts = np.subtract(after.ci95, before.ci95)
    assert shifts.min() >= -1e-6
    assert shifts.max() <= larger - smaller + 1e-6
    assert before.ci95[0] <= before.value <= before.ci95[1]


def test_a_few_wrong_bits_do_not_narrow_the_interval():
    assert estimate_mean_fraction([1] * 7 + [62 / 64]).ci95[0] == pytest.approx(0.628, abs=1e-3)


def test_an_undefined_mean_is_none():
    assert estimate_mean_fraction([]).value is None
    assert estimate_bounded_mean([0.5, np.nan], lower=0, upper=1).value is None


def test_a_bounded_mean_allows_rounding_error_but_not_wrong_bounds():
    assert estimate_bounded_mean([2 + 1e-6], lower=0, upper=2).value == 2
    assert estimate_bounded_mean([0, 0], lower=0, upper=0).ci95 == (0, 0)
    with pytest.raises(ValueError, match=r"outside \[0, 2\]"):
        estimate_bounded_mean([2.5], lower=0, upper=2)


def simulate_coverage(estimator, samples, true_value):
    """The fraction of the rows of `samples` that do not give an interval that excludes `truth`."""
    rows, counts = np.unique(np.sort(samples), axis=0, return_counts=True)
    intervals = [estimator(row).ci95 or (-np.inf, np.inf) for row in rows]
    return np.average([low <= true_value <= high for low, high in intervals], weights=counts)


def sample_population(population, sample_count, trial_count):
    return np.random.default_rng(1).choice(population, (trial_count, sample_count))


def create_mixture(*components):
    """2,000 evenly spaced quantiles of pairs of a weight and a distribution or a constant."""
    parts = []
    for weight, distribution in components:
        count = round(2000 * weight)
        if np.isscalar(distribution):
            parts.append(np.full(count, distribution))
        else:
            parts.append(distribution.ppf((np.arange(count) + 0.5) / count))
    return np.concatenate(parts)


# What the experiments average: the population, and its lower and upper bound.
BOUNDED_POPULATIONS = {
    "bit accuracy, 2% failures": (create_mixture((0.98, 64), (0.02, stats.binom(64, 0.5))), 0, 64),
    "bit accuracy, unwatermarked": (create_mixture((1, stats.binom(64, 0.5))), 0, 64),
    "PSNR, 3% unchanged": (create_mixture((0.97, stats.expon(38, 0.3)), (0.03, 100)), 0, 100),
    "L2 norm, early exit": (create_mixture((0.1, 0), (0.8, stats.beta(1, 30)), (0.1, 1)), 0, 1),
    "similarity": (create_mixture((0.95, stats.beta(60, 1)), (0.05, -0.2)), -1, 1),
    "paired difference": (create_mixture((0.9, 0), (0.08, -1), (0.02, 0.25)), -1, 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BOUNDED_POPULATIONS)
def test_bounded_means_cover_the_truth(name):
    population, lower, upper = BOUNDED_POPULATIONS[name]
    estimator = partial(estimate_bounded_mean, lower=lower, upper=upper)
    for sample_count in SAMPLE_COUNTS:
        samples = sample_population(population, sample_count, 300)
        assert simulate_coverage(estimator, samples, population.mean()) >= MIN_COVERAGE


@pytest.mark.parametrize("sample_count", SAMPLE_COUNTS)
def test_bit_accuracy_with_rare_failures_is_covered(sample_count):
    population = create_mixture((0.49, 1), (0.49, 63 / 64), (0.02, 0.5))
    samples = sample_population(population, sample_count, 200)
    assert simulate_coverage(estimate_mean_fraction, samples, population.mean()) >= MIN_COVERAGE


@pytest.mark.parametrize("sample_count", SAMPLE_COUNTS)
def test_rates_cover_the_truth(sample_count):
    for true_value in (0.002, 0.02, 0.3, 0.5, 0.97):
        hit_counts = np.random.default_rng(0).binomial(sample_count, true_value, (2000, 1))
        coverage = simulate_coverage(
            lambda row: estimate_proportion(np.arange(sample_count) < row[0]),
            hit_counts,
            true_value,
        )
        assert coverage >= MIN_COVERAGE


@pytest.mark.parametrize(
    "population",
    [
        create_mixture((1, stats.lognorm(1))),
        create_mixture((0.7, stats.geom(0.3)), (0.3, np.inf)),
        create_mixture((0.55, stats.expon()), (0.45, np.inf)),
    ],
    ids=["skewed", "8-bit steps", "mostly censored"],
)
def test_medians_cover_the_truth(population):
    for sample_count in SAMPLE_COUNTS:
        samples = sample_population(population, sample_count, 500)
        assert simulate_coverage(estimate_median, samples, np.median(population)) >= MIN_COVERAGE


def test_a_median_has_the_interval_of_the_sign_test():
    assert estimate_median(np.arange(1, 101)).ci95 == (40, 61)
    assert estimate_median(np.arange(6)).ci95 == (0, 5)
    assert estimate_median(np.arange(5)).ci95 is None
