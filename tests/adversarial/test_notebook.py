"""`evaluate`, against the command and against a linear model's closed form."""

import json
import random
import tracemalloc
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, WeightedRandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

from advbench.adversarial import FGSM, PGD, Classifier, evaluate
from advbench.errors import ConfigError
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.images.datasets.tensors import TensorImageSet
from advbench.results import Metric, Result
from advbench.results.writer import write_metrics
from tests import helpers

MODEL = helpers.build_linear_model(classes=4)
PIXELS = helpers.make_random_images(23, side=8)
IMAGES = helpers.to_float_images(PIXELS)
LABELS = MODEL(IMAGES).argmax(1)
LABELS[:3] = (LABELS[:3] + 1) % 4
DATASET = TensorDataset(IMAGES, LABELS)
ATTACK = PGD(eps=2 / 255, steps=5)
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
NORMALIZE = transforms.Normalize(MEAN, STD)


class SampleStream(IterableDataset):
    def __iter__(self):
        return zip(IMAGES, LABELS.tolist(), strict=True)


class NoisyDataset(TensorDataset):
    def __getitem__(self, index):
        return torch.randint(256, (3, 8, 8)) / 255, 0


DATA_FACTORIES = {
    "pair": lambda: (IMAGES, LABELS),
    "uint8 NHWC": lambda: (PIXELS, LABELS.tolist()),
    "float64 NHWC": lambda: (PIXELS / 255, LABELS.numpy()),
    "one-hot": lambda: (IMAGES, nn.functional.one_hot(LABELS, 4).float()),
    "label column": lambda: (IMAGES, LABELS[:, None]),
    "PIL pair": lambda: ([*map(Image.fromarray, PIXELS)], LABELS),
    "dataset": lambda: DATASET,
    "shuffled": lambda: DataLoader(DATASET, 5, shuffle=True, drop_last=True),
    "workers": lambda: DataLoader(DATASET, 1, num_workers=1),
    "unbatched": lambda: DataLoader(DATASET, None),
    "generator": lambda: (batch for batch in DataLoader(DATASET, 11)),
    "two batches": lambda: [*DataLoader(DATASET, 12)],
    "iterable dataset": SampleStream,
    "iterable loader": lambda: DataLoader(SampleStream(), 3),
    "PIL dicts": lambda: [
        {"image": Image.fromarray(pixels), "label": int(label)}
        for pixels, label in zip(PIXELS, LABELS, strict=True)
    ],
    "dict loader": lambda: DataLoader([{"pixel_values": x, "labels": y} for x, y in DATASET], 4),
    "image set": lambda: InMemoryImageSet(PIXELS, LABELS.numpy(), [*map(str, range(23))], "set"),
}


@pytest.fixture(scope="module")
def expected():
    return evaluate(MODEL, IMAGES, LABELS, attack=ATTACK)


@pytest.mark.parametrize("name", DATA_FACTORIES)
def test_every_container_gives_the_same_result(name, expected):
    result = evaluate(MODEL, DATA_FACTORIES[name](), attack=ATTACK)
    assert result.metrics["clean_accuracy"].value == 20 / 23
    assert result.metrics == expected.metrics
    assert result.samples == expected.samples
    assert result.notes == expected.notes


def test_default_attack_matches_the_closed_form():
    model = helpers.build_linear_model(classes=2)
    images = helpers.to_float_images(helpers.make_random_images(12, side=8, low=9, high=247))
    logits = model(images)
    margins = (logits[:, 0] - logits[:, 1]).abs()
    is_robust = margins > 8 / 255 * (model[1].weight[0] - model[1].weight[1]).abs().sum()
    result = evaluate(model, images, logits.argmax(1))
    assert 0 < is_robust.sum() < 12
    assert result.metrics["robust_accuracy"].value == is_robust.sum().item() / 12
    assert "curve" in result.tables


def test_metrics_equal_those_of_the_command(advbench):
    with h5py.File("data.h5", "w") as file:
        file.update(images=PIXELS, labels=LABELS.numpy())
    code, _, errors = advbench(
        *("experiment=attack", "model._target_=tests.helpers.build_linear_model"),
        *("+model.classes=4", "data.path=data.h5", "attack.eps=2/255", "attack.steps=5"),
        *("seed=3", "hydra.run.dir=run"),
    )
    assert code == 0, errors
    command_metrics = json.loads(Path("run/metrics.json").read_text())
    for data in (DataLoader(DATASET, 7, shuffle=True), "data.h5"):
        write_metrics(Path("call.json"), evaluate(MODEL, data, attack=ATTACK, seed=3).metrics)
        assert json.loads(Path("call.json").read_text()) == command_metrics
    assert sum(int(row["count"]) for row in helpers.read_table("run/classes.csv")) == 23


def test_call_is_repeatable_and_has_no_side_effects(tmp_path):
    model = helpers.build_cnn().train()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    loader = DataLoader(DATASET, 4, shuffle=True, generator=torch.Generator())
    states = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    first, second = (evaluate(model, loader, attack=ATTACK, limit=9, seed=1) for _ in range(2))
    assert first.samples == second.samples
    assert len(first.samples["file"]) == 9
    assert first.samples["file"] != [*map(str, range(9))]
    assert first.samples["label"] == [LABELS[int(index)] for index in first.samples["file"]]
    assert states[0] == random.getstate()
    assert states[1] == np.random.get_state()[1].tolist()
    assert states[2] == torch.get_rng_state().tolist()
    assert all(module.training for module in model.modules())
    assert all(torch.equal(weights[name], value) for name, value in model.state_dict().items())
    assert ATTACK.seed == 0
    assert not [*tmp_path.iterdir()]


def test_limit_does_not_modify_an_image_set():
    data = DATA_FACTORIES["image set"]()
    assert evaluate(MODEL, data, attack=ATTACK, limit=5).metrics["clean_accuracy"].n == 5
    assert len(data) == 23


@pytest.mark.parametrize("images", [NORMALIZE(IMAGES), IMAGES, PIXELS])
def test_mean_and_std_equal_normalization_in_the_model(images):
    labels = MODEL(NORMALIZE(IMAGES)).argmax(1)
    reference = evaluate(nn.Sequential(NORMALIZE, MODEL), IMAGES, labels, attack=ATTACK)
    for model in (MODEL, Classifier(MODEL, mean=MEAN, std=STD)):
        result = evaluate(model, images, labels, attack=ATTACK, mean=MEAN, std=STD)
        assert result.metrics == reference.metrics
        assert result.metrics["clean_accuracy"].value == 1


@pytest.mark.parametrize(
    ("data", "options", "key"),
    [
        ((NORMALIZE(IMAGES), LABELS), {}, "data"),
        ((NORMALIZE(IMAGES), LABELS), {"mean": 0.5, "std": 0.5}, "data"),
        ((IMAGES * 255, LABELS), {}, "data"),
        ((IMAGES / 255, LABELS), {}, "data"),
        ((IMAGES * torch.nan, LABELS), {}, "data"),
        ((IMAGES, LABELS[1:]), {}, "labels"),
        ((IMAGES, torch.full((23, 4), 0.25)), {}, "labels"),
        (DATASET, {"labels": LABELS}, "labels"),
        (iter([]), {}, "data"),
        ([{"photo": IMAGES[0]}], {}, "data"),
        (DataLoader(DATASET, sampler=WeightedRandomSampler([1] * 23, 23)), {}, "data"),
        (DATASET, {"mean": MEAN}, "std"),
        (DATASET, {"limit": 0}, "limit"),
        (DATASET, {"attack": "pgd"}, "attack"),
    ],
)
def test_invalid_input_raises(data, options, key):
    with pytest.raises(ConfigError) as error:
        evaluate(MODEL, data, **{"attack": ATTACK, **options})
    assert error.value.key == key


def test_rounding_and_augmentation_are_reported(expected):
    result = evaluate(MODEL, (IMAGES + 0.001).clamp(0, 1), LABELS, attack=ATTACK)
    assert result.metrics == expected.metrics
    assert "rounded to 8 bits" in result.notes[-1]
    loader = DataLoader(NoisyDataset(IMAGES), 4)
    first, second = (evaluate(MODEL, loader, attack=ATTACK) for _ in range(2))
    assert "random augmentation" in first.notes[-1]
    assert first.samples == second.samples


def test_unlabeled_data_has_a_caveat():
    for data in (IMAGES, DataLoader(TensorDataset(IMAGES), 4), DataLoader(IMAGES, 4)):
        result = evaluate(MODEL, data, attack=ATTACK)
        assert result.metrics["robust_accuracy"].caveats == ("model_labels",)
        assert result.metrics["robust_accuracy"].n == 23
        assert "on the model's own labels" in str(result)


@pytest.mark.parametrize("has_convolution", [True, False])
def test_grayscale_images_keep_one_channel(has_convolution):
    first_layer = nn.Conv2d(1, 1, 1) if has_convolution else nn.Identity()
    model = nn.Sequential(first_layer, nn.Flatten(), nn.Linear(64, 3))
    labels = model(IMAGES[:, :1]).argmax(1)
    for images in (IMAGES[:, :1], IMAGES[:, 0]):
        result = evaluate(model, DataLoader(TensorDataset(images, labels), 3), attack=FGSM())
        assert result.metrics["clean_accuracy"].value == 1


def test_image_folder_classes_are_matched_by_name(tmp_path):
    helpers.save_images(tmp_path, ["cat/a.png", "dog/b.png"], side=8)
    model = Classifier(MODEL, classes=["ant", "dog", "bee", "cat"])
    result = evaluate(model, ImageFolder(tmp_path), attack=ATTACK)
    assert result.samples["label"] == [3, 1]


def test_images_are_stored_as_uint8():
    samples = ((np.zeros((3, 64, 64), np.float32), 0) for _ in range(1000))
    tracemalloc.start()
    TensorImageSet(samples)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.5 * 1000 * 3 * 64 * 64


def test_display_escapes_text_and_omits_tables():
    metric = Metric(0.25, 40, (0.125, 0.5), unit="fraction")
    result = Result({"<b>": metric}, "<b>", {"keys": {"key": ["hunter2"]}}, notes=["<script>"])
    assert repr(result).splitlines()[1].split() == ["<b>", "25.0%", "12.5%", "to", "50.0%", "40"]
    html = result._repr_html_()
    assert "12.5% to 50.0%" in html
    assert "&lt;script&gt;" in html
    assert "<b>" not in html
    assert "hunter2" not in html + repr(result)
    assert not hasattr(replace(result, tables={}), "samples")


def test_samples_convert_to_a_data_frame(expected):
    frame = pytest.importorskip("pandas").DataFrame(expected.samples)
    assert frame["label"].tolist() == LABELS.tolist()
    assert (frame["prediction"] == frame["label"]).mean() == expected.metrics[
        "robust_accuracy"
    ].value
