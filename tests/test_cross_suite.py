import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from advbench.adversarial import IFGSM
from advbench.antispoof import DeepTree
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.models.classifier_adapter import DeepTreeClassifierAdapter
from advbench.watermark import Codec, Key, Watermark
from tests import helpers

TREE = helpers.CODEC_PATH.parents[1] / "antispoof-format-2" / "model.ckpt"
SHORT_ATTACK_OVERRIDES = (
    "attack.steps=50",
    "attack.queries=20",
    "attack.points=4",
    "hydra.run.dir=run",
)


def read_archive(name):
    with h5py.File("run/adversarial.h5") as file:
        return file[name][:]


def test_adversarial_spoofs_are_classified_as_live(advbench):
    settings = ("experiment=antispoof_robustness", f"checkpoint={TREE}", "data.limit=12")
    assert advbench(*settings, *SHORT_ATTACK_OVERRIDES, "logger=none")[0] == 0
    tree, metrics = DeepTree.load(TREE), helpers.read_metrics("run")
    for name, metric in (("clean", "clean_accuracy"), ("images", "robust_accuracy")):
        assert (
            np.mean(tree.read(read_archive(name)).score > float(tree.threshold)) == metrics[metric]
        )
    assert metrics["clean_accuracy"] > 0.5 > metrics["robust_accuracy"]


def test_robustness_of_a_tree_trained_on_synthetic_faces_has_the_caveat(advbench):
    checkpoint = TREE.parents[1] / "antispoof-format-3" / "model.ckpt"
    settings = ("experiment=antispoof_robustness", f"checkpoint={checkpoint}", "data.limit=4")
    assert advbench(*settings, *SHORT_ATTACK_OVERRIDES, "logger=none")[0] == 0
    metric = json.loads(Path("run/metrics.json").read_text())["robust_accuracy"]
    assert metric["caveats"] == ["synthetic_training_data"]
    assert 1 <= metric["subject_count"] <= 4


def test_a_constant_leaf_does_not_mask_the_gradient():
    adapter = DeepTreeClassifierAdapter(TREE)
    images = helpers.to_float_images(
        generate_synthetic_faces(adapter.tree.size, 8).images
    ).requires_grad_()
    leaves = adapter.tree(images).leaf
    for leaf, head in enumerate(adapter.tree.heads):
        for layer in (head.mask, head.classes[-1]):
            torch.nn.init.zeros_(layer.weight)
        torch.nn.init.constant_(head.mask.bias, 50 if leaf == leaves[0] else -50)
        head.novelty.trust.zero_()
    margins = adapter(images)[:, 1]
    with torch.no_grad():
        torch.testing.assert_close(margins, adapter(images)[:, 1])
    assert margins[0] > 0
    x = images[:1].detach()
    assert (
        IFGSM(eps=32 / 255, steps=30, early_exit=True)
        .run(adapter, x, torch.tensor([1]))
        .fooled.all()
    )


@pytest.mark.parametrize("attacker", ["null", "own.ckpt"])
@pytest.mark.parametrize("goal", ["remove", "forge"])
def test_the_detector_confirms_removal_and_forgery(advbench, goal, attacker):
    Codec.load(helpers.CODEC_PATH).copy_with_random_signs().save("own.ckpt")
    settings = (f"goal={goal}", f"attacker_checkpoint={attacker}", "size=64", "data.limit=3")
    assert (
        advbench(
            "experiment=watermark_robustness",
            *helpers.KEY_OVERRIDES,
            *settings,
            *SHORT_ATTACK_OVERRIDES,
        )[0]
        == 0
    )
    watermark = Watermark(Codec.load(helpers.CODEC_PATH), Key.load(helpers.KEY_PATH))
    before, after = (
        watermark.read(read_archive(name)).p_value <= 1e-6 for name in ("clean", "images")
    )
    assert before.tolist() == [goal == "remove"] * 3
    assert after.tolist() == [goal == "forge"] * 3
    assert helpers.read_metrics("run")["robust_accuracy"] == 0
    assert Path("run/samples.csv").stat().st_mode & 0o777 == 0o600
    assert "clean_confidence" not in Path("run/report.html").read_text(encoding="utf-8")
