"""Failed, damaged and foreign run directories in the dashboard."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from advbench.runs import Run
from tests.report.dashboard.helpers import (
    INJECTION_STRING,
    download_text,
    read_column,
    write_run,
)

STORED = Path(__file__).parents[2] / "stored"


def test_names_are_escaped_and_images_are_embedded(open_dashboard):
    write_run(INJECTION_STRING, 30)
    page = open_dashboard()
    assert Path(
        page.evaluate("decodeURIComponent(new URL(allRuns[0].link, location).pathname)")
    ).is_dir()
    shutil.rmtree("runs")
    page.reload()
    assert read_column(page, 1) == [INJECTION_STRING]
    header, row = csv.reader(download_text(page, "#csv").splitlines())
    assert (row[0], row[header.index("accuracy")]) == ("'" + INJECTION_STRING, "0.75")
    assert r"5\%\_\textbackslash{}input\{x\} \#? & 75.0\%" in download_text(page, "#latex")
    page.click("#runs td button")
    page.wait_for_function("() => document.querySelector('#detail img').naturalWidth === 7")
    assert INJECTION_STRING in page.inner_text("#detail figcaption")


CORRUPT_CONTENTS = {
    "metrics.json": ['{"accuracy": {"val', "[]", '{"accuracy": {"value": NaN, "n": 1}}', "{}"],
    "config.yaml": ["a: [", "- 1", "a: &a [*a]", "!!python/object/apply:os.mkdir [ran]"],
    "provenance.json": ['{"format_version": 99}', "null"],
    "result.json": ['{"headline": 1}'],
}


def test_damaged_failed_unfinished_and_stored_runs_are_listed(open_dashboard):
    write_run("good", 30)
    cases = [(file, text) for file, texts in CORRUPT_CONTENTS.items() for text in texts]
    for number, (file, text) in enumerate(cases):
        (shutil.copytree("runs/good", Path(f"runs/bad{number}")) / file).write_text(text)
    # Earlier formats derive their outcomes from the table.
    for text in ("", "file,label,prediction\n1"):
        copy = shutil.copytree(STORED / "run-format-1", Path(f"runs/bad{len(cases)}"))
        (copy / "samples.csv").write_text(text)
        cases.append(("samples.csv", text))
    with pytest.raises(KeyError), Run("runs/crashed"):
        raise KeyError("cause")
    with Run("runs/killed"):
        pass
    shutil.copytree(STORED / "run-format-1", "runs/stored")
    page = open_dashboard()
    assert f"{len(cases)} damaged, 1 failed, 2 finished, 1 unfinished" in page.inner_text("#counts")
    assert "KeyError: 'cause'" in page.inner_text("#problems")
    assert not Path("ran").exists()
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_dashboard_neither_embeds_nor_overwrites_foreign_files(advbench):
    write_run("a", 1)
    Path("secret.png").write_text("private")
    result = json.loads((listing := Path("runs/a/result.json")).read_text())
    result["figures"]["examples"][0]["pictures"][0]["file"] = "figures/../../../secret.png"
    listing.write_text(json.dumps(result))
    settings = ("experiment=dashboard", "data.path=runs", "hydra.run.dir=page")
    assert advbench(*settings)[0] == 0
    assert "cHJpdmF0ZQ" not in Path("page/index.html").read_text()
    Path("page/index.html").write_text("mine")
    assert advbench(*settings)[0] == 1
    assert Path("page/index.html").read_text() == "mine"


def test_identical_failures_are_grouped_and_gates_are_listed(open_dashboard):
    for name, cause in (("x", "memory"), ("y", "disk"), ("z", "memory")):
        with pytest.raises(KeyError), Run(f"runs/{name}"):
            raise KeyError(cause)
    for name, is_passed in (("a", True), ("b", False)):
        write_run(name, 9)
        Path(f"runs/{name}/gate.json").write_text(json.dumps({"passed": is_passed, "checks": []}))
    page = open_dashboard()
    rows = [text.split() for text in page.locator("#problems tbody tr").all_inner_texts()]
    assert [(row[0], row[4:]) for row in rows] == [("2", ["x", "z"]), ("1", ["y"])]
    assert page.locator("#runs td[abbr=gate]").all_inner_texts() == ["passed", "failed", "", "", ""]
