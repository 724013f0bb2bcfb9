"""The dashboard's aggregation over seeds, its charts and its exports."""

import csv
import json
import statistics
from pathlib import Path

import pytest

from tests.report.dashboard.helpers import (
    download_text,
    read_charts,
    read_column,
    write_run,
    write_sweep,
)


def test_a_chart_holds_the_runs_that_differ_in_its_setting_alone(open_dashboard):
    for eps in (2, 4):
        write_run(f"swept{eps}", 40 - eps, eps=eps, norm="linf")
    write_run("outlier", 8, eps=3, steps=50, norm="linf")
    write_run("l2", 4, eps=255, norm="l2")
    page = open_dashboard()
    assert next(iter(read_charts(page).items())) == (
        "attack (linf): accuracy by attack.eps",
        [[95, 90]],
    )
    page.fill("#filter", "experiment=attack norm=l2")
    assert read_column(page, 1) == ["l2"]


def test_a_random_search_gets_a_chart_for_each_setting(open_dashboard):
    for eps, steps in ((1, 7), (2, 3), (3, 5)):
        write_run(str(eps), 4 * eps, eps=eps, steps=steps)
    assert [*read_charts(open_dashboard()).values()] == [[[10, 20, 30]], [[20, 30, 10]]]


def test_table_chart_and_exports_aggregate_over_seeds(open_dashboard):
    write_sweep(seed_count=5)
    page = open_dashboard()
    values = [(20 + seed**2) / 40 for seed in range(5)]
    mean, deviation = statistics.mean(values), statistics.stdev(values)
    assert read_column(page, 2)[0] == f"{mean:.1%} ± {deviation:.1%}"
    assert read_column(page, 3) == ["5"] * 4
    assert read_charts(page)["attack: accuracy by attack.eps"] == [[65, 40], [45, 20]]
    plot = page.locator(".plot", has_text="attack=PGD")
    assert plot.evaluate("(e) => e.chartSpec.series[0].high[0]") == pytest.approx(mean + deviation)

    page.fill("#filter", "attack=fgsm 2/255 steps=3")
    (row,) = csv.DictReader(download_text(page, "#csv").splitlines())
    keys = ("attack", "attack.eps", "attack.steps", "accuracy_seeds")
    assert [row[key] for key in keys] == ["FGSM", "2/255", "3", "5"]
    assert float(row["accuracy_std"]) == pytest.approx(deviation)
    latex = download_text(page, "#latex")
    assert r"65.0\% $\pm$ 16.5\%" in latex
    assert "2/255" in latex
    assert "5 runs" not in latex
    page.click("#runs >> text=5 runs")
    assert read_column(page, 2)[1:] == [f"{value:.1%}" for value in values]


def test_a_mean_names_duplicate_failed_and_null_runs(open_dashboard):
    for name, correct_count, seed in (
        ("a", 10, 0),
        ("b", 10, 0),
        ("c", 30, 1),
        ("d", 0, 2),
        ("e", 0, 3),
    ):
        write_run(name, correct_count, seed=seed)
    write_run("other_data", 0, seed=4, data="other")
    write_run("other_steps", 0, seed=5, steps=9)
    metrics = json.loads((path := Path("runs/d/metrics.json")).read_text())
    metrics["accuracy"] |= {"value": None, "ci95": None, "caveats": ["model_labels"]}
    path.write_text(json.dumps(metrics))
    Path("runs/e/metrics.json").unlink()
    Path("runs/e/error.txt").write_text("out of memory")
    page = open_dashboard()
    assert read_column(page, 2) == ["50.0% ± 35.4%", "0.0%", "0.0%"]
    assert read_column(page, 3) == ["2", "1", "1"]
    for text in ("1 failed", "1 without a value", "1 duplicate", "own labels"):
        assert text in read_column(page, 6)[0]


def test_a_constant_seed_setting_does_not_split_a_mean(open_dashboard):
    for seed in range(3):
        write_run(str(seed), 10 * seed, seed=seed, noise={"seed": 0})
    assert read_column(open_dashboard(), 2) == ["25.0% ± 25.0%"]
