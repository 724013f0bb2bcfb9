"""Labeled images that are already in memory."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from advbench.images.datasets.base import ImageSet


class InMemoryImageSet(ImageSet):
    """uint8 (N, H, W, C) `pixels`, and their class `indices`, with shape (N,)."""

    def __init__(
        self,
        pixels: np.ndarray,
        indices: np.ndarray,
        files: Sequence[str],
        source: str,
        class_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(files, source=source, labels=indices.tolist(), class_names=class_names)
        self.pixels = pixels
        self.indices = indices

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.pixels[start:stop]

    def save(self, path: Path) -> None:
        """Write a new HDF5 file that `open_images` reads."""
        with h5py.File(path, "x") as file:
            file.update(images=self.pixels, labels=self.indices)
            if self.class_names:
                file["labels"].attrs["names"] = [*self.class_names]

    def __getitem__(self, sample_indices: np.ndarray) -> InMemoryImageSet:
        files = [self.files[index] for index in sample_indices]
        subset = InMemoryImageSet(
            self.pixels[sample_indices],
            self.indices[sample_indices],
            files,
            self.source,
            self.class_names,
        )
        return subset.inherit_metadata(self, sample_indices)
