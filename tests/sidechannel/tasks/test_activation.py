import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from advbench.runs import Run
from advbench.sidechannel import ActivationSimulator
from advbench.sidechannel.tasks.activation_train import train_activation_classifier
from advbench.training.trainer import Training
from tests.helpers import read_metrics, read_table


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    torch.manual_seed(0)
    with Run(directory) as run:
        data = ActivationSimulator(traces=800).capture()
        options = {"widths": [16, 32, 32], "learning_rate": 5e-3}
        run.finish(
            train_activation_classifier(
                run=run, trainer=Training(max_epochs=12), data=data, **options
            )
        )
    return directory


def run_prediction(advbench, trained_run, *overrides):
    checkpoint = f"checkpoint={trained_run / 'model.ckpt'}"
    options = ("experiment=activation_predict", checkpoint, "logger=none", "hydra.run.dir=run")
    code, _, errors = advbench(*options, *overrides)
    assert code == 0, errors
    return read_table("run/predictions.csv")


def test_training_writes_curves_and_a_confusion_matrix(trained_run):
    assert read_metrics(trained_run)["accuracy"] > 0.97
    plots = json.loads((trained_run / "plots.json").read_text())
    assert np.sum(plots["Confusion matrix"]["values"]) == 160
    assert plots["Accuracy against added noise"]["curves"]["correct"]["x"][-1] == 10
    assert len((trained_run / "curves.jsonl").read_text().splitlines()) == 12


def test_prediction_is_invariant_to_gain_and_offset(advbench, trained_run):
    data = ActivationSimulator(traces=100, seed=5).capture()
    np.save("volts.npy", 1.5 + data.load() / 900.0)
    rows = run_prediction(advbench, trained_run, "data.path=volts.npy")
    expected = np.array(data.class_names)[data.field("labels")[:, 0]]
    assert np.mean([row["prediction"] for row in rows] == expected) > 0.97
    assert rows[0]["file"] == "volts.npy"


def test_unseen_activation_is_unknown(advbench, trained_run):
    rows = run_prediction(
        advbench, trained_run, "data.simulator.activations=[elu]", "data.limit=50"
    )
    assert {row["prediction"] for row in rows} == {"unknown"}
    assert read_metrics("run")["accuracy"] == 1


def test_single_trace_is_classified(advbench, trained_run):
    (row,) = run_prediction(advbench, trained_run, "data.limit=1")
    assert row["prediction"] == row["label"]


def test_white_and_colored_noise_are_unknown(advbench, trained_run):
    white = np.random.default_rng(0).normal(size=(20, 1200))
    np.save("noise.npy", np.vstack([white, white.cumsum(1), np.sign(white), 0 * white]))
    rows = run_prediction(advbench, trained_run, "data.path=noise.npy")
    assert {row["prediction"] for row in rows} == {"unknown"}


def test_malicious_checkpoint_is_rejected_without_execution(advbench):
    class MaliciousPickle:
        def __reduce__(self):
            return Path("ran").touch, ()

    torch.save({"state_dict": MaliciousPickle()}, "bad.ckpt")
    code, _, errors = advbench(
        "experiment=activation_predict", "checkpoint=bad.ckpt", "logger=none"
    )
    assert (code, Path("ran").exists()) == (1, False)
    assert "error: checkpoint:" in errors


def test_labels_without_leakage_give_no_prediction(advbench):
    traces = ActivationSimulator(traces=240, activations=["relu"], length=100).capture().load()
    np.savez("set.npz", traces=traces, labels=np.array(["relu", "tanh"] * 120))
    options = ("data.path=set.npz", "widths=[8]", "trainer.max_epochs=2", "logger=none")
    assert advbench("experiment=activation_train", *options, "hydra.run.dir=trained")[0] == 0
    metrics = read_metrics("trained")
    assert metrics["accuracy"] is None
    assert metrics["forced_choice_accuracy"] == pytest.approx(0.5, abs=0.2)
    rows = run_prediction(advbench, Path("trained"), "data.path=set.npz", "data.limit=20")
    assert {row["prediction"] for row in rows} == {"unknown"}


def test_duplicate_traces_do_not_narrow_the_interval(advbench, trained_run):
    traces = ActivationSimulator(traces=8, seed=5).capture().load()
    np.save("copies.npy", np.tile(traces, (5, 1)))
    assert len(run_prediction(advbench, trained_run, "data.path=copies.npy")) == 40
    assert json.loads(Path("run/metrics.json").read_text())["unknown_rate"]["n"] == 8


def test_outcomes_and_model_hash_are_declared(trained_run):
    result = json.loads((trained_run / "result.json").read_text())
    rows = read_table(trained_run / "samples.csv")
    outcomes = result["outcomes"]
    assert outcomes["sample_ids"] == [f"{r['file']}\n{r['trace']}\n{r['label']}" for r in rows]
    assert (
        outcomes["values"]["accuracy"].count("1") / len(rows)
        == read_metrics(trained_run)["accuracy"]
    )
    provenance = json.loads((trained_run / "provenance.json").read_text())
    assert [model["sha256"] for model in result["models"]] == [provenance["model"]["sha256"]]


@pytest.mark.parametrize(
    "override", ["widths=[]", "widths=[8,0]", "compression=0", "learning_rate=0"]
)
def test_invalid_config_is_rejected(advbench, override):
    options = ("data.simulator.traces=8", "logger=none")
    code, _, errors = advbench("experiment=activation_train", override, *options)
    assert code == 1
    assert f"error: {override.partition('=')[0]}:" in errors


def test_prediction_does_not_import_lightning():
    script = (
        "import sys, advbench.sidechannel.tasks.activation_predict; "
        "assert 'lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
