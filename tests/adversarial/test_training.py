"""Classifier training, and the experiments that use its checkpoints."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from advbench.adversarial import PGD, Victim, load_classifier
from advbench.adversarial.attacks.losses import compute_kl_loss
from advbench.adversarial.data.loading import ClassificationDataConfig
from advbench.errors import InputError
from advbench.models.ensemble import build_ensemble
from tests import helpers

STORED_CHECKPOINT = Path(__file__).parents[1] / "stored" / "classifier-format-1" / "model.ckpt"
TRAINING_OVERRIDES = ("experiment=classifier_train", "model.width=4", "logger=none")
ATTACK_OVERRIDES = ("experiment=attack", "model.checkpoint=run/model.ckpt", "logger=none")


def save_dataset(path, count, seed):
    """Red is an exact but non-robust feature. Green is robust, but right for only 85%."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    images = rng.normal(128, 2, (count, 8, 8, 3))
    images[..., 0] += 8 * labels[:, None, None]
    noisy_labels = labels ^ (rng.random(count) < 0.15)
    images[..., 1] += 90 * (noisy_labels[:, None, None] - 0.5)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(images=images.astype(np.uint8), labels=labels)


def read_notes(run_directory):
    return " ".join(json.loads(Path(run_directory, "result.json").read_bytes())["notes"])


@pytest.mark.parametrize("method", ["standard", "pgd", "trades"])
@pytest.mark.slow
def test_only_adversarial_training_learns_the_robust_feature(advbench, method):
    save_dataset(Path("set/train.h5"), 640, 0)
    save_dataset(Path("set/test.h5"), 100, 1)
    steps = "null" if method == "standard" else 3
    recipe = (f"recipe.method={method}", f"recipe.steps={steps}", "recipe.learning_rate=0.01")
    overrides = ("trainer.max_epochs=5", "trainer.batch_size=32", "data.path=set")
    assert advbench(*TRAINING_OVERRIDES, *recipe, *overrides, "hydra.run.dir=run")[0] == 0
    assert advbench(*ATTACK_OVERRIDES, "data.path=set", "hydra.run.dir=attack")[0] == 0
    metrics = helpers.read_metrics("attack")
    assert metrics["clean_accuracy"] == helpers.read_metrics("run")["clean_accuracy"]
    if method == "standard":
        assert metrics["clean_accuracy"] > 0.95
        assert metrics["robust_accuracy"] < 0.3
    else:
        assert metrics["robust_accuracy"] > 0.7


def test_kl_loss_matches_torch():
    logits, clean_logits = torch.randn(2, 5, 4)
    expected = F.kl_div(logits.log_softmax(1), clean_logits.softmax(1), reduction="none").sum(1)
    torch.testing.assert_close(compute_kl_loss(logits, clean_logits), expected)


def test_training_attack_takes_each_step_once():
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 8)
    batch_sizes = []

    def record_loss(logits, _labels):
        batch_sizes.append(len(logits))
        return logits[:, 0]

    attack = PGD(eps=1 / 255, steps=4, early_exit=False, retry_in_float32=False)
    attack.loss = record_loss
    attack.generate_unchecked(Victim(model, precision="bfloat16"), images, labels)
    assert batch_sizes == [8] * 4


def test_training_and_test_splits_are_disjoint():
    files = [f"{name}/{index}.png" for name in ("cat", "dog") for index in range(10)]
    helpers.save_images(Path("all"), files)
    train, test, class_count, _ = ClassificationDataConfig(path=Path("all")).load_splits(None)
    assert (len(train), len(test), class_count) == (18, 2, 2)
    assert sorted([*train.files, *test.files]) == sorted(files)

    helpers.save_images(Path("splits/Train"), files)
    helpers.save_images(Path("splits/val"), ["dog/0.png"])
    train, test, *_ = ClassificationDataConfig(path=Path("splits")).load_splits(None)
    assert (len(train), test.labels, test.class_names) == (20, [1], ["cat", "dog"])


def test_evaluation_on_the_training_images_gets_a_note(advbench):
    save_dataset(Path("all.h5"), 40, 0)
    overrides = ("data.path=all.h5", "trainer.max_epochs=1", "hydra.run.dir=run")
    assert advbench(*TRAINING_OVERRIDES, *overrides)[0] == 0
    assert advbench(*ATTACK_OVERRIDES, "data.path=all.h5", "hydra.run.dir=train")[0] == 0
    assert advbench(*ATTACK_OVERRIDES, "data.path=run/test.h5", "hydra.run.dir=test")[0] == 0
    assert "trained on these images" in read_notes("train")
    assert "trained on these images" not in read_notes("test")


def test_input_diversity_metrics_match_the_saved_images(advbench):
    overrides = ("data.name=null", "data.limit=200", "trainer.max_epochs=1", "target.width=4")
    experiment = ("experiment=paper/input_diversity", "hydra.run.dir=run")
    assert advbench(*TRAINING_OVERRIDES, *experiment, *overrides)[0] == 0
    metrics = helpers.read_metrics("run")
    target = load_classifier("run/target.ckpt")
    for attack, suffix in (("difgsm", ""), ("ifgsm", "/ifgsm"), ("mifgsm", "/mifgsm")):
        with h5py.File(f"run/adversarial-{attack}.h5") as file:
            predictions = target(helpers.to_float_images(file["images"][:])).argmax(1).numpy()
            is_correct = predictions == file["labels"][:]
        assert metrics[f"robust_accuracy/target{suffix}"] == is_correct.mean()


def test_stored_checkpoint_classifies_the_synthetic_shapes():
    model = load_classifier(checkpoint=STORED_CHECKPOINT)
    test = ClassificationDataConfig().load_splits(None).test
    predictions = model(helpers.to_float_images(test.pixels)).argmax(1).numpy()
    assert (predictions == test.indices).mean() > 0.9


def test_checkpoint_architecture_cannot_be_a_timm_source_prefix():
    checkpoint = torch.load(STORED_CHECKPOINT)
    checkpoint["hyper_parameters"]["architecture"] = "local-dir:resnet18"
    torch.save(checkpoint, "invalid.ckpt")
    with pytest.raises(InputError, match="local-dir:resnet18"):
        load_classifier("invalid.ckpt")


def test_transfer_matrix_with_an_ensemble(advbench, photos):
    shutil.copy(STORED_CHECKPOINT, "a.ckpt")
    checkpoint = torch.load(STORED_CHECKPOINT)
    checkpoint["state_dict"]["network.0.0.weight"] += 0.1
    torch.save(checkpoint, "b.ckpt")
    first, second = (load_classifier(name) for name in ("a.ckpt", "b.ckpt"))
    images = torch.rand(2, 3, 32, 32)
    mean_logits = (first(images) + second(images)) / 2
    torch.testing.assert_close(build_ensemble([first, second])(images), mean_logits)

    common = ("data.path=photos", "logger=none")
    models = ("sources=[a.ckpt,a.ckpt+b.ckpt]", "targets=[a.ckpt,b.ckpt,b.ckpt+a.ckpt]")
    assert advbench("experiment=transfer_matrix", *models, *common, "hydra.run.dir=matrix")[0] == 0
    transfer = ("experiment=transfer", "targets=[b.ckpt]", "attack=strong_transfer", *common)
    assert advbench(*transfer, "model.name=a.ckpt", "hydra.run.dir=single")[0] == 0
    assert advbench(*transfer, "model.name=a.ckpt+b.ckpt", "hydra.run.dir=ensemble")[0] == 0
    assert "no test of transfer" not in read_notes("single")
    assert "no test of transfer" in read_notes("ensemble")
    expected = helpers.read_metrics("single")[f"success_rate/{second.name}"]
    assert helpers.read_metrics("matrix")["mean_success_rate"] == expected
    expected_archive = Path("single/adversarial.h5").read_bytes()
    assert Path("matrix/adversarial-0.h5").read_bytes() == expected_archive
