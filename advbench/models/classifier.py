"""A network together with its input preprocessing and class names."""

import copy
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from advbench.errors import InputError, check_argument
from advbench.images.preprocessing import InputPreprocessing
from advbench.models.adapters import (
    MODEL_DESCRIPTION,
    Model,
    adapt_network,
    get_model_name,
    is_model,
    iter_layers,
)
from advbench.models.config_classes import infer_classes
from advbench.models.eval_mode import use_eval_mode
from advbench.models.exported_network import ExportedNetwork, is_exported_module
from advbench.models.float32 import Float32Network
from advbench.models.outputs import select_scores

# "constructor" is a `model.module` without a checkpoint, and "module" is a user's ready model.
WeightsSource = Literal["pretrained", "advbench", "checkpoint", "constructor", "module"]

_input_size_factor = ContextVar("input_size_factor", default=1.0)


class Classifier(nn.Module):
    """Maps (N, C, H, W) images in [0, 1] to logits: resize without cropping, normalize, `network`.

    Args:
        network: Maps normalized images to class scores, in any form that `select_scores` accepts.
            It is a module, an exported program or a function.
        name: For display. None is the class or function name of `network`.
        preprocessing: The input size, crop and interpolation. None keeps each image's size.
        mean: Subtracted from the images; one value, or one per channel.
        std: Divides the centered images; one value, or one per channel.
        classes: The class names, in output order. None is a transformers model's `id2label`.
        trained_on: `fingerprint_source` of the training data, if known.
        weights_source: Where the weights came from.
        is_differentiable: False if the model has no input gradients.
        gradient_network: A differentiable equivalent of `network`, which gives the gradients.
        notes: Sentences that are added to the notes of each result.
        infers_channels: Whether `resolve_channels` may replace `preprocessing.channels`. It always
            may if `preprocessing` is None.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: Model,
        *,
        name: str | None = None,
        preprocessing: InputPreprocessing | None = None,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        classes: Sequence[str] | None = None,
        trained_on: str | None = None,
        weights_source: WeightsSource = "module",
        is_differentiable: bool = True,
        gradient_network: nn.Module | None = None,
        notes: Sequence[str] = (),
        infers_channels: bool = False,
    ) -> None:
        super().__init__()
        self.name = name or get_model_name(network)
        self.classes = classes or infer_classes(network)
        network = adapt_network(network)
        self.network = network
        self.infers_channels = infers_channels or preprocessing is None
        self.preprocessing = preprocessing or infer_preprocessing(network)
        self.trained_on = trained_on
        self.weights_source = weights_source
        self.is_differentiable = is_differentiable
        self.gradient_network = gradient_network
        self.notes = tuple(notes)
        if isinstance(network, Float32Network) or getattr(network, "converted_dtype", None):
            self.notes += (f"The weights of {self.name} were converted to float32 for this run.",)
        self.training = network.training
        device = next((t.device for t in (*network.parameters(), *network.buffers())), None)
        for key, values in (("mean", mean), ("std", std)):
            tensor = torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
            self.register_buffer(key, tensor, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        size = self.preprocessing.size
        if size is not None:
            size = scale_size(size, _input_size_factor.get())
        images = resize_images(images, size, self.preprocessing.interpolation)
        output = self.network((images - self.mean) / self.std)
        return _select_scores(output, images, len(self.classes) if self.classes else None)

    def build_gradient_model(self) -> Classifier:
        """The same classifier with `gradient_network` as its network; itself if it has none."""
        if self.gradient_network is None:
            return self
        model = Classifier(
            self.gradient_network,
            name=self.name,
            preprocessing=self.preprocessing,
            classes=self.classes,
        )
        model.mean = self.mean
        model.std = self.std
        return model


@contextmanager
def scale_input_size(factor: float) -> Iterator[None]:
    """Make every `Classifier` resize its input to `factor` times its `preprocessing.size`."""
    token = _input_size_factor.set(factor)
    try:
        yield
    finally:
        _input_size_factor.reset(token)


def scale_size(size: tuple[int, int], factor: float) -> tuple[int, int]:
    """(H, W) `size` times `factor`, rounded."""
    return round(size[0] * factor), round(size[1] * factor)


def fingerprint_source(source: str) -> str:
    """A hash that identifies a dataset's `source`, so that a checkpoint need not store a path."""
    return hashlib.sha256(os.fsencode(source)).hexdigest()[:16]


def as_classifier(model: Model, key: str = "model") -> Classifier:
    """Wrap a plain model, which then gets images in [0, 1] at their original size."""
    validate_module(model, key)
    return model if isinstance(model, Classifier) else Classifier(model)


def validate_module(model: object, key: str) -> None:
    """Raise a `ConfigError` for `key` unless `model` is a module, program or function."""
    check_argument(
        is_model(model),
        key,
        f"expected {MODEL_DESCRIPTION}, got {type(model).__name__}; its _target_ must be a "
        "module class, or a function that returns a model",
    )


def infer_preprocessing(network: Model) -> InputPreprocessing:
    """An exported program's static shape, or else no resizing.

    Images are grayscale if the first convolution has one input channel, and otherwise RGB.
    """
    # An ordinary module needs no wrapper here, which saves the copy of a half-precision one.
    if not isinstance(network, nn.Module) or is_exported_module(network):
        network = adapt_network(network)
    for layer in iter_layers(network):
        if isinstance(layer, ExportedNetwork):
            return InputPreprocessing(layer.size, layer.channels or 3)
        if isinstance(layer, nn.Conv2d):
            return InputPreprocessing(channels=1 if layer.in_channels == 1 else 3)
    return InputPreprocessing()


def resolve_channels(model: Classifier, pixels: np.ndarray) -> Classifier:
    """`model`, or a grayscale view of it if it fails on RGB images and accepts grayscale ones.

    The layers of a fully connected model do not determine its channel count.

    Args:
        pixels: One uint8 (H, W, C) image, after `model.preprocessing`.
    """
    if not model.infers_channels or model.preprocessing.channels == 1:
        return model
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    if any(layer.in_channels == 3 for layer in layers):
        return model
    images = torch.tensor(pixels, device=model.mean.device).permute(2, 0, 1)[None] / 255
    if _accepts_images(model, images) or not _accepts_images(model, images[:, :1]):
        return model
    grayscale_model = copy.copy(model)
    grayscale_model.preprocessing = replace(model.preprocessing, channels=1)
    return grayscale_model


def _accepts_images(model: Classifier, images: Tensor) -> bool:
    # With one image, the 3 scores that `view(-1, pixels)` gives could be those of 3 classes.
    batch = torch.cat([images, images]).contiguous()
    try:
        with torch.no_grad(), use_eval_mode(model):
            model(batch)
    except InputError, RuntimeError, ValueError, AssertionError:
        return False
    return True


# A leaf for torch.fx, which patches only the names in the module that registers them.
@fx.wrap
def _select_scores(output: Any, images: Tensor, class_count: int | None) -> Tensor:
    return select_scores(output, images, class_count)


# A leaf for torch.fx, which cannot trace the comparison of sizes, and would fold no batch norm.
@fx.wrap
def resize_images(images: Tensor, size: tuple[int, int] | None, mode: str) -> Tensor:
    """Resize differentiably to (H, W) `size`, with antialiasing. None keeps the size."""
    if size is None or images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode=mode, antialias=True).clamp(0, 1)
