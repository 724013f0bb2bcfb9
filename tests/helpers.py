"""Small models and data for the tests."""

import csv
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
# A 64-bit codec that was trained on CIFAR-10 with the default settings, and a key for it.
CODEC_PATH = Path(__file__).parent / "stored" / "watermark-format-1" / "model.ckpt"
KEY_PATH = CODEC_PATH.with_name("key.json")
KEY_OVERRIDES = (f"checkpoint={CODEC_PATH}", f"key_file={KEY_PATH}", "logger=none")
# A fast command, on the `photos` fixture.
FAST_ATTACK_OVERRIDES = (
    "experiment=attack",
    "model._target_=tests.helpers.build_cnn",
    "data.path=photos",
    "logger=none",
)


def build_cnn(classes: int = 5, seed: int = 0):
    """Smooth, so that rounding cannot flip a gradient, and with batch norms that do something."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Tanh()),
        *(nn.Conv2d(8, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8), nn.Tanh()),
        *(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(128, classes)),
    )
    return fit_batch_norm_statistics(model)


@torch.no_grad()
def fit_batch_norm_statistics(model, side=16):
    for _ in range(30):
        model.train()(torch.rand(8, 3, side, side))
    return model.eval()


def build_linear_model(classes=2, seed=0, side=8):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * side * side, classes)).eval()


def make_random_images(count, side=16, seed=0, low=0, high=256):
    return np.random.default_rng(seed).integers(low, high, (count, side, side, 3), dtype=np.uint8)


def to_float_images(array):
    return torch.from_numpy(array).permute(0, 3, 1, 2).contiguous() / 255


def make_labeled_batch(model, count, side=16, **options):
    images = to_float_images(make_random_images(count, side, **options))
    with torch.no_grad():
        return images, model(images).argmax(1)


def save_images(directory, names, side=16):
    arrays = make_random_images(len(names), side)
    for name, array in zip(names, arrays, strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(array).save(directory / name)
    return arrays


class ModelWrapper(nn.Module):
    """`model`, with a function before it and one after it."""

    def __init__(self, model, before=None, after=None):
        super().__init__()
        self.model, self.before, self.after = model, before or nn.Identity(), after or nn.Identity()

    def forward(self, images):
        return self.after(self.model(self.before(images)))


def read_metrics(directory):
    metrics = json.loads(Path(directory, "metrics.json").read_text(encoding="utf-8"))
    return {name: metric["value"] for name, metric in metrics.items()}


def read_table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
