import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sklearn_metrics

from advbench.antispoof import compute_det_curve, evaluate_scores
from advbench.antispoof.evaluation.audit import APCER_TARGETS, average_frames
from advbench.errors import InputError


def draw_scores():
    """Scores with ties and outside [0, 1], their classes, and their types."""
    types = np.repeat(["live", "print", "replay"], [150, 200, 100])
    means = np.repeat([0, 25, 15], [150, 200, 100])
    return np.random.default_rng(0).normal(means, 10).round(), types != "live", types


def get_values(metrics):
    return {name: metric.value for name, metric in metrics.items()}


def test_rates_match_scikit_learn():
    scores, is_spoof, types = draw_scores()
    values = get_values(evaluate_scores(scores, is_spoof, types=types, threshold=8))
    matrix = sklearn_metrics.confusion_matrix(is_spoof, scores > 8, normalize="true")
    assert values["bpcer"] == pytest.approx(matrix[0, 1])
    assert values["apcer"] == values["apcer/replay"] == np.mean(scores[types == "replay"] <= 8)
    assert values["auc"] == pytest.approx(sklearn_metrics.roc_auc_score(is_spoof, scores))
    for name, max_apcer in APCER_TARGETS.items():
        bpcers = []
        for spoof_type in ("print", "replay"):
            mask = np.isin(types, ("live", spoof_type))
            bpcer, apcer, _ = sklearn_metrics.det_curve(is_spoof[mask], scores[mask])
            bpcers.append(bpcer[apcer <= max_apcer].min())
        assert values[name] == pytest.approx(max(bpcers))


def test_det_curve_contains_scikit_learns_points():
    scores, is_spoof, _ = draw_scores()
    curve = compute_det_curve(scores, is_spoof)
    expected_points = np.column_stack(sklearn_metrics.det_curve(is_spoof, scores)[:2]).round(9)
    points = np.column_stack([curve.bpcer, curve.apcer]).round(9)
    assert set(map(tuple, expected_points)) <= set(map(tuple, points))
    np.testing.assert_allclose(curve.apcer, [np.mean(scores[is_spoof] <= t) for t in curve[0]])


def test_high_live_scores_mirror_high_spoof_scores():
    scores, is_spoof, types = draw_scores()
    mirrored = evaluate_scores(-scores, is_spoof, types=types, threshold=-8, high_score="live")
    assert mirrored == evaluate_scores(scores, is_spoof, types=types, threshold=8)
    thresholds = compute_det_curve(-scores, is_spoof, high_score="live").thresholds
    np.testing.assert_array_equal(thresholds, -compute_det_curve(scores, is_spoof).thresholds)


def test_interval_of_separated_scores_has_a_closed_form():
    metrics = evaluate_scores(np.arange(100), np.arange(100) >= 50)
    assert metrics["bpcer_at_apcer_10"].ci95 == pytest.approx((0, 1 - 0.025 ** (1 / 50)))
    # 50 spoofs bound the APCER by 7.1% at best.
    assert metrics["bpcer_at_apcer_5"].ci95 == (0, 1)


def test_interval_contains_the_binormal_value_and_widens_with_fewer_subjects():
    quantiles = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    scores = np.append(quantiles, quantiles + 2)
    is_spoof = np.arange(2000) >= 1000
    metric = evaluate_scores(scores, is_spoof)["bpcer_at_apcer_10"]
    expected = stats.norm.sf(2 + stats.norm.ppf(0.1))
    assert metric.value == pytest.approx(expected, abs=0.002)
    assert expected - 0.08 < metric.ci95[0] < expected < metric.ci95[1] < expected + 0.08
    subjects = np.arange(2000) // 20
    lower, upper = evaluate_scores(scores, is_spoof, subjects=subjects)["bpcer_at_apcer_10"].ci95
    assert lower < metric.ci95[0]
    assert upper > metric.ci95[1]


def test_non_responses_are_in_no_error_rate():
    scores = [0, 1, None, 1, np.nan]
    types = ["", "", "", "print", "mask"]
    values = get_values(evaluate_scores(scores, [0, 0, 0, 1, 1], types=types, threshold=0.5))
    assert (values["bpcer"], values["bpnrr"]) == (1 / 2, 1 / 3)
    assert (values["apcer"], values["apcer/mask"], values["apnrr"]) == (0, None, 1)


def test_undefined_rates_are_none():
    values = get_values(evaluate_scores([0, 1], [False, True]))
    assert [values[name] for name in ("acer", "apcer", "bpcer", "eer")] == [None, None, None, 0]
    values = get_values(evaluate_scores([0, 1], [False, False], threshold=0))
    assert [values[name] for name in ("acer", "apcer", "bpcer", "eer")] == [None, None, 0.5, None]


def test_frames_are_averaged_by_file():
    frame_scores = np.array([1, 5, 2, np.nan, 9])
    means = average_frames(np.array([*"cab"]), np.array([*"acaad"]), frame_scores)
    np.testing.assert_array_equal(means, [5, 1.5, np.nan])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("scores", [0, np.inf]),
        ("scores", [[0, 1]]),
        ("is_spoof", ["live", "spoof"]),
        ("is_spoof", [-1, 1]),
        ("types", ["live", "live"]),
        ("subjects", [1]),
        ("threshold", np.nan),
        ("high_score", "real"),
    ],
)
def test_invalid_argument_is_named(key, value):
    with pytest.raises(InputError, match=f"^{key}:"):
        evaluate_scores(**{"scores": [0, 1], "is_spoof": [0, 1], key: value})


def test_mean_of_equal_frames_is_exact():
    assert average_frames(np.array(["a"]), np.array(["a"] * 3), np.full(3, 0.1)) == [0.1]


def test_auc_of_separated_classes_is_exactly_one():
    scores = np.arange(320)
    assert evaluate_scores(scores, scores >= 160)["auc"].value == 1
