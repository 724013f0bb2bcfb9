"""Files that earlier versions wrote still open. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

from advbench.report.run_report import write_report
from advbench.report.run_summary import find_runs
from tests.helpers import CODEC_PATH, FAST_ATTACK_OVERRIDES, KEY_OVERRIDES, read_metrics

STORED = Path(__file__).parent / "stored"


def test_run_directory_format_1():
    directory = shutil.copytree(STORED / "run-format-1", Path("run"))
    page = write_report(directory).read_text(encoding="utf-8")
    assert all(text in page for text in ("accuracy: 100.0%", "Confusion matrix", "training_loss"))


def test_activation_checkpoint_format_1(advbench):
    checkpoint = f"checkpoint={STORED / 'run-format-1' / 'model.ckpt'}"
    data = ("data.simulator.activations=[relu,tanh,elu]", "data.limit=30", "seed=9")
    advbench("experiment=activation_predict", checkpoint, *data, "logger=none", "hydra.run.dir=run")
    assert read_metrics("run")["accuracy"] == 1


def test_codec_and_key_format_1(advbench):
    marked = f"data.path={CODEC_PATH.with_name('marked.png')}"
    advbench("experiment=watermark_detect", *KEY_OVERRIDES, marked, "hydra.run.dir=run")
    assert read_metrics("run")["bit_acc"] == 1


def test_tiled_key_format_2(advbench):
    directory = STORED / "watermark-key-format-2"
    commitment = json.loads((directory / "expected.json").read_text())["commitment"]
    key_overrides = (f"key_file={directory / 'key.json'}", f"commitment={commitment}")
    marked = f"data.path={CODEC_PATH.with_name('marked.png')}"
    overrides = (f"checkpoint={CODEC_PATH}", marked, "logger=none", "hydra.run.dir=run")
    advbench("experiment=watermark_detect", *key_overrides, *overrides)
    assert read_metrics("run")["bit_acc"] == 1


def test_sweep_directory_format_1(advbench, photos):
    directory = shutil.copytree(STORED / "sweep-format-1", Path("sweep"))
    runs = find_runs(directory)
    assert [run.status for run in runs] == ["superseded", "finished", "finished", "failed"]
    assert [run.settings["attack.eps"] for run in runs[1:3]] == ["2/255", "8/255"]
    assert [run.metrics["robust_accuracy"]["value"] for run in runs[1:3]] == [2 / 3, 0]
    assert [
        (run.outcomes["values"]["robust_accuracy"].count("1"), len(run.images)) for run in runs[1:3]
    ] == [
        (2, 9),
        (0, 9),
    ]
    assert "Dashboard of 4 runs" in advbench("experiment=dashboard", "data.path=sweep")[1]

    # Its inputs were not recorded in full, so the job runs again and the old result stays.
    stored_metrics = read_metrics("sweep/1")
    job = (*FAST_ATTACK_OVERRIDES, "attack=fgsm", "attack.eps=2/255")
    assert advbench("-m", *job, "hydra.sweep.dir=sweep")[0] == 0
    assert [run.status for run in find_runs(directory)][4:] == ["finished"]
    assert read_metrics("sweep/1") == stored_metrics


def test_sweep_and_run_directory_format_2():
    directory = shutil.copytree(STORED / "sweep-format-2", Path("sweep"))
    superseded, finished = find_runs(directory)
    assert (superseded.status, finished.status) == ("superseded", "finished")
    metric = finished.metrics["clean_accuracy"]
    expected = (0.5, "2 (2 subjects)", "trained on synthetic data")
    assert (metric["value"], metric["count"], metric["caveats"]) == expected
    page = write_report(directory / "1").read_text(encoding="utf-8")
    assert "n = 2 (2 subjects)" in page
    assert "(trained on synthetic data)" in page


def test_run_directory_format_3():
    directory = shutil.copytree(STORED / "run-format-3", Path("run"))
    (run,) = find_runs(directory)
    assert run.metrics["robust_accuracy"]["value"] == 2 / 3
    assert run.outcomes["values"]["robust_accuracy"].count("1") == 2
    assert [name for _, name, _ in run.models] == ["Sequential"]
    assert "66.7%" in write_report(directory).read_text(encoding="utf-8")


def test_run_directory_format_4():
    directory = shutil.copytree(STORED / "run-format-4", Path("run"))
    (run,) = find_runs(directory)
    assert run.metrics["robust_accuracy"]["value"] == 2 / 3
    assert run.outcomes["values"]["robust_accuracy"] == "011"
    assert run.outcomes["values"]["clean_accuracy"] == "111"
    assert run.gate == "failed"
    page = write_report(directory).read_text(encoding="utf-8")
    assert "below fail_under=0.9" in page
    assert "0.094299" in page  # The lower limit of the curve's band.
