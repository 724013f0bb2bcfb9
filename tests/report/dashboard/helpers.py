"""Run directories for the dashboard, and readers of its page."""

from pathlib import Path

import numpy as np

from advbench.results import CaptionedImage, EvaluatedModel, Result, SampleOutcomes
from advbench.results.statistics import estimate_proportion
from advbench.runs import Run

INJECTION_STRING = "=<img src=x onerror=alert(1)> 5%_\\input{x} #?"


def write_run(
    name, correct_count, *, eps=8, data="d", experiment="attack", subjects=None, seed=None, **attack
):
    is_correct = np.arange(40) < correct_count
    table = {"file": [*range(40)], "label": [1] * 40, "prediction": is_correct.astype(int).tolist()}
    result = Result(
        {
            "accuracy": estimate_proportion(is_correct),
            "error_rate": estimate_proportion(~is_correct),
        },
        "accuracy",
        tables={"samples": table | ({"subject": subjects} if subjects else {})},
        figures={
            "examples": {
                INJECTION_STRING: [
                    CaptionedImage(np.zeros((5, 7, 3), np.uint8), "clean", INJECTION_STRING)
                ]
            }
        },
        provenance={"data": {"sha256": data}},
        outcomes=SampleOutcomes(table["file"], {"accuracy": is_correct}, subjects or ()),
        models=[EvaluatedModel("w", "net")],
    )
    config = {"experiment": experiment, "attack": {"eps": eps / 255, "steps": 3} | attack}
    if seed is not None:
        config["seed"] = config["attack"]["seed"] = seed
    with Run(Path("runs", name), config=config) as run:
        run.finish(result)


def write_sweep(seed_count=2):
    """Each run has `base_count - eps + seed ** 2` correct samples of 40."""
    for attack, base_count in (("FGSM", 22), ("PGD", 14)):
        for eps in (2, 12):
            for seed in range(seed_count):
                name = f"{attack[0]}{eps}s{seed}"
                write_run(name, base_count - eps + seed**2, eps=eps, seed=seed, _target_=attack)


def select_runs(page, *names):
    for name in names:
        page.get_by_label(f"Compare {name}", exact=True).check()


def read_charts(page):
    """Each chart's y values in percent, by its displayed title."""
    titles = page.locator("#charts h3").all_inner_texts()
    specs = page.locator(".plot").evaluate_all("(plots) => plots.map((plot) => plot.chartSpec)")
    values = [[[round(100 * y, 6) for y in s["y"]] for s in spec["series"]] for spec in specs]
    return dict(zip(titles, values, strict=True))


def read_column(page, number):
    return page.locator(f"#runs td:nth-child({number + 1})").all_inner_texts()


def download_text(page, button):
    with page.expect_download() as download_event:
        page.click(button)
    return Path(download_event.value.path()).read_text(encoding="utf-8-sig")
