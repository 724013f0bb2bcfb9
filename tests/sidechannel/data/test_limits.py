"""Size limits, and files that would run code or read other files."""

import struct
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from advbench.errors import InputError
from advbench.images import open_images
from advbench.sidechannel import open_traces
from advbench.sidechannel.data import dataset
from advbench.sidechannel.data.formats.lazy_arrays import PickledArrayError
from tests.sidechannel.data.trace_files import TRACES, save_hdf5, save_raw_trs, write_text_file


def test_pickles_are_never_loaded():
    class MaliciousPickle:
        def __reduce__(self):
            return Path("ran").touch, ()

    np.save("traces.npy", np.array([MaliciousPickle()], object))
    with pytest.raises(PickledArrayError, match=r"traces.npy"):
        open_traces("traces.npy")
    assert not Path("ran").exists()


def test_batches_use_bounded_memory(monkeypatch):
    monkeypatch.setattr(dataset, "VALUES_PER_BATCH", 2**16)
    np.savez_compressed("big.npz", traces=np.ones((20_000, 1000), np.int8))
    tracemalloc.start()
    total = sum(int(batch.sum()) for _, batch in open_traces("big.npz").batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 20_000_000
    assert peak < 2_000_000


def save_oversized_hdf5(name, shape):
    with h5py.File(
        save_hdf5("a.h5", **({} if name == "traces" else {"traces": TRACES})), "a"
    ) as file:
        file.create_dataset(name, shape, "u1", chunks=True)
    return "a.h5"


def save_oversized_npy():
    with Path("traces.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    return "traces.npy"


def save_oversized_npz(method=zipfile.ZIP_DEFLATED, declared_size=None):
    with zipfile.ZipFile("a.npz", "w", method) as archive:
        archive.write(save_oversized_npy())
        archive.filelist[0].file_size = declared_size or archive.filelist[0].file_size
    return "a.npz"


def save_oversized_mat(size):
    savemat("a.mat", {"traces": TRACES})
    content = Path("a.mat").read_bytes()
    Path("a.mat").write_bytes(
        content.replace(struct.pack("<ii", 12, 40), struct.pack("<ii", size, size))
    )
    return "a.mat"


@pytest.mark.parametrize(
    ("save", "pattern"),
    [
        (lambda: save_oversized_hdf5("traces", (10**12, 100)), "declares"),
        (lambda: save_oversized_hdf5("traces", (10**12,)), "declares"),
        (lambda: save_oversized_hdf5("inputs", (12, 10**11)), "declares"),
        (save_oversized_npy, "truncated"),
        (save_oversized_npz, "truncated"),
        (lambda: save_oversized_npz(declared_size=2**40), "the limit is"),
        (lambda: save_oversized_npz(zipfile.ZIP_BZIP2), "deflate"),
        (lambda: save_oversized_mat(2**30), "the limit is"),
        (lambda: save_oversized_mat(2**15), "declares"),
        (lambda: save_raw_trs(2**31 - 1, 2**20, 16), "truncated"),
        (lambda: save_raw_trs(1, -16, 15), "-16"),
    ],
)
def test_oversized_declaration_is_rejected_before_allocation(save, pattern):
    path = save()
    tracemalloc.start()
    with pytest.raises(InputError, match=pattern):
        open_traces(path).field("inputs")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("io.delimited.MAX_LINE_CHARACTERS", 5),
        ("sidechannel.data.formats.csv_table.MAX_TEXT_LINES", 1),
        ("sidechannel.data.formats.csv_table.MAX_TEXT_CHARACTERS", 5),
        ("sidechannel.data.dataset.MAX_SAMPLES", 1),
        ("sidechannel.data.dataset.MAX_FIELD_VALUES", 3),
    ],
)
def test_text_and_fields_have_limits(limit, value, monkeypatch):
    monkeypatch.setattr(f"advbench.{limit}", value)
    with pytest.raises(InputError, match="limit"):
        open_traces(write_text_file("a.csv", "Title\na,b\n1,2\n3,4\n"), inputs="a.csv").field(
            "inputs"
        )


@pytest.mark.parametrize("storage_type", ["link", "storage", "virtual"])
@pytest.mark.parametrize(
    ("name", "open_dataset"), [("traces", open_traces), ("images", open_images)]
)
def test_hdf5_external_references_are_rejected(storage_type, name, open_dataset):
    other_file = save_hdf5("private.h5", values=np.ones((2, 4, 4), np.uint8))
    with h5py.File("a.h5", "w") as file:
        if storage_type == "link":
            file[name] = h5py.ExternalLink(other_file, "values")
        elif storage_type == "storage":
            file.create_dataset(name, (2, 4, 4), "u1", external=[(other_file, 0, 32)])
        else:
            layout = h5py.VirtualLayout((2, 4, 4), "u1")
            layout[:] = h5py.VirtualSource(other_file, "values", (2, 4, 4))
            file.create_virtual_dataset(name, layout)
    with pytest.raises(InputError, match=f"{name}.*link"):
        open_dataset("a.h5")


@pytest.mark.parametrize("shape", [(10**12, 8, 8), (10**12, 0, 0)])
def test_oversized_image_declaration_is_rejected(shape):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("images", shape, "u1")
    with pytest.raises(InputError, match=r"a.h5.*images"):
        open_images("a.h5")
