import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri
from scipy.stats import mannwhitneyu, norm

from advbench.antispoof.evaluation.metrics import (
    measure_error_rates,
    measure_worst_type,
    select_threshold,
)
from advbench.antispoof.evaluation.records import FileScores

CATEGORIES = np.array(["live", "print", "replay"])
TRIAL_COUNT = 100


def make_file_scores(scores, categories, subjects):
    indices = np.arange(len(scores))
    return FileScores(
        file=indices.astype(str),
        category=np.asarray(categories),
        subject=np.asarray(subjects),
        split=np.full(len(scores), ""),
        score=np.asarray(scores),
        first_frame=indices,
    )


def simulate_scores(rng, subject_count, subject_variance, separation, design):
    """Unit-variance normal scores, whose mean is 0 for live files and `separation` for spoofs."""
    file_counts = np.full((subject_count, 3), 12)
    effects = rng.normal(size=(subject_count, 3))
    if design == "unequal":
        file_counts = np.ceil(rng.lognormal(2, 1, file_counts.shape)).astype(int)
    elif design == "shared difficulty":
        effects = effects[:, :1] * [1, -1, -1]
    groups = np.repeat(np.arange(effects.size), file_counts.ravel())
    subjects, category_indices = np.divmod(groups, 3)
    if design == "disjoint":
        subjects = groups
    scores = np.sqrt(subject_variance) * effects.ravel()[groups]
    scores += np.sqrt(1 - subject_variance) * rng.normal(size=len(groups))
    scores[category_indices > 0] += separation
    return make_file_scores(scores, CATEGORIES[category_indices], subjects)


@pytest.mark.parametrize("subject_count", [2, 5, 20, 50])
@pytest.mark.parametrize(
    ("subject_variance", "true_rate", "design"),
    [
        (0, 0.3, "disjoint"),
        (0.5, 0.01, "equal"),
        (0.5, 0.1, "unequal"),
        (0.8, 0.1, "shared difficulty"),
    ],
)
@pytest.mark.slow
def test_every_interval_covers_the_true_value(subject_count, subject_variance, true_rate, design):
    rng = np.random.default_rng(subject_count)
    separation = -2 * ndtri(true_rate)
    names = ("acer", "apcer", "bpcer", "eer", "apcer/print")
    true_values = dict.fromkeys(names, true_rate) | {"auc": ndtr(separation / np.sqrt(2))}
    covered_counts = dict.fromkeys(true_values, 0)
    for _ in range(TRIAL_COUNT):
        scores = simulate_scores(rng, subject_count, subject_variance, separation, design)
        metrics = measure_error_rates(scores, separation / 2)
        for name, true_value in true_values.items():
            lower, upper = metrics[name].ci95
            covered_counts[name] += lower <= true_value <= upper
    assert min(covered_counts.values()) >= 0.93 * TRIAL_COUNT, covered_counts


def test_interval_covers_a_rare_error_with_two_subjects_and_few_files():
    rng = np.random.default_rng(0)
    categories = np.tile(CATEGORIES.repeat(12), 2)
    subjects = np.arange(2).repeat(36)
    files = make_file_scores(np.zeros(len(subjects)), categories, subjects)
    intervals = [
        measure_worst_type(rng.random(72) < 0.01, files, with_live=True).ci95 for _ in range(1000)
    ]
    assert np.mean([lower <= 0.01 <= upper for lower, upper in intervals]) >= 0.95


def test_worst_of_many_equal_types_is_covered():
    rng = np.random.default_rng(0)
    categories = np.repeat([*"abcdefghijklmn"], 100)
    subjects = np.tile(np.arange(100), 14)
    files = make_file_scores(np.zeros(len(subjects)), categories, subjects)
    intervals = [measure_worst_type(rng.random(1400) < 0.3, files).ci95 for _ in range(TRIAL_COUNT)]
    assert np.mean([lower <= 0.3 <= upper for lower, upper in intervals]) >= 0.93


def test_intervals_are_narrow_with_many_subjects():
    scores = simulate_scores(np.random.default_rng(0), 200, 0.5, 2.56, "equal")
    for name, metric in measure_error_rates(scores, 1.28).items():
        assert metric.ci95[1] - metric.ci95[0] < 0.07, name
        assert metric.subject_count == 200


@given(st.integers(1, 4), st.integers(3, 40), st.integers(1, 4), st.integers(0, 2**31))
def test_interval_contains_the_value_with_ties_and_few_subjects(
    subject_count, file_count, score_count, seed
):
    rng = np.random.default_rng(seed)
    categories = np.append(CATEGORIES, rng.choice(CATEGORIES, file_count - 3))
    values = rng.integers(score_count, size=file_count).astype(float)
    subjects = rng.integers(subject_count, size=file_count)
    metrics = measure_error_rates(make_file_scores(values, categories, subjects), 0.5)
    for name, metric in metrics.items():
        lower, upper = metric.ci95
        assert 0 <= lower <= metric.value + 1e-12, name
        assert metric.value - 1e-12 <= upper <= 1, name


@pytest.mark.parametrize("subject_count", [2, 5, 20])
def test_bpcer_setting_bounds_the_development_rate_and_the_interval_covers_the_true_one(
    subject_count,
):
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(TRIAL_COUNT):
        development, test = (
            simulate_scores(rng, subject_count, 0.5, 3, "unequal") for _ in range(2)
        )
        threshold = select_threshold(development, 0.03)
        assert np.mean(development.score[~development.is_spoof] > threshold) <= 0.03
        lower, upper = measure_error_rates(test, threshold)["bpcer"].ci95
        covered_count += lower <= ndtr(-threshold) <= upper
    assert covered_count >= 0.93 * TRIAL_COUNT


def test_rates_match_closed_forms():
    rng = np.random.default_rng(0)
    categories = np.repeat(["live", "a", "b"], [4000, 3000, 1000])
    scores = (rng.normal(size=8000) + 2 * (categories != "live")).round(2)
    metrics = measure_error_rates(make_file_scores(scores, categories, np.arange(8000) % 40), 1.5)
    u_statistic = mannwhitneyu(scores[4000:], scores[:4000]).statistic
    assert metrics["auc"].value == pytest.approx(u_statistic / 4000**2)
    assert metrics["eer"].value == pytest.approx(norm.cdf(-1), abs=0.01)
    assert metrics["bpcer"].ci95[0] < norm.cdf(-1.5) < metrics["bpcer"].ci95[1]


def test_apcer_is_that_of_the_worst_type_and_intervals_count_subjects():
    categories = np.tile(["live", "a", "a", "b"], 100)
    subjects = np.arange(400) // 100
    is_accepted = (categories == "live") | ((categories == "b") & (subjects == 0))
    files = make_file_scores(np.where(is_accepted, 0.0, 1.0), categories, subjects)
    metrics = measure_error_rates(files, 0.5)
    assert [metrics[name].value for name in ("apcer", "bpcer", "acer")] == [0.25, 0, 0.125]
    assert metrics["apcer"].ci95[1] >= 0.5
    assert metrics["bpcer"].ci95[1] > 0.5


@pytest.mark.parametrize(("bpcer", "expected"), [(None, 0.5), (0, 0.3), (0.5, 0.2)])
def test_threshold_meets_the_target_bpcer(bpcer, expected):
    files = make_file_scores([0.1, 0.2, 0.3, 0.7, 0.9], ["live"] * 3 + ["a"] * 2, [*"abcde"])
    assert select_threshold(files, bpcer) == expected


def test_type_with_few_subjects_widens_the_worst_type_interval():
    categories = ["live", "print"] * 20 + ["mask"] * 2
    subjects = [*np.arange(40) // 2, 0, 1]
    scores = [float(category != "live") for category in categories]
    metrics = measure_error_rates(make_file_scores(scores, categories, subjects), 0.5)
    assert metrics["apcer"].ci95 == metrics["apcer/mask"].ci95 == pytest.approx((0, 0.84), abs=0.01)
