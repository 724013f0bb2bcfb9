"""HDF5 files with `images`, and optionally `labels` and `targets`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from advbench.errors import InputError, get_first_line
from advbench.images.datasets.base import ImageSet
from advbench.io.fingerprint import record_input
from advbench.io.hdf5 import get_local_dataset, read_class_names

DATASET_NAMES = ("images", "labels", "targets")
# What h5py raises for a damaged file. TypeError is for a data type that NumPy lacks.
H5PY_ERRORS = (OSError, KeyError, RuntimeError, TypeError, UnicodeError)


class Hdf5ImageSet(ImageSet):
    """`images` is uint8, with shape (N, H, W, C), (N, C, H, W) or (N, H, W)."""

    def __init__(self, path: Path) -> None:
        self._path = path
        record_input(path)
        with self._open_file() as file:
            names = list(file)
            datasets = {
                name: get_local_dataset(file, name) for name in DATASET_NAMES if name in names
            }
            images = datasets.pop("images", None)
            layout: tuple[np.dtype, tuple[int, ...]] | None
            layout = None if images is None else (images.dtype, images.shape or ())
            columns = {name: np.asarray(dataset[()]) for name, dataset in datasets.items()}
            label_names = read_class_names(datasets.get("labels"))
        if layout is None:
            raise InputError(f"{path} has no dataset `images`, only {', '.join(map(str, names))}")
        dtype, shape = layout
        is_color = len(shape) == 4 and {shape[1], shape[3]} & {1, 3}
        if dtype != np.uint8 or not (is_color or len(shape) == 3) or 0 in shape[1:]:
            raise InputError(
                f"{path}: images are {dtype} {shape}; store them as uint8 "
                "(N, H, W, 3), (N, 3, H, W) or (N, H, W)"
            )
        super().__init__(
            [str(index) for index in range(shape[0])],
            source=path,
            labels=self._to_class_indices(columns.get("labels"), "labels"),
            targets=self._to_class_indices(columns.get("targets"), "targets"),
            class_names=label_names,
        )

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._open_file() as file:
            images = file["images"][start:stop]
        if images.ndim == 3:
            return images[..., None]
        return images if images.shape[3] in (1, 3) else images.transpose(0, 2, 3, 1)

    @contextmanager
    def _open_file(self) -> Iterator[h5py.File]:
        """The block must contain only h5py calls, as its errors are blamed on the file."""
        try:
            with h5py.File(self._path) as file:
                yield file
        except H5PY_ERRORS as error:
            raise InputError(f"cannot read {self._path}: {get_first_line(error)}") from error

    def _to_class_indices(self, values: np.ndarray | None, name: str) -> list[int] | None:
        if values is None:
            return None
        is_vector = values.ndim > 0 and values.size == len(values)
        if not is_vector or values.dtype.kind not in "iubf" or np.any(values % 1 != 0):
            raise InputError(f"{self._path}: {name} must hold one integer per image")
        return values.astype(np.int64).ravel().tolist()
