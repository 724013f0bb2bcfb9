import base64
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from advbench.report.plotly_figures import build_plotly_figure
from advbench.report.run_report import write_report
from advbench.report.table_display import format_columns
from advbench.results import CaptionedImage, EvaluatedModel, Lines, Metric, Result
from advbench.results.formatting import format_metric
from advbench.results.metric_plots import plot_metric_curves
from advbench.results.statistics import estimate_proportion
from advbench.results.writer import serialize_plot
from advbench.runs import Run
from tests import helpers

INJECTION_STRING = "</script><blink onload=x>{{ 7 * 7 }}"


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


def test_the_page_is_self_contained_and_keeps_text_as_text():
    pixels = helpers.make_random_images(1)[0]
    result = Result(
        {INJECTION_STRING: estimate_proportion([True, False, False, False])},
        INJECTION_STRING,
        tables={"samples": {INJECTION_STRING: [INJECTION_STRING]}},
        figures={
            "examples": {
                INJECTION_STRING: [CaptionedImage(pixels, INJECTION_STRING, INJECTION_STRING)]
            }
        },
        notes=[INJECTION_STRING],
    )
    with Run("run", config={"path": INJECTION_STRING}) as run:
        for step in range(3):
            run.log({INJECTION_STRING: step / 2}, step=step)
        run.finish(result)
    written = (run.output_directory / "report.html").read_bytes()
    page = ParsedPage(write_report(run.output_directory))

    assert (run.output_directory / "report.html").read_bytes() == written
    assert "blink" not in dict(page.tags)
    assert {INJECTION_STRING, "25.0%", "0.6% to 80.6%"} <= set(page.text)
    assert any("[0.0, 0.5, 1.0]" in text for text in page.text)
    links = [value for _, a in page.tags for key, value in a.items() if key in ("src", "href")]
    assert all(link.startswith("data:") for link in links)
    embedded = base64.b64decode(dict(page.tags)["img"]["src"].partition(",")[2])
    assert np.array_equal(Image.open(io.BytesIO(embedded)), pixels)


def test_a_rare_event_is_not_rounded_to_zero():
    texts = [format_metric({"value": v, "unit": "fraction"})[0] for v in (0, 0.0003, 0.9997, 1)]
    assert texts == ["0.0%", "0.03%", "99.97%", "100.0%"]


def write_run(config=None, **fields):
    with Run("run", config=config) as run:
        run.finish(Result({"accuracy": estimate_proportion([True, False])}, "accuracy", **fields))
    return Path("run/report.html")


@pytest.mark.parametrize(
    ("models", "provenance", "expected"),
    [
        ([], {}, "study"),
        ([EvaluatedModel("ab", "net")], {"model": {"name": "net"}}, "study: net"),
        ([EvaluatedModel("ab", "target")], {"model": {"name": "net"}}, "study: net, target"),
        ([], {"sources": {"a": {"name": "a"}, "b": {"name": "b"}}}, "study: a, b"),
        ([EvaluatedModel("ab")], {"generator": {"sha256": "ab", "source": "ddpm"}}, "study: ddpm"),
        ([EvaluatedModel("0123456789")], {}, "study: model 01234567"),
        ([EvaluatedModel(name, name) for name in "abcdef"], {}, "study: a, b, c, d and 2 more"),
        ([EvaluatedModel("ab", INJECTION_STRING)], {}, f"study: {INJECTION_STRING}"),
    ],
)
def test_the_title_names_the_experiment_and_its_models(models, provenance, expected):
    page = ParsedPage(write_run({"experiment": "study"}, models=models, provenance=provenance))
    assert f"{expected} · advbench" in page.text
    assert page.text.index(expected) < page.text.index("accuracy: 50.0%")


@pytest.mark.parametrize(("passed", "outcome"), [(True, "passed"), (False, "failed")])
def test_the_gate_is_displayed_above_the_metrics(passed, outcome):
    assert "Release gate" not in write_run().read_text(encoding="utf-8")
    checks = [{"passed": passed, "message": INJECTION_STRING}]
    gate = {"passed": passed, "metric": "accuracy", "checks": checks}
    Path("run/gate.json").write_text(json.dumps(gate))
    text = [part.strip() for part in ParsedPage(write_report(Path("run"))).text]
    assert text.index(f"Release gate {outcome}: accuracy") < text.index("Metrics")
    assert text[text.index(INJECTION_STRING) - 1] == f"{outcome.capitalize()}:"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([str(2 / 3), "1.0", "0", ""], ["0.6667", "1.0000", "0.0000", ""]),
        (["0.999996", "3.21987e-09", "inf"], ["0.999996", "3.220e-09", "inf"]),
        (["0.25", "12345678901234567890"], ["0.25", "12345678901234567890"]),
        (["0.123456", "cat"], ["0.123456", "cat"]),
        (["0704.00010", "1412.65720"], ["0704.00010", "1412.65720"]),
    ],
)
def test_only_columns_of_long_floats_are_rounded(cells, expected):
    assert [cell for (cell,) in format_columns([[cell] for cell in cells])] == expected


def test_a_rounded_cell_keeps_its_exact_value():
    page = ParsedPage(write_run(tables={"classes": {"accuracy": [2 / 3]}}))
    assert "0.6667" in page.text
    assert ("td", {"title": str(2 / 3)}) in page.tags
    assert str(2 / 3) in Path("run/classes.csv").read_text()


def test_a_curve_is_split_where_its_axis_restarts():
    with Run("run") as run:
        for epoch, loss in ((1, 9), (2, 8), (1, 7), (2, 6)):
            run.log({"loss": loss}, epoch=epoch)
        run.finish(Result({"loss": Metric(6, 1)}, "loss"))
    script = next(text for text in ParsedPage(Path("run/report.html")).text if "loss (2)" in text)
    spec = json.loads(script[script.index("{") : script.rindex("}") + 1])
    assert {series["name"]: series["y"] for series in spec["series"]} == {
        "loss": [9, 8],
        "loss (2)": [7, 6],
    }


def test_metric_curves_have_bands_where_every_point_has_an_interval():
    first = Metric(0.8, 5, (0.6, 0.9))
    metrics = {
        "complete": [first, Metric(0.3, 5, (0.1, 0.4))],
        "without interval": [first, Metric(0.2, 5)],
        "without value": [first, Metric(None, 0)],
    }
    assert serialize_plot(plot_metric_curves("x", "y", [1, 2], metrics))["curves"] == {
        "complete": {"x": [1, 2], "y": [0.8, 0.3], "low": [0.6, 0.1], "high": [0.9, 0.4]},
        "without interval": {"x": [1, 2], "y": [0.8, 0.2]},
    }


def test_a_plotly_figure_has_bands_and_fractional_ticks():
    from plotly.graph_objects import Figure

    intervals = {"a": ([0.6, 0.1], [0.9, 0.4])}
    plot = Lines("ε", "y", [0, 2 / 255], {"a": [0.8, 0.3]}, intervals=intervals, x_denominator=255)
    figure = Figure(build_plotly_figure(serialize_plot(plot)))  # This validates every property.
    band, curve = figure.data
    assert (band.x, band.y) == ((0, 2 / 255, 2 / 255, 0), (0.9, 0.4, 0.1, 0.6))
    assert (curve.y, curve.line.color) == ((0.8, 0.3), band.fillcolor)
    assert figure.layout.xaxis.ticktext == ("0", "2/255")


def test_a_sweep_takes_a_fraction_of_a_megabyte_per_run(advbench, photos):
    sweep = ("-m", "attack.eps=1/255,9/255", "hydra.sweep.dir=sweep", "data.batch_size=2")
    assert advbench(*helpers.FAST_ATTACK_OVERRIDES, "logger=wandb", *sweep)[0] == 0
    assert "renderChart(" in Path("sweep/0/report.html").read_text(encoding="utf-8")
    assert sum(path.stat().st_size for path in Path("sweep").rglob("*") if path.is_file()) < 600_000
    figures = [*Path("sweep/0/figures").iterdir()]
    copies = [*Path("sweep/0/wandb").glob("offline-run-*/files/media/images/*")]
    assert copies
    assert all(any(map(copy.samefile, figures)) for copy in copies)
