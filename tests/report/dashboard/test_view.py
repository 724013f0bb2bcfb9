"""The dashboard's filter, sort order, URL and layout."""

from dataclasses import replace
from pathlib import Path

import pytest
from scipy.stats import binomtest

from advbench.report.dashboard import write_dashboard
from advbench.report.run_summary import find_runs
from tests.report.dashboard.helpers import (
    read_charts,
    read_column,
    select_runs,
    write_run,
    write_sweep,
)


def test_sorting_and_intervals(open_dashboard):
    for name, correct_count, eps in (("2", 30, 4), ("10", 21, 16), ("1", 36, 2)):
        write_run(name, correct_count, eps=eps)
    page = open_dashboard()
    assert page.locator("#runs th").all_inner_texts()[1:] == [
        "run",
        "accuracy",
        "95% interval",
        "n",
        "attack.eps",
    ]
    assert read_column(page, 1) == ["1", "2", "10"]
    page.click("#runs th >> text=accuracy")
    assert read_column(page, 2) == ["52.5%", "75.0%", "90.0%"]
    for _ in range(2):
        page.click("#runs th >> text=attack.eps")
    assert read_column(page, 5) == ["16/255", "4/255", "2/255"]
    (line,) = page.evaluate("document.querySelector('.plot').chartSpec.series")
    assert line["y"] == [0.9, 0.75, 0.525]
    assert line["high"][1] == pytest.approx(binomtest(30, 40).proportion_ci().high)
    assert page.is_hidden("#warnings")


def read_view(page):
    controls = [page.input_value(f"#{name}") for name in ("filter", "metric", "seeds")]
    checked = page.locator("#runs input:checked").evaluate_all(
        "(all) => all.map((e) => e.ariaLabel)"
    )
    return (
        controls,
        page.inner_text("#runs"),
        checked,
        read_charts(page),
        page.inner_text("#paired"),
    )


def test_back_forward_reload_and_link_restore_the_view(open_dashboard):
    write_sweep()
    page = open_dashboard()
    page.select_option("#seeds", "runs")
    page.locator("#filter").press_sequentially("attack.eps=2/255")
    page.click("#runs th >> text=accuracy")
    page.select_option("#metric", "error_rate")
    assert read_column(page, 1) == ["F2s1", "F2s0", "P2s1", "P2s0"]
    select_runs(page, "F2s0", "P2s1")
    expected, url = read_view(page), page.url
    assert [*expected[3].values()] == [[[50, 47.5, 70, 67.5]]]
    page.click("#runs >> text=F2s1")
    page.click("#detail a")
    page.wait_for_url("**/report.html")
    page.go_back()
    assert "Run F2s1" in page.inner_text("#detail")
    page.go_back()
    page.wait_for_selector("#detail", state="hidden")
    assert read_view(page) == expected
    page.go_forward()
    page.click("#detail >> text=Close")
    page.wait_for_url(url)
    page.reload()
    assert read_view(page) == expected
    page.goto("about:blank")
    page.goto(url)
    assert read_view(page) == expected
    page.goto(url.partition("#")[0] + "#metric=removed&compare=removed&detail=removed")
    page.wait_for_selector("#comparison", state="hidden")
    assert len(read_column(page, 1)) == 4


def test_filter_matches_whole_values_alternatives_and_names(open_dashboard):
    for name, attack, eps in (
        ("a", "FGSM", 2),
        ("b", "PGD", 12),
        ("c", "StrongTransfer", 4),
        ("d", "IFGSM", 4),
    ):
        write_run(name, 9, eps=eps, _target_=attack)
    page = open_dashboard()
    cases = {
        "2/255": "a", "0.00784": "a", "eps=2/255": "a", "eps = 2/255, 12/255": "ab",
        "attack=fgsm,pgd": "ab", "fgsm": "a", "attack=strong_transfer": "c", "strong": "c",
        "4/255 ifgsm": "d", "0.0079": "", "error_rate": "abcd",
    }  # fmt: skip
    for query, expected in cases.items():
        page.fill("#filter", query)
        assert "".join(read_column(page, 1)) == expected, query
    assert read_column(page, 2) == ["77.5%"] * 4
    page.fill("#filter", "eps=3/255")
    assert "2/255, 4/255, 12/255" in page.inner_text("#empty")


def test_sorting_and_selecting_keep_the_focus(open_dashboard):
    write_run("a", 9)
    write_run("b", 1)
    page = open_dashboard()
    page.focus("#runs th >> text=accuracy")
    for expected in (["b", "a"], ["a", "b"]):
        page.keyboard.press("Enter")
        assert read_column(page, 1) == expected
    page.get_by_label("Compare a").focus()
    page.keyboard.press("Space")
    assert page.evaluate("document.activeElement.checked")


def test_phone_has_an_overflow_cue_large_targets_and_scrollable_charts(open_dashboard):
    write_sweep()
    page = open_dashboard()
    assert page.is_hidden("#more-rows")
    page.set_viewport_size({"width": 375, "height": 400})
    page.select_option("#seeds", "runs")
    assert "more rows below" in page.inner_text("#more-rows")
    page.click("#more-rows")
    assert page.locator("#table-frame").evaluate("(e) => e.scrollHeight <= e.clientHeight")
    for button in page.locator("#runs button").all():
        box = button.bounding_box()
        assert min(box["width"], box["height"]) >= 44
    page.locator(".plot").first.evaluate("(plot) => plot.scrollIntoView()")
    initial_offset = page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for event, y in (("touchStart", 80), ("touchMove", 140), ("touchMove", 220)):
        session.send(
            "Input.dispatchTouchEvent", {"type": event, "touchPoints": [{"x": 180, "y": y}]}
        )
    page.wait_for_function("(offset) => scrollY < offset - 50", arg=initial_offset)


def test_a_thousand_runs_open_with_charts_in_two_cpu_seconds(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run("a", 9, seed=0)
    (run,) = find_runs(Path("runs"))
    runs = []
    for index in range(1000):
        seed = str(index // 20)
        settings = {"seed": seed, "attack.seed": seed, "attack.eps": f"{index % 20 + 1}/255"}
        runs.append(replace(run, name=str(index), settings=run.settings | settings))
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.goto(write_dashboard(tmp_path, runs, tmp_path).as_uri())
    page.wait_for_selector(".plot svg")
    metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
    assert 0 < metrics["TaskDuration"] < 2
    assert read_column(page, 3) == ["50"] * 20
    page.close()
