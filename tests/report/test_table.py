"""The experiment `table`, on run directories with known values, and on a real sweep."""

import json
import shlex
import shutil
import subprocess
import sys
from html import unescape
from itertools import count, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

from advbench.errors import ConfigError, InputError
from advbench.report.table import figure
from advbench.report.table.task import build_table
from tests.test_docs import read_commands

STORED = Path(__file__).parents[1] / "stored"
FILES = ("table.csv", "table.md", "table.tex", "figure.pdf", "figure.svg")
SPECIAL_NAMES = (
    *("[a]_b%c&d", "*star", "(paren)", "ε±~^\\{}#", "한국어 模型", "$\\frac$", "_hidden"),
    *("=1+1", "a|b<i>c</i>", 'Müller--"x"ą😀'),
)


def write_run(value, *, seed=0, attack="PGD", eps=2, clean=0.9, weights="a", **options):
    """Write a finished run. `options` may have `config`, `attack_config`, `metrics` and so on."""
    directory = next(p for index in count() if not (p := Path("runs", str(index))).exists())
    directory.mkdir(parents=True)
    attack_config = {"_target_": f"x.{attack}", "eps": eps / 255, "seed": seed}
    if attack == "PGD":
        attack_config |= {"steps": 20, "norm": "linf"}
    config = {
        "experiment": "attack",
        "seed": seed,
        "tag": None,
        "attack": attack_config | options.get("attack_config", {}),
        "data": {"path": "photos"},
        "model": {"_target_": "x.load_classifier", "name": "cnn"},
    }
    values = options.get("metrics", {"robust_accuracy": value, "clean_accuracy": clean})
    fields = {"n": 10, "unit": options.get("unit", "fraction"), "caveats": options.get("caveats")}
    contents = {
        "metrics.json": {name: {"value": v, **fields} for name, v in values.items()},
        "provenance.json": {
            "format_version": 4,
            "attack": {"norm": config["attack"].get("norm", "linf")},
            "data": {"sha256": options.get("data_hash", "d")},
        },
        "result.json": {
            "headline": next(iter(values)),
            "notes": [],
            "figures": {},
            "outcomes": None,
            "models": [{"sha256": weights, "name": "cnn", "metric": None}],
            "auxiliary_hashes": {},
        },
    }
    for name, content in contents.items():
        (directory / name).write_text(json.dumps(content))
    (directory / "config.yaml").write_text(yaml.safe_dump(config | options.get("config", {})))
    return directory


def tabulate_runs(path="runs", **arguments):
    build_table(output_directory=Path("out"), data={"path": path}, **arguments)
    return pd.read_csv("out/table.csv", index_col=0)


def read_notes():
    return Path("out/table.md").read_text().partition("\n\n")[2]


@pytest.fixture
def no_figure(monkeypatch):
    monkeypatch.setattr(figure, "render_figures", lambda *_: {})


@pytest.fixture
def rendered_figures(monkeypatch):
    figures = []
    draw_figure = figure.draw_figure

    def record_figure(*arguments):
        figures.append(draw_figure(*arguments))
        return figures[-1]

    monkeypatch.setattr(figure, "draw_figure", record_figure)
    return figures


def test_statistics_equal_numpy_in_the_table_and_the_figure(rendered_figures):
    values = np.random.default_rng(0).random((2, 3, 3))
    attacks = ("FGSM", "PGD")
    budgets = (2, 16, 64)
    for row, column, seed in np.ndindex(values.shape):
        value = float(values[row, column, seed])
        write_run(value, attack=attacks[row], eps=budgets[column], seed=seed, clean=seed / 4)
    table = tabulate_runs()
    titles = ["2/255", "16/255", "64/255"]
    assert [*table.index] == [*attacks]
    assert [*table.filter(like="mean")] == [f"{title} mean" for title in ["clean", *titles]]
    assert (table[[f"{title} mean" for title in titles]] == values.mean(2)).all(axis=None)
    assert (table[[f"{title} std" for title in titles]] == values.std(2, ddof=1)).all(axis=None)
    assert [*table.loc["PGD", "clean mean":"clean n"]] == [0.25, 0.25, 3]
    assert "also differ" not in Path("out/table.md").read_text()
    (axes,) = rendered_figures[0].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == titles
    assert axes.lines[1].get_ydata() == pytest.approx(100 * values.mean(2)[1])
    pdf = Path("out/figure.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"/Subtype /Image" not in pdf

    tabulate_runs(rows="attack.eps", columns="attack")
    heights = [bar.get_height() for bar in rendered_figures[1].axes[0].containers[-2]]
    assert heights == pytest.approx(100 * values.mean(2)[1])


@pytest.mark.usefixtures("no_figure")
class TestAggregation:
    @pytest.mark.parametrize(
        ("options", "key"),
        [
            ({"attack_config": {"steps": 5}}, "attack.steps"),
            ({"weights": "b"}, "weights_hash"),
            ({"data_hash": "e"}, "data_hash"),
            ({"config": {"experiment": "robustness"}}, "experiment"),
        ],
    )
    def test_runs_of_a_cell_must_agree(self, options, key):
        write_run(0.25)
        write_run(0.75, seed=1, **options)
        axes = {"rows": "attack", "columns": "attack.eps"}
        with pytest.raises(InputError, match=f"differ in {key}") as error:
            tabulate_runs(**axes)
        assert not Path("out").exists()
        condition = str(error.value).partition("where=[")[2].partition("]")[0]
        assert tabulate_runs(**axes, where=condition).loc["PGD", "2/255 n"] == 1
        assert tabulate_runs(**axes, average_over=key).loc["PGD", "2/255 mean"] == 0.5

    def test_trained_weights_may_depend_on_the_seed(self):
        for seed in (0, 1):
            write_run(seed, seed=seed, weights=str(seed), config={"trainer": {"max_epochs": 1}})
        assert tabulate_runs().loc["PGD", "robust_accuracy mean"] == 0.5

    def test_checkpoints_of_one_tag_are_averaged_on_request(self):
        for index, eps in product((0, 1), (2, 4)):
            config = {"tag": "ours", "model": {"checkpoint": f"{index}.ckpt"}}
            write_run(index, eps=eps, clean=index / 2, weights=str(index), config=config)
        table = tabulate_runs(rows="tag", average_over="model.checkpoint")
        assert [*table.loc["ours", ["clean mean", "clean n", "4/255 mean"]]] == [0.25, 2, 0.5]

    def test_where_uses_the_norm_of_an_attack_without_that_key(self):
        write_run(0.1, attack="FGSM")
        write_run(0.2)
        write_run(0.3, attack_config={"norm": "l2"})
        assert [*tabulate_runs(where="attack.norm:linf")["robust_accuracy mean"]] == [0.1, 0.2]
        table = tabulate_runs(where=["attack=pgd", "attack.eps:4/510"], exclude="attack.norm:linf")
        assert [*table["robust_accuracy mean"]] == [0.3]

    def test_duplicate_seeds(self):
        write_run(0.2)
        write_run(0.2)
        write_run(0.4, seed=1)
        assert tabulate_runs().loc["PGD", "robust_accuracy n"] == 2
        write_run(0.5, seed=1)
        with pytest.raises(InputError, match="runs 2 and 3"):
            tabulate_runs()
        assert tabulate_runs(exclude="run:2").loc["PGD", "robust_accuracy mean"] == 0.35

    def test_runs_without_a_value_are_reported(self, capsys):
        write_run(0.2)
        write_run(0.4, seed=1)
        write_run(None, seed=2)
        write_run(0.5, attack="FGSM", eps=4)
        (write_run(0, seed=3) / "metrics.json").unlink()
        (write_run(0, seed=4) / "metrics.json").write_text("{")
        table = tabulate_runs(rows="attack", columns="attack.eps")
        assert table.loc["PGD", "2/255 mean"] == pytest.approx(0.3)
        assert table.loc["FGSM", ["2/255 mean", "4/255 std"]].isna().all()
        for text in (capsys.readouterr().out, Path("out/table.md").read_text()):
            assert "1 unfinished, 1 damaged, 1 with a null value" in text
            assert "30.0 ± 14.1 (n=2)" in text
            assert "50.0 (n=1)" in text

    def test_differences_between_cells_are_noted(self):
        write_run(0.1, attack="FGSM")
        write_run(0.2, weights="b")
        tabulate_runs(rows="attack", columns="attack.eps")
        assert "also differ in weights_hash." in Path("out/table.md").read_text()

    def test_notes_omit_internal_keys(self):
        write_run(0.1, attack="FGSM")
        module = {"_target_": "x.Net", "_partial_": True}
        write_run(0.2, config={"targets": [{"module": module}]})
        tabulate_runs(rows="attack", columns="attack.eps")
        assert "also differ in targets.0.module." in read_notes()
        assert "partial" not in read_notes()

    def test_inferred_axes_include_measurement_settings(self):
        write_run(0.1, attack="FGSM", eps=8)
        write_run(0.2)
        table = tabulate_runs()
        assert (table.loc["FGSM", "8/255 mean"], table.loc["PGD", "2/255 mean"]) == (0.1, 0.2)
        write_run(0.3, attack="Square", attack_config={"norm": "l2"})
        with pytest.raises(ConfigError, match=r"attack, attack\.eps, attack\.norm") as error:
            tabulate_runs()
        assert error.value.key == "rows"

    @pytest.mark.parametrize("axis", ["attack", "tag", "experiment"])
    @pytest.mark.parametrize(
        ("options", "key", "values"),
        [
            ({"eps": 8}, "attack.eps", ("2/255", "8/255")),
            ({"attack_config": {"norm": "l2"}}, "attack.norm", ("linf", "l2")),
            ({"attack_config": {"targeted": True}}, "attack.targeted", ("false", "true")),
            ({"config": {"target_class": 3}}, "target_class", ("null", "3")),
            ({"config": {"quantize": False}}, "quantize", ("null", "false")),
            ({"config": {"data": {"path": "easy"}}}, "data.path", ("photos", "easy")),
            ({"config": {"data": {"path": "photos", "limit": 3}}}, "data.limit", ("null", "3")),
            ({"data_hash": "e"}, "data_hash", ("d", "e")),
        ],
    )
    def test_measurement_settings_never_follow_from_an_axis(self, axis, options, key, values):
        write_run(0.1, attack="A", config={"tag": "A", "experiment": "A"})
        config = {"tag": "B", "experiment": "B"} | options.get("config", {})
        write_run(0.2, attack="B", **options | {"config": config})
        tabulate_runs(rows=axis)
        assert f"{key} differs between rows: {values[0]} (A); {values[1]} (B)." in read_notes()

    def test_a_setting_that_no_axis_determines_is_listed_by_cell(self):
        for attack, eps in product("AB", (2, 4)):
            is_targeted = (attack, eps) == ("B", 4)
            write_run(0.1, attack=attack, eps=eps, attack_config={"targeted": is_targeted})
        tabulate_runs(rows="attack", columns="attack.eps")
        assert "between cells: false (A, 2/255 and A, 4/255 and B, 2/255); true (B, 4/255)" in (
            read_notes()
        )

    def test_an_attack_without_the_key_targeted_is_untargeted(self):
        write_run(0.1, attack="WorstCase")
        write_run(0.2, attack_config={"targeted": False})
        assert [*tabulate_runs()["robust_accuracy mean"]] == [0.2, 0.1]
        assert "differ" not in read_notes()

    def test_filters_accept_the_labels_of_the_model_axis(self):
        for name, value in (("good.pt", 0.8), ("bad.pt", 0.1)):
            model = {"_target_": "x.load_classifier", "name": "cnn", "checkpoint": name}
            write_run(value, weights=name, config={"model": model})
        assert [*tabulate_runs(rows="model").index] == ["bad.pt", "good.pt"]
        assert [*tabulate_runs(where="model:good.pt")["robust_accuracy mean"]] == [0.8]
        assert [*tabulate_runs(exclude="model:good.pt")["robust_accuracy mean"]] == [0.1]
        assert len(tabulate_runs(where="model:cnn")) == 2

    @pytest.mark.parametrize(
        ("values", "unit", "expected"),
        [
            ((0.1, 0.175), "fraction", "13.8 ± 5.3"),
            ((0.7375,), "fraction", "73.8"),
            ((0.0625,), "fraction", "6.3"),
            ((0.9995,), "fraction", "99.95"),
            ((1.0005,), None, "1.001"),
            ((1.125e-6,), None, "1.13e-06"),
        ],
    )
    def test_ties_round_half_up(self, values, unit, expected):
        for seed, value in enumerate(values):
            write_run(value, seed=seed, unit=unit)
        tabulate_runs()
        assert f" {expected} |" in Path("out/table.md").read_text()

    def test_each_model_has_its_own_clean_column(self):
        for name, clean in (("a", 0.5), ("b", 0.7)):
            config = {"model": {"_target_": "x.load_classifier", "name": name}}
            write_run(0.1, clean=clean, weights=name, config=config)
        row = tabulate_runs(rows="attack", columns="model").loc["PGD"]
        assert dict(row.filter(regex="clean.*mean")) == {
            "clean (a) mean": 0.5,
            "clean (b) mean": 0.7,
        }

    def test_clean_column_follows_the_metric(self):
        metrics = {"robust_accuracy/a/b": 0.1, "clean_accuracy": 0.9, "clean_accuracy/a/b": 0.6}
        write_run(None, metrics=metrics | {"robust_accuracy/a/b/fgsm": 0.2, "l2": 0.5})
        for metric in (None, "robust_accuracy/a/b/fgsm"):
            assert tabulate_runs(metric=metric).loc["PGD", "clean mean"] == 0.6
        assert "clean mean" not in tabulate_runs(metric="l2")

    def test_a_metric_without_a_unit_is_not_scaled(self):
        for seed, value in enumerate((12.0, 14.0)):
            write_run(None, seed=seed, metrics={"fid": value}, unit=None)
        tabulate_runs()
        assert "13.00 ± 1.41" in Path("out/table.md").read_text()

    @pytest.mark.parametrize(
        ("arguments", "key", "hint"),
        [
            ({"rows": "atack"}, "rows", "mean attack?"),
            ({"columns": "eps"}, "columns", "mean attack.eps?"),
            ({"metric": "robust_acc"}, "metric", "mean robust_accuracy?"),
            ({"where": "attack:pgdd"}, "where", "attack=pgdd"),
            ({"where": "attack"}, "where", "KEY:VALUE"),
            ({"rows": "attack", "columns": "attack"}, "columns", "rows"),
            ({}, "rows", "attack, tag, attack.eps"),
            ({"path": "missing"}, "data.path", "missing"),
        ],
    )
    def test_invalid_arguments(self, arguments, key, hint):
        for attack, eps, tag in product(("FGSM", "PGD"), (2, 4), "ab"):
            write_run(0.5, attack=attack, eps=eps, config={"tag": tag})
        with pytest.raises(ConfigError) as error:
            tabulate_runs(**arguments)
        assert error.value.key == key
        assert hint in error.value.problem

    @pytest.mark.parametrize("name", ["run-format-1", "run-format-3", "sweep-format-2/1"])
    def test_stored_runs(self, name):
        (row,) = tabulate_runs(STORED / name.partition("/")[0]).to_dict("records")
        metrics = json.loads((STORED / name / "metrics.json").read_text())
        assert row[f"{row['metric']} mean"] == metrics[row["metric"]]["value"]

    def test_a_rerun_refreshes_only_its_own_files(self):
        write_run(0.2)
        tabulate_runs()
        write_run(0.4, seed=1)
        assert tabulate_runs().loc["PGD", "robust_accuracy n"] == 2
        Path("out/table.tex").write_text("edited")
        contents = {path: path.read_bytes() for path in Path("out").iterdir()}
        write_run(0.6, seed=2)
        with pytest.raises(InputError, match=r"table\.tex"):
            tabulate_runs()
        assert {path: path.read_bytes() for path in Path("out").iterdir()} == contents


def test_measurement_notes_are_in_every_format(capsys):
    write_run(0.1, eps=8, attack_config={"targeted": True})
    write_run(0.2)
    tabulate_runs(rows="attack", columns="attack.eps")
    texts = [Path("out", name).read_text() for name in FILES if name != "figure.pdf"]
    for text in (*texts, capsys.readouterr().out):
        assert "attack.targeted differs between columns: false" in text
        assert "(2/255); true (8/255)" in text


@pytest.mark.parametrize(
    "axes", [{}, {"rows": "attack.eps"}, {"rows": "attack", "columns": "attack.eps"}]
)
def test_no_line_connects_different_norms(rendered_figures, axes):
    for eps, norm in ((2, "linf"), (4, "linf"), (51, "l2"), (255, "l2")):
        write_run(0.5, eps=eps, attack_config={"norm": norm})
    table = tabulate_runs(**axes)
    assert table.index.name == "attack.norm" or "attack.norm differs" in read_notes()
    assert not rendered_figures[0].axes[0].lines
    assert sum(bar.get_height() == 50 for bar in rendered_figures[0].axes[0].patches) == 4


def test_figure_identifies_caveats_and_clean_lines(rendered_figures):
    for eps in (2, 4):
        write_run(0.5, eps=eps, config={"tag": "A"})
        write_run(0.25, eps=eps, clean=1, config={"tag": "B"}, caveats=["model_labels"])
        write_run(0.4, eps=eps, config={"tag": "C"})
    tabulate_runs(rows="tag")
    (axes,) = rendered_figures[0].axes
    assert [(text.get_text(), text.xy[1]) for text in axes.texts] == [("(a)", 25)] * 2
    assert rendered_figures[0].get_supxlabel() == "(a) on the model's own labels"
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("ε", "Robust accuracy (%)")
    (legend,) = rendered_figures[0].legends
    names = [text.get_text() for text in legend.get_texts()]
    assert names == ["A", "B", "C", "clean: A and C", "clean: B (a)"]
    colors = [handle.get_color() for handle in legend.legend_handles]
    assert colors[3:] == colors[:2] == [line.get_color() for line in axes.lines[3:]]

    tabulate_runs(rows="tag", where="attack.eps:2/255")
    marks = [(round(text.xy[0]), text.xy[1]) for text in rendered_figures[1].axes[0].texts]
    assert marks == [(1, 100), (1, 25)]


@pytest.fixture
def special_table():
    for name, eps in product(SPECIAL_NAMES, (2, 4)):
        write_run(0.5, eps=eps, config={"tag": name}, caveats=["model_labels"])
    return tabulate_runs(rows="tag")


@pytest.mark.filterwarnings("error:Glyph")
def test_names_stay_text_and_caveats_are_in_every_format(rendered_figures, special_table):
    assert {*special_table.index} == {name.replace("=", "'=") for name in SPECIAL_NAMES}
    html = MarkdownIt("commonmark").enable("table").render(Path("out/table.md").read_text())
    assert "<i>" not in html
    assert all(f"<td>{name}</td>" in unescape(html) for name in SPECIAL_NAMES)
    legend = {text.get_text() for text in rendered_figures[0].legends[0].get_texts()}
    assert legend > {"_hidden", "$\\frac$"}
    for name in ("table.csv", "table.md", "table.tex", "figure.svg"):
        assert "own labels" in Path("out", name).read_text()


@pytest.mark.skipif(not all(map(shutil.which, ("pdflatex", "pdftotext"))), reason="needs pdflatex")
def test_latex_compiles(no_figure, special_table):
    body = r"\begin{table}\centering\input{out/table.tex}\end{table}"
    preamble = r"\documentclass{article}\usepackage{booktabs}"
    Path("paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], check=True)
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)
    for expected in ("[a]", "b%c&d", "*star", "(paren)", "[U+D55C]", "a|b<i>c</i>", "50.0"):
        assert expected in text


def test_command_imports_no_torch_and_may_write_inside_its_input():
    write_run(0.5, config={"tag": "한국어"})
    script = "import sys, advbench.cli; advbench.cli.main(); assert 'torch' not in sys.modules"
    arguments = ["experiment=table", "data.path=runs", "hydra.run.dir=runs/table", "rows=tag"]
    command = [sys.executable, "-c", script, *arguments]
    assert b"findfont" not in subprocess.check_output(command, stderr=subprocess.STDOUT)
    assert all(Path("runs/table", name).exists() for name in FILES)


@pytest.mark.slow
def test_documented_commands_on_a_real_sweep(advbench, photos):
    sweep, *commands = (shlex.split(line)[1:] for line in read_commands("tables.md"))
    overrides = ("model._target_=tests.helpers.build_cnn", f"data.path={photos}", "logger=none")
    assert advbench(*sweep, *overrides, "attack.steps=1")[0] == 0
    values = []
    for path in Path("outputs/budgets").glob("*/config.yaml"):
        attack = yaml.safe_load(path.read_text())["attack"]
        if attack["_target_"].endswith("PGD") and attack["eps"] == 2 / 255:
            values.append(json.loads(path.with_name("metrics.json").read_text())["robust_accuracy"])
    for command in commands:
        assert advbench(*command, "hydra.run.dir=out")[0] == 0
        row = pd.read_csv("out/table.csv", index_col=0).loc["PGD"]
        assert row["2/255 n"] == len(values) == 2
        assert row["2/255 mean"] == np.mean([entry["value"] for entry in values])


def test_x_metric_draws_one_curve_per_row_from_paired_runs(monkeypatch):
    figures = []
    draw_figure = figure.draw_tradeoff_figure

    def record_figure(*arguments):
        figures.append(draw_figure(*arguments))
        return figures[-1]

    monkeypatch.setattr(figure, "draw_tradeoff_figure", record_figure)
    points = [("FGSM", 2, 0, 0.9, 0.7), ("FGSM", 4, 0, 0.5, 0.2), ("PGD", 8, 0, 0.1, 0.4)]
    points += [("PGD", 8, 1, 0.3, 0.6), ("PGD", 8, 2, 1.0, None)]
    for attack, eps, seed, rate, cost in points:
        write_run(None, attack=attack, eps=eps, seed=seed, metrics={"rate": rate, "cost": cost})
    tabulate_runs(x_metric="cost")
    (axes,) = figures[0].axes
    first, second = (line.get_xydata() for line in axes.lines)
    assert first == pytest.approx(np.array([[20, 50], [70, 90]]))
    assert second == pytest.approx(np.array([[50, 20]]))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Cost (%)", "Rate (%)")
    assert pd.read_csv("out/x_table.csv", index_col=0).loc["PGD", "8/255 n"] == 2
    assert "1 with a null value" in read_notes()
    with pytest.raises(ConfigError, match="x_metric: no run has cots; did you mean cost"):
        tabulate_runs(x_metric="cots")
