"""The charts of a run's report, in Chromium, over file:// and under the page's security policy."""

import csv
import shutil
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from advbench.report.run_report import write_report
from advbench.results import Heatmap, Lines, Metric, Result
from advbench.runs import Run

INJECTION_STRING = '=1+1,"</script><img src=x onerror=alert(1)>\x07'
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
BUDGET_PLOT = Lines(
    "ε",
    "accuracy",
    np.array([0, 2, 4, 8]) / 255,
    {"pgd": [0.8, 0.6, 0.4, 0.2], INJECTION_STRING: [0.9, 0.9, 0.9, -0.1]},
    intervals={"pgd": ([0.7, 0.5, 0.3, 0.0], [1.0, 0.7, 0.5, 0.3])},
    x_denominator=255,
)
TRACE = np.where(np.arange(4000) == 2500, 30, np.sin(np.arange(4000)))
TRACE_PLOT = Lines("sample", "t", np.arange(4000), {"t": TRACE}, reference_lines=[4.5])


@pytest.fixture
def open_report(browser):
    pages, errors = [], []

    def open_page(plots=None, *, path=None, **page_options):
        if path is None:
            with Run("run") as run:
                run.finish(Result({"score": Metric(1.0, 1)}, "score", plots=plots))
            path = Path("run/report.html")
        page = browser.new_page(**page_options)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("request", lambda r: r.url.startswith(("file:", "blob:")) or errors.append(r))
        page.goto(path.absolute().as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def get_boxes(page, selector):
    script = "nodes => nodes.map((node) => node.getBoundingClientRect().toJSON())"
    return page.locator(selector).evaluate_all(script)


def get_tick_labels(page, axis):
    return page.locator(f".chart-{axis}-ticks text").all_text_contents()


def get_tick_position(page, axis, label):
    """The page coordinate of the center of a tick's label."""
    box = get_boxes(page, f".chart-{axis}-ticks text")[get_tick_labels(page, axis).index(label)]
    return box[axis] + box["width" if axis == "x" else "height"] / 2


def save_chart(page, file_format):
    with page.expect_download() as download:
        page.get_by_text(file_format, exact=True).click()
    path = Path(download.value.suggested_filename)
    download.value.save_as(path)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_a_band_spans_its_interval_over_fractional_budgets(open_report):
    page = open_report({"Budgets": BUDGET_PLOT})
    (band,) = get_boxes(page, ".chart-band")
    assert band["top"] == pytest.approx(get_tick_position(page, "y", "1.0"), abs=2)
    assert band["bottom"] == pytest.approx(get_tick_position(page, "y", "0.0"), abs=2)
    assert band["right"] == pytest.approx(get_tick_position(page, "x", "8/255"), abs=2)

    page.mouse.move(get_tick_position(page, "x", "2/255"), get_tick_position(page, "y", "0.6"))
    expected = "pgd\nε: 2/255\naccuracy: 0.6 (0.5 to 0.7)"
    assert page.locator(".chart-tooltip").inner_text() == expected

    page.get_by_role("button", name="pgd").press("Enter")
    assert page.locator(".chart-band").count() == 0
    page.keyboard.press("Enter")
    assert page.locator(".chart-band").count() == 1


def test_a_chart_is_saved_as_svg_png_and_csv(open_report):
    page = open_report({"../Accuracy over ε": BUDGET_PLOT}, **PHONE)
    svg_path = save_chart(page, "SVG")
    svg = ElementTree.parse(svg_path).getroot()
    assert svg_path.name == "Accuracy_over_ε.svg"
    assert (svg.tag, svg.get("width")) == ("{http://www.w3.org/2000/svg}svg", "640")
    assert {"pgd", "accuracy", "2/255"} <= set(svg.itertext())

    with Image.open(save_chart(page, "PNG")) as image:
        assert image.width == 1920
        assert {(0, 114, 178), (213, 94, 0)} <= {
            c for _, c in image.convert("RGB").getcolors(10**6)
        }

    rows = read_csv(save_chart(page, "CSV"))
    assert rows[0] == ["series", "ε", "accuracy", "low", "high"]
    assert rows[2] == ["pgd", str(2 / 255), "0.6", "0.5", "0.7"]
    assert rows[-1] == [f"'{INJECTION_STRING}", str(8 / 255), "-0.1", "", ""]


def test_a_heat_map_has_each_value_in_its_row_and_column(open_report):
    heatmap = Heatmap("target", "source", ["a", "b", "-c"], ["d", "e"], [[0, 1, 2], [3, 4, 99.96]])
    page = open_report({"Success": heatmap})
    page.mouse.move(get_tick_position(page, "x", "b"), get_boxes(page, "text:text-is('e')")[0]["y"])
    assert page.locator(".chart-tooltip").inner_text() == "source: e\ntarget: b\n4"
    assert page.locator("text:text-is('99.96')").count() == 1
    expected = [["source / target", "a", "b", "'-c"], ["d", *"012"], ["e", "3", "4", "99.96"]]
    assert read_csv(save_chart(page, "CSV")) == expected


def test_a_mouse_zooms_into_a_trace(open_report):
    page = open_report({"Trace": TRACE_PLOT})
    original_labels = get_tick_labels(page, "x")
    y = get_tick_position(page, "y", "10")
    start, end = (get_tick_position(page, "x", label) for label in ("2000", "3000"))
    page.mouse.move(start, y)
    page.mouse.down()
    page.mouse.move(end, y)
    page.mouse.up()
    assert all(2000 <= int(label) <= 3000 for label in get_tick_labels(page, "x"))
    page.mouse.move(get_tick_position(page, "x", "2400"), get_tick_position(page, "y", "30"))
    assert page.locator(".chart-tooltip").inner_text() == "t\nsample: 2500\nt: 30"
    page.get_by_text("Reset zoom").click()
    assert get_tick_labels(page, "x") == original_labels


def test_touch_scrolls_the_page_and_never_zooms(open_report):
    page = open_report({"Trace": TRACE_PLOT}, **PHONE)
    original_labels = get_tick_labels(page, "x")
    session = page.context.new_cdp_session(page)
    y = get_tick_position(page, "y", "0")
    for x_step, y_step in ((20, 0), (0, -20)):
        for index in range(8):
            point = {"x": 120 + index * x_step, "y": y + index * y_step}
            event = {"type": "touchMove" if index else "touchStart", "touchPoints": [point]}
            session.send("Input.dispatchTouchEvent", event)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert page.evaluate("scrollY") > 50
    assert get_tick_labels(page, "x") == original_labels


def test_a_chart_is_redrawn_at_a_new_width(open_report):
    page = open_report({"Budgets": BUDGET_PLOT})
    assert get_boxes(page, ".chart-viewport > svg")[0]["width"] > 700
    page.set_viewport_size({"width": 375, "height": 700})
    page.locator(".chart-viewport > svg[width='343']").wait_for(timeout=5000)


def build_spec(x, y, *, names=("a",), categories=(), line=True, **options):
    series = [{"name": name, "x": x, "y": y, "line": line} for name in names]
    ticks = [{"value": index, "label": label} for index, label in enumerate(categories)]
    return {"xLabel": "x", "yLabel": "y", "series": series, "xTicks": ticks} | options


LONG_NAMES = [f"timm/vit_base_patch16_224.augreg_in21k_ft_in1k_{index}" for index in range(12)]
# By name: the spec, and the expected number of markers.
EDGE_CASES = {
    "empty": (build_spec([], []), 0),
    "single point": (build_spec([0], [0]), 1),
    "nulls": (build_spec([0, 1, 2, 3], [1, None, float("nan"), 2]), 2),
    "constant": (build_spec([1, 2], [-7, -7]), 2),
    "tiny": (build_spec([1e-30, 2e-30], [1e-300, 3e-300]), 2),
    "huge": (build_spec([1e15, 1e15 + 1000], [-1e300, 1e300]), 2),
    "nearly equal": (build_spec([0.3, 0.1 + 0.2], [0.3, 0.1 + 0.2]), 2),
    "constant trace": (build_spec([*range(4000)], [5] * 4000), 1),
    "log": (build_spec([0, *(2**i for i in range(20))], [1] * 21, logX=True), 20),
    "scatter": (build_spec([*range(1000)], [*range(1000)], line=False, yPercent=True), 1000),
    "long legend": (build_spec([1], [1], names=LONG_NAMES, yLabel="long title " * 20), 12),
    "categories": (build_spec([*range(12)], [1] * 12, categories=LONG_NAMES), 12),
    "two categories": (build_spec([0, 1], [1, 1], categories=LONG_NAMES[:2]), 2),
}


def test_text_neither_overlaps_nor_is_clipped_on_a_phone(open_report, subtests):
    page = open_report({"Budgets": BUDGET_PLOT}, **PHONE)
    for name, (spec, marker_count) in EDGE_CASES.items():
        with subtests.test(name):
            page.evaluate("spec => renderChart(document.querySelector('.plot'), spec)", spec)
            markup = page.locator(".chart-viewport").inner_html()
            assert not any(text in markup for text in ("NaN", "Infinity", "undefined"))
            script = "nodes => nodes.map((node) => node.getAttribute('d')).join('')"
            assert page.locator(".chart-markers").evaluate_all(script).count("M") == marker_count
            y_labels = get_tick_labels(page, "y")
            assert len(set(y_labels)) == len(y_labels) > 1
            assert bool(get_tick_labels(page, "x")) == bool(marker_count)

            (frame,) = get_boxes(page, ".chart-viewport")
            boxes = get_boxes(page, ".chart text")
            assert frame["right"] <= 375
            for start, end in (("left", "right"), ("top", "bottom")):
                assert all(frame[start] <= box[start] <= box[end] <= frame[end] for box in boxes)
            for a, b in combinations(boxes, 2):
                overlap_width = min(a["right"], b["right"]) - max(a["left"], b["left"])
                overlap_height = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
                assert min(overlap_width, overlap_height) < 1


def test_the_plots_of_format_1_are_rendered(open_report):
    directory = shutil.copytree(Path(__file__).parents[1] / "stored/run-format-1", Path("run"))
    page = open_report(path=write_report(directory))
    assert page.locator(".chart-viewport > svg").count() == page.locator(".plot").count() >= 3
    assert page.locator(".chart-cell").count() > 0
    assert page.get_by_role("button", name="training_loss").count() == 1
