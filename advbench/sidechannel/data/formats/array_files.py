"""Files of named arrays: HDF5 (with eShard's and ASCAD's layouts), NumPy's and MATLAB's."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from advbench.errors import InputError
from advbench.io.hdf5 import check_declared_size, get_local_dataset, read_class_names
from advbench.sidechannel.data.dataset import check_size
from advbench.sidechannel.data.formats.lazy_arrays import NamedArrays, open_archive, open_zipped_npy
from advbench.sidechannel.data.formats.read_errors import H5PY_ERRORS, ErrorTypes, translate_errors

# SciPy's parser fails with whichever exception a corrupt length or type code causes.
MAT_ERRORS: ErrorTypes = (
    *(ValueError, TypeError, LookupError, ArithmeticError, NotImplementedError),
    *(UnboundLocalError, zlib.error),
)


@dataclass(frozen=True)
class Hdf5Array:
    """A dataset, or one `field` of a compound dataset. MATLAB stores the axes in reverse."""

    path: Path
    dataset: h5py.Dataset
    shape: tuple[int, ...]
    field: str | None
    is_matlab: bool

    def __getitem__(self, rows: slice) -> np.ndarray:
        with translate_errors(self.path, H5PY_ERRORS):
            if self.field is not None:
                return self.dataset.fields(self.field)[rows]
            return self.dataset[..., rows].T if self.is_matlab else self.dataset[rows]

    def read_class_names(self) -> list[str] | None:
        with translate_errors(self.path, H5PY_ERRORS):
            return read_class_names(self.dataset)


def list_hdf5_arrays(path: Path) -> NamedArrays:
    """The datasets by path. A field of a compound dataset is named DATASET/FIELD."""
    arrays: NamedArrays = {}
    links: dict[str, object] = {}
    # h5py turns an error during the traversal into SystemError.
    with translate_errors(path, (*H5PY_ERRORS, SystemError)):
        file = h5py.File(path)
        file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(name, str):  # h5py gives bytes for a name that is not UTF-8.
            continue
        if isinstance(link, h5py.ExternalLink):
            # Opening it raises an error that explains why links are rejected.
            arrays[name] = partial(_open_dataset, path, file, name, None)
        elif isinstance(link, h5py.HardLink):
            for field in _list_fields(path, file, name):
                key = name if field is None else f"{name}/{field}"
                arrays[key] = partial(_open_dataset, path, file, name, field)
    return arrays


def _list_fields(path: Path, file: h5py.File, name: str) -> Sequence[str | None]:
    """A compound dataset's field names, [None] for another array, and [] for anything else."""
    with translate_errors(path, H5PY_ERRORS):
        node = file[name]
        if not isinstance(node, h5py.Dataset) or "MATLAB_empty" in node.attrs:
            return []
        # Reading the shape of a virtual dataset may open the files that it refers to.
        return (node.dtype.names or [None]) if node.is_virtual or node.shape else []


def _open_dataset(path: Path, file: h5py.File, name: str, field: str | None) -> Hdf5Array:
    with translate_errors(path, H5PY_ERRORS):
        dataset = get_local_dataset(file, name)
        shape = dataset.shape
        is_matlab = field is None and "MATLAB_class" in dataset.attrs
    if field is not None:
        shape = (*shape, *dataset.dtype[field].shape)
    return Hdf5Array(path, dataset, shape[::-1] if is_matlab else shape, field, is_matlab)


def list_mat_arrays(path: Path) -> NamedArrays:
    """The variables of a MATLAB file. Version 7.3 is HDF5; older ones are loaded into memory."""
    if h5py.is_hdf5(path):
        return list_hdf5_arrays(path)
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    error_types = (MatReadError, *MAT_ERRORS)

    def load_variable(name: str, shape: tuple[int, ...], matlab_class: str) -> np.ndarray:
        # The size of these classes is unknown until they are loaded.
        if matlab_class in ("cell", "struct", "object", "sparse", "function", "opaque"):
            raise InputError(
                f"{path}: {name} is a {matlab_class} array; save a numeric or char matrix"
            )
        check_size(shape, f"{path}: {name}")
        check_declared_size(path, name, math.prod(shape))
        with translate_errors(path, error_types):
            return np.asarray(loadmat(path, variable_names=[name])[name])

    with translate_errors(path, error_types):
        variables = whosmat(path)
    return {name: partial(load_variable, name, *details) for name, *details in variables}


def list_npz_arrays(path: Path) -> NamedArrays:
    """The members of a NumPy archive."""
    archive = open_archive(path)
    return {
        member.removesuffix(".npy"): partial(open_zipped_npy, archive, member)
        for member in archive.namelist()
    }
