"""A GPU gives what the CPU gives. Only tests with the `cuda` fixture can see one."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage.data import astronaut

from advbench.adversarial import (
    APGD,
    FGSM,
    MDIFGSM,
    PGD,
    Square,
    StrongTransfer,
    Victim,
    WorstCase,
)
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.models.deep_tree import DeepTree
from advbench.runtime.gpu_assignment import assign_gpu
from advbench.watermark.codec.models.watermark import Watermark
from tests import helpers
from tests.device_cases import CASES, EVALUATION_CASES, assert_metrics_match, build_arguments

pytestmark = pytest.mark.usefixtures("cuda")
TREE = Path(__file__).parent / "stored" / "antispoof-format-2" / "model.ckpt"
ATTACK_CASES = [name for name in CASES if "robustness" in name or name in ("attack", "transfer")]
ATTACKS = [
    FGSM(),
    MDIFGSM(),
    PGD(),
    PGD(norm="l2", eps=0.5),
    APGD(),
    Square(steps=50),
    StrongTransfer(),
    WorstCase(steps=10, queries=20, points=2),
]


@pytest.mark.parametrize("attack", ATTACKS, ids=lambda attack: type(attack).__name__)
def test_attack_trajectories_match_the_cpu(attack):
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 32)
    expected = attack.run(Victim(model, precision="float32"), images, labels)
    victim = Victim(copy.deepcopy(model).cuda(), precision="float32")
    actual = attack.run(victim, images.cuda(), labels.cuda())
    assert (actual.images.cpu() == expected.images).float().mean() > 0.95
    assert (actual.fooled.cpu() != expected.fooled).sum() <= 1
    assert not actual.no_gradient.any()


@pytest.mark.parametrize("attack", ATTACKS, ids=lambda attack: type(attack).__name__)
def test_default_attacks_are_deterministic_and_their_predictions_match_the_cpu(attack):
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 32)
    actual, repeated = (attack.run(copy.deepcopy(model).cuda(), images, labels) for _ in range(2))
    assert torch.equal(actual.images, repeated.images)
    assert torch.equal(actual.images, (actual.images * 255).round() / 255)
    assert attack.ball.compute_norms(actual.images - images).max() <= attack.ball.eps + 1e-6
    assert torch.equal(model(actual.images).argmax(1) != labels, actual.fooled)


def test_the_tree_gives_the_same_scores():
    tree = DeepTree.load(TREE)
    faces = generate_synthetic_faces(tree.size, 60).images
    expected, actual = tree.read(faces), tree.cuda().read(faces)
    assert (actual.leaf == expected.leaf).all()
    assert actual.score == pytest.approx(expected.score, abs=2e-5)


def test_embedding_and_detection_match_the_cpu():
    cpu, gpu = (
        Watermark.load(helpers.CODEC_PATH, helpers.KEY_PATH, torch.device(d))
        for d in ("cpu", "cuda")
    )
    watermarked = gpu.embed(astronaut()[None])
    assert np.abs(watermarked.astype(int) - cpu.embed(astronaut()[None])).mean() < 0.01
    for pixels in (watermarked, watermarked[:, 40:450, 30:470], astronaut()[None]):
        assert gpu.read(pixels).p_value == pytest.approx(cpu.read(pixels).p_value)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVALUATION_CASES)
def test_evaluation_matches_the_cpu(advbench, name):
    for device in ("cuda", "cpu"):
        assert advbench(*build_arguments(CASES[name], device, f"device={device}"))[0] == 0
    # Rounding can change the course of an attack, and with it the outcome for a borderline sample.
    if name in ATTACK_CASES:
        assert helpers.read_metrics("cuda").keys() == helpers.read_metrics("cpu").keys()
    else:
        assert_metrics_match("cuda", "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_experiment_runs_with_the_default_device_and_precision(advbench, name):
    assert advbench(*build_arguments(CASES[name], "run", "precision=auto"))[0] == 0
    assert json.loads(Path("run/provenance.json").read_bytes())["device"] == "cuda"


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "classifier_train recipe.method=pgd model=small_resnet data.limit=400",
        "watermark_train trainer.steps_per_epoch=20",
        "antispoof_train data.limit=90 trainer.steps_per_epoch=20",
        "activation_train data.simulator.traces=200",
    ],
    ids=lambda settings: settings.split()[0],
)
def test_training_is_deterministic(advbench, settings):
    for directory in "ab":
        common = ("trainer.max_epochs=1", "logger=none", f"hydra.run.dir={directory}")
        assert advbench(*f"experiment={settings}".split(), *common)[0] == 0
    first, second = (torch.load(f"{f}/model.ckpt", weights_only=True)["state_dict"] for f in "ab")
    for name in first:
        if not name.endswith(
            "quarter_turns"
        ):  # A codec's carrier signs are a new secret each time.
            assert torch.equal(first[name], second[name]), name


@pytest.mark.slow
def test_a_sweeps_job_trains_on_the_free_gpu(advbench):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    Path("sweep/.jobs").mkdir(parents=True)
    overrides = ("-m", "logger=none", "hydra.sweep.dir=sweep")
    with torch.cuda.device(0), assign_gpu(Path("sweep/.jobs/gpus"), "cuda:0", 1):
        allocation_count = torch.cuda.memory_stats(0).get("allocation.all.allocated", 0)
        assert advbench(*f"experiment={CASES['classifier_pgd']}".split(), *overrides)[0] == 0
        assert torch.cuda.memory_stats(0).get("allocation.all.allocated", 0) == allocation_count
    assert json.loads(Path("sweep/0/provenance.json").read_bytes())["device"] != "cuda:0"
