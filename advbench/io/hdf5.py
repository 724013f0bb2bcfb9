"""Checks on what an array file declares, before any of it is read."""

import math
from pathlib import Path

import h5py
import numpy as np

from advbench.errors import InputError

# Twice what deflate can reach. A file that declares more never had its values written.
MAX_COMPRESSION_RATIO = 2048


def check_declared_size(path: Path, name: str, size: int) -> None:
    """Raise `InputError` if the array `name` declares more bytes than `path` can hold."""
    if size > MAX_COMPRESSION_RATIO * (file_size := path.stat().st_size):
        raise InputError(
            f"{path}: {name} declares {size:,} bytes, but the file has only {file_size:,}; was it "
            "written to the end?"
        )


def get_local_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """A dataset stored in this file. An external one could read any of the user's files."""
    path = Path(file.filename)
    node = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if node is not None and not isinstance(node, h5py.Dataset):
        raise InputError(f"{path}: {name} is not a dataset")
    if node is None or node.external or node.is_virtual:
        raise InputError(f"{path}: {name} is a link, or is stored in other files; copy it in")
    value_count = max(math.prod(node.shape or ()), math.prod(node.chunks or ()))
    check_declared_size(path, name, value_count * node.dtype.itemsize)
    return node


def read_class_names(labels: object) -> list[str] | None:
    """The class names in the attribute `names`, if `labels` is a dataset that has it."""
    if not isinstance(labels, h5py.Dataset) or "names" not in labels.attrs:
        return None
    names = np.ravel(labels.attrs["names"])
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]
