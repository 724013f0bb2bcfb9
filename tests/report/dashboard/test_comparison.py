"""The dashboard's comparison of two runs."""

import json
from pathlib import Path

import pytest
from scipy.stats import binomtest

from tests.report.dashboard.helpers import (
    select_runs,
    write_run,
)


def test_significance_is_stated_per_metric(open_dashboard):
    for name, correct_count in (("a", 30), ("b", 36), ("c", 34)):
        write_run(name, correct_count)
    index = json.loads((path := Path("runs/c/result.json")).read_text())
    index["outcomes"]["values"]["accuracy"] = "-" * 10 + "1" * 24 + "0" * 6
    path.write_text(json.dumps(index))
    page = open_dashboard()
    select_runs(page, "a", "b")
    accuracy, error_rate = page.locator("#paired li").all_inner_texts()
    assert accuracy.startswith("accuracy: significantly higher in run b than in run a")
    assert "McNemar's exact test: p = 0.0313" in accuracy
    assert error_rate.startswith("error_rate: no paired test")
    select_runs(page, "c")
    page.select_option("#metric", "error_rate")
    accuracy = page.locator("#paired li").all_inner_texts()[1]
    assert accuracy.startswith("accuracy: no significant difference")
    assert "higher on 2 and lower on 0 of 30 shared samples" in accuracy
    for positive_count, negative_count in ((3, 9), (1500, 1380), (0, 0)):
        expected = (
            binomtest(positive_count, positive_count + negative_count).pvalue
            if positive_count
            else 1
        )
        assert page.evaluate(
            f"computeSignTest({positive_count}, {negative_count})"
        ) == pytest.approx(expected)


def test_comparability_warnings_models_and_subject_test(open_dashboard):
    subjects = [n // 20 for n in range(40)]
    write_run("a", 40, subjects=subjects)
    write_run("b", 0, subjects=subjects)
    write_run("c", 9, data="other")
    write_run("d", 9, experiment="robustness")
    page = open_dashboard()
    assert "different data" in page.inner_text("#warnings")
    assert "robustness" in page.inner_text("#models")
    for name in "ab":
        page.get_by_label(f"Compare {name}").check()
    assert "Sign test over 2 subjects: p = 0.500" in page.inner_text("#paired")
    page.get_by_label("Compare c").check()
    assert "accuracy: no paired test, as the runs use different data" in page.inner_text("#paired")


@pytest.mark.parametrize(("checkpoint", "expects_warning"), [("a.pt", True), ("b.pt", False)])
def test_other_weights_are_a_warning_only_under_one_model_name(
    open_dashboard, checkpoint, expects_warning
):
    for name, run_checkpoint in (("a", "a.pt"), ("b", checkpoint)):
        write_run(name, 30)
        with Path("runs", name, "config.yaml").open("a") as file:
            file.write(f"model: {{checkpoint: {run_checkpoint}}}\n")
    index = json.loads((path := Path("runs/b/result.json")).read_text())
    index["models"][0]["sha256"] = "other"
    path.write_text(json.dumps(index))
    warnings = open_dashboard().text_content("#warnings")
    assert ("different weights" in warnings) == expects_warning
