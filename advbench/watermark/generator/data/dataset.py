"""Images of one size in memory, for training a generator or as the reference for its quality."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from advbench.errors import InputError
from advbench.images import ImageSet, InputPreprocessing, open_images
from advbench.watermark.codec.data.patches import extract_training_patches
from advbench.watermark.codec.models.watermark import Watermark

EMBEDDING_BATCH_SIZE = 1024
MAX_REFERENCE_IMAGES_PER_SAMPLE = 4


@dataclass(frozen=True)
class ImageDataset:
    """Images with optional class labels.

    Attributes:
        images_uint8: (N, H, W, 3).
        labels: (N,) class indices, or None for an unconditional generator.
        source: Where the images came from, for notes and the provenance.
    """

    images_uint8: np.ndarray
    labels: Tensor | None
    source: str

    @classmethod
    def load(cls, data: ImageSet, shape: tuple[int, int], class_count: int | None = None) -> Self:
        """Resize and crop `data` to `shape`. With a `class_count`, also read labels below it."""
        labels = None
        if class_count:
            labels = _read_class_indices(data)
            if labels.max() >= class_count:
                raise InputError(
                    f"{data.source} has class {labels.max()}; the model has 0 to {class_count - 1}"
                )
        images_uint8 = np.empty((len(data), *shape, 3), np.uint8)
        for indices, batch in data.iter_batches(InputPreprocessing(shape, interpolation="bicubic")):
            images_uint8[indices] = batch
        return cls(images_uint8, labels, data.source)

    @classmethod
    def from_example_images(cls, size: int) -> Self:
        """Random square patches of the built-in example images, which are too few by themselves."""
        data = open_images()
        patches = extract_training_patches(data.read(0, len(data)), len(data), size)
        images_uint8 = patches.permute(0, 2, 3, 1).contiguous().numpy()
        return cls(images_uint8, None, "patches of the example images")

    def __len__(self) -> int:
        return len(self.images_uint8)

    def embed_watermark(self, watermark: Watermark) -> Self:
        """A copy with `watermark` in every image."""
        watermarked = np.empty_like(self.images_uint8)
        for start in range(0, len(self), EMBEDDING_BATCH_SIZE):
            batch = slice(start, start + EMBEDDING_BATCH_SIZE)
            watermarked[batch] = watermark.embed(self.images_uint8[batch])
        return replace(self, images_uint8=watermarked)

    def to_tensors(self) -> list[Tensor]:
        """The uint8 (N, 3, H, W) images, followed by the labels if there are any."""
        images = torch.from_numpy(self.images_uint8).permute(0, 3, 1, 2)
        return [images] if self.labels is None else [images, self.labels]

    def describe(self) -> dict[str, Any]:
        """The dataset's entry in the provenance."""
        sha256 = hashlib.sha256(self.images_uint8.data).hexdigest()
        return {"source": self.source, "images": len(self), "sha256": sha256}


def load_reference_images(
    reference: ImageSet | None, dataset: ImageDataset, sample_count: int, seed: int
) -> ImageDataset:
    """`reference` at the size of the training `dataset`, or if it is None a subset of `dataset`."""
    if reference is not None:
        return ImageDataset.load(reference, dataset.images_uint8.shape[1:3])
    max_count = MAX_REFERENCE_IMAGES_PER_SAMPLE * sample_count
    indices = np.random.default_rng(seed).permutation(len(dataset))[:max_count]
    return ImageDataset(dataset.images_uint8[indices], None, dataset.source)


def count_classes(data: ImageSet | None) -> int:
    """The class count of a new model for `data`. It could not generate a class without images."""
    image_counts = _read_class_indices(data).bincount()
    if not image_counts.all():
        raise InputError(
            f"data.path has no image of class {image_counts.argmin()}; number the classes from 0 "
            "without gaps, or raise data.limit"
        )
    return len(image_counts)


def _read_class_indices(data: ImageSet | None) -> Tensor:
    """The (N,) labels of `data`. Class names are numbered in alphabetical order."""
    if data is None or data.labels is None:
        raise InputError(
            "a class-conditional model needs labels: set data.labels=true, and give class "
            "directories, a labels.csv or an HDF5 file with labels"
        )
    labels = np.array(data.labels[: len(data)])
    if labels.dtype.kind != "i":
        labels = np.searchsorted(np.unique(np.array(data.labels)), labels)
    if labels.min() < 0:
        raise InputError(f"{data.source} has the class {labels.min()}; classes start at 0")
    return torch.from_numpy(labels)
