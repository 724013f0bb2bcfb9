"""The interface of every image dataset."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Self

import numpy as np

from advbench.errors import InputError
from advbench.images.preprocessing import InputPreprocessing
from advbench.io.secrecy import Sensitivity
from advbench.results.types import Caveat
from advbench.validation import PositiveInt, validate_ranges

# A class index, or a class name that is still to be matched with a model's classes.
Label = int | str

# The default batch holds this many pixels, so that its memory does not depend on the image size.
BATCH_PIXELS = 32 * 224 * 224
MAX_BATCH_SIZE = 512


class ImageSet(ABC):
    """Named images that are read a batch at a time. A subclass implements `read`.

    Args:
        files: One name per image.
        source: Where the images come from, for messages and the provenance.
        labels: One class index or name per image. None means that they are unlabeled.
        targets: The class that a targeted attack aims for, per image.
        class_names: The names that integer labels stand for, if the dataset declares them.

    Attributes:
        notes: Sentences that are added to the notes of each result.
        caveats: Added to each metric that depends on the labels.
        sensitivity: Determines where results that show the images or their names may be published.
        subjects: One subject id per image, if images are clustered.
        stored_labels: The stored labels, which a copy of the dataset keeps even if `select` drops
            `labels`.
        batch_size: None derives it from the image size.
    """

    notes: Sequence[str] = ()
    caveats: Sequence[Caveat] = ()
    sensitivity: Sensitivity = "public"
    subjects: Sequence[str] | np.ndarray | None = None

    def __init__(
        self,
        files: Sequence[str],
        *,
        source: Path | str,
        labels: Sequence[Label] | None = None,
        targets: Sequence[Label] | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        if not len(files):
            raise InputError(f"{source} holds no images")
        for name, column in (("labels", labels), ("targets", targets)):
            if column is not None and len(column) != len(files):
                raise InputError(f"{source} holds {len(files)} images but {len(column)} {name}")
        self.files = files
        self.source = str(source)
        self.labels = labels
        self.targets = targets
        self.class_names = class_names
        self.stored_labels = labels
        self.batch_size: int | None = None
        self._count = len(files)

    @abstractmethod
    def read(self, start: int, stop: int) -> Iterable[np.ndarray]:
        """Images `start` to `stop`, each uint8 (H, W, 1 or 3), at their own sizes."""

    def __len__(self) -> int:
        return self._count

    @validate_ranges
    def select(
        self, *, limit: PositiveInt | None, labels: bool, batch_size: PositiveInt | None
    ) -> Self:
        """Apply, in place, the options of `open_images` that are common to all layouts."""
        self._count = min(self._count, limit or self._count)
        self.batch_size = batch_size
        if self.subjects is not None:
            self.subjects = self.subjects[: self._count]
        if not labels:
            self.labels = None
        return self

    def inherit_metadata(self, parent: ImageSet, indices: Iterable[int] | None = None) -> Self:
        """Copy `sensitivity` and `subjects` from the dataset that this one is derived from.

        `indices` holds each image's index in `parent`; None means the same images in order.
        """
        self.sensitivity = parent.sensitivity
        if parent.subjects is not None:
            parent_indices = range(len(self)) if indices is None else indices
            self.subjects = [parent.subjects[index] for index in parent_indices]
        return self

    def get_first_image(self, geometry: InputPreprocessing) -> np.ndarray:
        return geometry.resize_and_crop(next(iter(self.read(0, 1))))

    def iter_same_size_batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Like `iter_batches`, but without resizing: a batch ends where the image size changes."""
        chunks = (
            self.read(start, min(start + MAX_BATCH_SIZE, len(self)))
            for start in range(0, len(self), MAX_BATCH_SIZE)
        )
        start = 0
        for shape, images in groupby(chain.from_iterable(chunks), np.shape):
            while batch := list(islice(images, self._get_batch_size(shape))):
                yield slice(start, start + len(batch)), np.array(batch, order="C")
                start += len(batch)

    def iter_batches(
        self, geometry: InputPreprocessing, size_factor: int = 1
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each batch's slice of the dataset, and its preprocessed uint8 (N, H, W, C) images.

        `size_factor` multiplies the default batch size, but not an explicit `batch_size`.
        """
        shape = self.get_first_image(geometry).shape
        batch_size = self.batch_size or size_factor * self._get_batch_size(shape)
        for start in range(0, len(self), batch_size):
            stop = min(start + batch_size, len(self))
            batch = np.empty((stop - start, *shape), dtype=np.uint8)
            images = map(geometry.resize_and_crop, self.read(start, stop))
            for index, image in zip(range(start, stop), images, strict=True):
                if image.shape != shape:
                    raise InputError(
                        f"{self.files[index]} differs in size from {self.files[0]}, and the "
                        "model states no input size; set model.size"
                    )
                batch[index - start] = image
            yield slice(start, stop), batch

    def _get_batch_size(self, image_shape: tuple[int, ...]) -> int:
        pixel_count = image_shape[0] * image_shape[1]
        return self.batch_size or min(MAX_BATCH_SIZE, max(1, BATCH_PIXELS // pixel_count))
