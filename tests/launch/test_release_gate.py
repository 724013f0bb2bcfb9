import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from advbench.report.run_comparison import compute_sign_test
from advbench.results import Metric, Result, SampleOutcomes
from advbench.results.statistics import estimate_proportion
from tests import helpers

EXPERIMENT_CONFIG = """\
# @package _global_
_target_: tests.launch.test_release_gate.report_outcomes
pattern: yyyyyyyynn
first_index: 0
subject_size: 0
caveat: null
better: higher
data_hash: same
"""


def report_outcomes(run, pattern, first_index, subject_size, caveat, better, data_hash):
    """A task whose sample `first_index + i` has the outcome `pattern[i] == "y"`."""
    values = [letter == "y" for letter in pattern]
    indices = range(first_index, first_index + len(values))
    subjects = [str(index // subject_size) for index in indices] if subject_size else ()
    rate = replace(estimate_proportion(values, better=better), caveats=(caveat,) if caveat else ())
    metrics = {
        "rate": rate,
        "unpaired_rate": rate,
        "count": Metric(sum(values), len(values), better=better),
        "empty": Metric(None, 0),
        "weighted_rate": rate,
    }
    terms = Counter()
    for index, subject in enumerate(subjects):
        terms[subject] += values[index] / len(values)
    sample_ids = [*map(str, indices)]
    outcomes = SampleOutcomes(sample_ids, {"rate": values}, subjects, {"weighted_rate": terms})
    provenance = {"data": {"source": "simulated", "sha256": data_hash}}
    return Result(metrics, "rate", outcomes=outcomes, provenance=provenance)


@pytest.fixture
def run_experiment(advbench):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/outcomes.yaml").write_text(EXPERIMENT_CONFIG)

    def run(*overrides, directory="run"):
        key = "hydra.sweep.dir" if "-m" in overrides else "hydra.run.dir"
        common = ("experiment=outcomes", "logger=none", f"{key}={directory}")
        return advbench(*common, *overrides, "--config-dir=conf")

    return run


def read_gate(directory="run"):
    return json.loads(Path(directory, "gate.json").read_text())


@pytest.mark.parametrize(
    ("overrides", "expected_code"),
    [
        ("fail_under=0.8", 0),
        ("fail_under=0.81", 3),
        ("fail_under=80%", 0),
        ("fail_under=5/6", 3),
        ("fail_over=0.8", 0),
        ("fail_over=0", 3),
        ("fail_over=5", 3),
        ("fail_under=0.5 fail_over=0.7", 3),
        ("fail_over=8 gate_metric=count", 0),
        ("fail_over=7 gate_metric=count", 3),
        ("fail_under=0 gate_metric=empty", 3),
        ("fail_under=0 caveat=model_labels", 3),
        ("fail_over=1 caveat=untested_samples", 3),
        ("fail_under=0.5 caveat=synthetic_training_data", 0),
    ],
)
def test_bounds_set_the_exit_code_and_the_run_finishes(run_experiment, overrides, expected_code):
    code, output, _ = run_experiment(*overrides.split())
    assert code == expected_code
    assert helpers.read_metrics("run")["rate"] == 0.8
    assert read_gate()["passed"] == (code == 0)
    assert ("Gate FAILED" in output) == (code == 3)
    verdict = "failed" if code else "passed"
    assert f"Release gate {verdict}" in Path("run/report.html").read_text()
    assert not Path("run/error.txt").exists()


@pytest.mark.parametrize(
    ("baseline_pattern", "pattern", "overrides", "expected_code", "expected_text"),
    [
        ("y" * 50, "y" * 50, "", 0, "p = 1"),
        ("y" * 50, "n" * 5 + "y" * 45, "", 0, "p = 0.0625"),
        ("y" * 50, "n" * 6 + "y" * 44, "", 3, "p = 0.0312"),
        ("y" * 50, "n" * 6 + "y" * 44, "better=lower", 0, "significantly better"),
        ("n" * 50, "y" * 6 + "n" * 44, "", 0, "higher on 6"),
        ("n" * 50, "y" * 6 + "n" * 44, "better=lower", 3, "significantly worse"),
        ("n" * 50, "y" * 6 + "n" * 44, "better=null", 3, "significantly different"),
        # The lower rate comes only from samples that the baseline does not have.
        ("y" * 50, "y" * 10 + "n" * 40, "first_index=40", 0, "of 10 shared samples"),
        ("y" * 50, "y" * 50, "first_index=50", 3, "share no samples"),
        ("y" * 50, "y" * 50, "data_hash=other", 3, "share no samples"),
        ("y" * 50, "n" * 10 + "y" * 40, "subject_size=5", 0, "lower on 2 of 10 shared subjects"),
        ("y" * 50, "nyyyy" * 6 + "y" * 20, "subject_size=5", 3, "sign test"),
        ("yyyy", "yyyy", "", 0, "too few"),
        ("yyyy", "nyyy", "", 3, "too few"),
        ("y" * 5 + "n" * 45, "n" * 50, "", 3, "5 could get worse"),
        ("y" * 50, "y" * 50, "seed=1", 0, "differ in seed (1, was 0)"),
        ("y" * 50, "n" * 6 + "y" * 44, "gate_metric=unpaired_rate", 3, "unpaired"),
        ("yn" * 25, "nn" * 6 + "yn" * 19, "gate_metric=unpaired_rate", 0, "unpaired"),
        ("yn" * 25, "nn" * 6 + "yn" * 19, "", 3, "McNemar"),
        ("y" * 50, "n" + "y" * 49, "gate_metric=count", 3, "no interval"),
        ("y" * 50, "y" * 50, "gate_metric=count", 0, "no interval"),
    ],
)
def test_baseline_fails_only_a_significant_regression(
    run_experiment, baseline_pattern, pattern, overrides, expected_code, expected_text
):
    run_experiment(f"pattern={baseline_pattern}", directory="release")
    code, output, _ = run_experiment(f"pattern={pattern}", "baseline=release", *overrides.split())
    assert code == expected_code
    assert expected_text in output


@pytest.mark.parametrize(
    ("pattern", "expected_code", "expected_text"),
    [
        ("yyyyn" * 10, 0, "p = 1"),
        ("nyyyn" * 6 + "yyyyn" * 4, 3, "p = 0.0312"),
        # Three subjects improve, so a sign test would find nothing.
        ("nnnnn" * 7 + "yyyyy" * 3, 3, "p = 0.0156"),
        ("yyyyy" * 10, 0, "significantly better"),
        ("yyyyn" * 9, 0, "unpaired"),
    ],
)
def test_weighted_metric_gets_a_permutation_test(
    run_experiment, pattern, expected_code, expected_text
):
    run_experiment(f"pattern={'yyyyn' * 10}", "subject_size=5", directory="release")
    overrides = ("subject_size=5", "baseline=release", "gate_metric=weighted_rate")
    code, output, _ = run_experiment(f"pattern={pattern}", *overrides)
    assert code == expected_code
    assert expected_text in output


def test_transfer_baseline_pairs_targets_with_different_names(advbench):
    arrays = helpers.save_images(Path("photos"), [f"{index}.png" for index in range(12)])
    labels = helpers.build_cnn()(helpers.to_float_images(arrays)).argmax(1).tolist()
    rows = "".join(f"{index}.png,{label}\n" for index, label in enumerate(labels))
    Path("photos/labels.csv").write_text(f"file,label\n{rows}")
    torch.save(helpers.build_cnn(seed=0).state_dict(), "first.pt")
    torch.save(helpers.build_cnn(seed=0).state_dict(), "second.pt")
    common = ("experiment=transfer", *helpers.FAST_ATTACK_OVERRIDES[1:], "attack.eps=0")
    targets = "targets=[{{module:tests.helpers.build_cnn,checkpoint:{}.pt}}]".format
    assert advbench(*common, targets("first"), "hydra.run.dir=release")[0] == 0
    code, output, _ = advbench(*common, targets("second"), "baseline=release")
    assert code == 0
    assert "first.pt 100.0%: not significantly worse" in output


def test_baseline_on_model_labels_never_passes(run_experiment):
    run_experiment("caveat=model_labels", directory="release")
    code, output, _ = run_experiment("baseline=release")
    assert code == 3
    assert "the baseline's rate (on the model's own labels)" in output


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_sign_test_equals_scipy(positive_count, negative_count):
    expected = binomtest(positive_count, positive_count + negative_count).pvalue
    assert compute_sign_test(positive_count, negative_count) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ("fail_under=high", "fail_under: high is not a number"),
        ("fail_under=nan", "fail_under: nan is not"),
        ("fail_under=0.9 fail_over=0.1", "no value could pass"),
        ("gate_metric=rate", "no effect without"),
        ("baseline=missing", "baseline: missing is not a directory"),
        ("baseline=conf", "one finished run"),
        ("+fail_undr=0.5", "did you mean fail_under"),
        ("-m fail_under=0.1,0.9", "give it one value"),
    ],
)
def test_invalid_gate_is_rejected_before_the_run(run_experiment, overrides, expected_text):
    code, _, errors = run_experiment(*overrides.split())
    assert code == 1
    assert expected_text in errors
    assert not Path("run").exists()


def test_unknown_metric_is_an_error_that_keeps_the_run(run_experiment):
    code, _, errors = run_experiment("fail_under=0", "gate_metric=rat")
    assert code == 1
    assert "did you mean rate?" in errors
    assert helpers.read_metrics("run")["rate"] == 0.8
    assert not read_gate()["passed"]


def test_sweep_applies_the_latest_gate_without_running_jobs_again(run_experiment):
    sweep = ("-m", "pattern=yyyn,ynnn")
    code, output, _ = run_experiment(*sweep, "fail_under=0.5")
    assert code == 3
    assert "Job 1 failed the gate: rate is 25.0%" in output
    assert [read_gate(f"run/{index}")["passed"] for index in range(2)] == [True, False]
    finish_time = Path("run/1/metrics.json").stat().st_mtime_ns

    assert run_experiment(*sweep, "fail_under=0", "gate_metric=rat")[0] == 1
    assert run_experiment(*sweep, "baseline=missing")[0] == 1
    assert run_experiment(*sweep, "fail_under=0.25")[0] == 0
    assert run_experiment(*sweep, "fail_under=1")[0] == 3
    assert run_experiment(*sweep)[0] == 0
    assert not [*Path("run").glob("*/gate.json")]
    assert "Release gate" not in Path("run/1/report.html").read_text()
    assert len([*Path("run").glob("*/metrics.json")]) == 2
    assert Path("run/1/metrics.json").stat().st_mtime_ns == finish_time


def test_attack_without_labels_never_passes(advbench, photos):
    code, output, _ = advbench(*helpers.FAST_ATTACK_OVERRIDES, "attack.eps=0", "fail_under=0")
    assert code == 3
    assert "never passes" in output


@pytest.mark.parametrize(
    ("override", "expected_text"), [("fail_under=0.5", "does not apply"), ("-m", "leave out -m")]
)
def test_dashboard_has_no_gate_and_no_sweep(advbench, override, expected_text):
    code, _, errors = advbench("experiment=dashboard", override)
    assert code == 1
    assert expected_text in errors
