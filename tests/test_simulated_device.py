"""Every suite's main path runs on the simulated device, and gives the CPU's results."""

import json
import math
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch

from advbench.adversarial import PGD, evaluate
from advbench.antispoof.models.deep_tree import DeepTree
from advbench.errors import InputError
from advbench.runs import Run
from advbench.training.trainer import Training
from tests import helpers
from tests.device_cases import CASES, STORED_DIRECTORY, assert_metrics_match, build_arguments
from tests.simulated_command import run_simulated_command, select_simulated_device
from tests.simulated_device import DEVICE_TYPE, count_transfers, run_in_simulator

pytestmark = pytest.mark.slow
# They compute on the CPU, whatever the device is.
HOST_ONLY_CASES = ("antispoof_export", "cpa_weights", "leakage")


def run_on_both_devices(advbench, settings, *, uses_device=True):
    counts = run_simulated_command(*build_arguments(settings, "simulated"))
    assert json.loads(Path("simulated/provenance.json").read_bytes())["device"] == DEVICE_TYPE
    assert counts.operations or not uses_device
    assert advbench(*build_arguments(settings, "cpu", "device=cpu"))[0] == 0
    assert_metrics_match("simulated", "cpu")


@pytest.mark.parametrize("name", [name for name in CASES if name != "activation_train"])
def test_experiment_matches_the_cpu(advbench, name):
    run_on_both_devices(advbench, CASES[name], uses_device=name not in HOST_ONLY_CASES)


def test_activation_training_and_prediction_match_the_cpu(advbench):
    run_on_both_devices(advbench, CASES["activation_train"])
    Path("simulated").rename("trained")
    Path("cpu").rename("trained_on_cpu")
    prediction = "activation_predict checkpoint=trained/model.ckpt data.simulator.traces=20"
    run_on_both_devices(advbench, prediction)


@pytest.mark.parametrize(
    "name", ["robustness", "classifier_pgd", "watermark_train", "antispoof_train", "trigger_verify"]
)
def test_experiment_runs_under_cudas_autocast(name):
    run_simulated_command(*build_arguments(CASES[name], "run", "precision=bfloat16"))
    assert json.loads(Path("run/provenance.json").read_bytes())["precision"] == "bfloat16"


def evaluate_cnn(device):
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 16)
    attack = PGD(eps=2 / 255)
    result = evaluate(
        model, images.to(device), labels.to(device), attack=attack, precision="float32"
    )
    assert next(model.parameters()).is_cpu
    return {name: metric.value for name, metric in result.metrics.items()}


def test_evaluate_takes_device_tensors_and_matches_the_cpu():
    def evaluate_on_device():
        with select_simulated_device(), count_transfers() as counts:
            return evaluate_cnn(DEVICE_TYPE), counts.operator_counts["convolution"]

    metrics, convolution_count = run_in_simulator(evaluate_on_device)
    assert convolution_count > 0
    assert metrics == pytest.approx(evaluate_cnn("cpu"), rel=0.01)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_tree_gives_its_scores_on_the_device(version):
    directory = STORED_DIRECTORY / f"antispoof-format-{version}"

    def predict_on_device():
        tree = DeepTree.load(directory / "model.ckpt").to(DEVICE_TYPE)
        tree.save("model.ckpt")
        return tree.read(np.load(directory / "faces.npy")).score

    scores = run_in_simulator(predict_on_device)
    assert scores.dtype == np.float64
    assert scores == pytest.approx(json.loads((directory / "scores.json").read_bytes()), abs=1e-3)
    stored, saved = (
        torch.load(path, weights_only=True)["state_dict"]
        for path in (directory / "model.ckpt", "model.ckpt")
    )
    assert [*saved] == [*stored]
    torch.testing.assert_close(saved, stored, rtol=0, atol=0)


class ScriptedLossModule(lightning.LightningModule):
    """Its loss is NaN at the batch `nan_index` only."""

    def __init__(self, nan_index):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.nan_index = nan_index

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, _batch, index):
        return self.weight.square() + (math.nan if index == self.nan_index else 0)


def count_training_reads(nan_index):
    with select_simulated_device(), Run("run") as run, count_transfers() as counts:
        Training(max_epochs=1).fit(run, ScriptedLossModule(nan_index), range(120))
    return counts.reads


def test_training_does_not_read_the_loss_at_each_step():
    assert run_in_simulator(count_training_reads, None) < 10


@pytest.mark.parametrize("nan_index", [3, 117])
def test_a_diverged_training_names_its_step(nan_index):
    with pytest.raises(InputError, match=f"the loss is nan at step {nan_index + 1};"):
        run_in_simulator(count_training_reads, nan_index)
