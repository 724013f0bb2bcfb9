"""What the trace readers report to the fingerprint, and which exceptions they translate."""

from pathlib import Path

import numpy as np
import pytest

from advbench.errors import InputError
from advbench.io.fingerprint import Fingerprint
from advbench.sidechannel import open_traces
from tests.sidechannel.data.trace_files import (
    FORMAT_WRITERS,
    TRACES,
    save_zarr_project,
)


def record_state(path, **options):
    fingerprint = Fingerprint()
    with fingerprint.record():
        open_traces(path, **options)
    return fingerprint.state_dict()


@pytest.mark.parametrize(
    ("save", "sibling"),
    [
        (FORMAT_WRITERS["npy"], "Plaintext.npy"),
        (FORMAT_WRITERS["npy"], "key.txt"),
        (FORMAT_WRITERS["cwp"], "cw/data/b_traces.npy"),
        (FORMAT_WRITERS["cwp"], "cw/data/a_keylist.npy"),
        (save_zarr_project, "projects/capture/traces/c/2/0"),
        (lambda: save_zarr_project().parent, "projects/capture/keys/c/0/0"),
    ],
)
def test_a_changed_or_new_sibling_changes_the_fingerprint(save, sibling):
    state = record_state(save())
    Path("unrelated.npy").write_text("new")
    assert not Fingerprint().find_changes(state)
    Path(sibling).write_text("new")
    assert [*Fingerprint().find_changes(state)] == [str(Path(sibling).absolute())]


def test_literal_key_is_not_recorded():
    np.save("traces.npy", TRACES)
    fingerprint = Fingerprint()
    with fingerprint.record(), pytest.raises(InputError):
        open_traces("traces.npy", keys="2b7e1516")
    assert "2b7e1516" not in str(fingerprint.state_dict())


@pytest.mark.parametrize("error_type", [IndexError, ValueError, KeyError, TypeError])
@pytest.mark.parametrize(
    ("layout", "function"),
    [
        ("csv", "csv_table.is_number"),
        ("csv", "hex_text._split_digits"),
        ("npy", "lazy_arrays.LazyArray"),
        ("npz", "lazy_arrays.LazyArray"),
        ("hdf5", "array_files.Hdf5Array"),
        ("mat", "array_files.check_size"),
        ("trs", "riscure.LazyArray"),
        ("cwp", "chipwhisperer._resolve_entry"),
        ("cwp zip", "chipwhisperer.concatenate_lazily"),
        ("zarr", "zarr_project._check_chunks"),
    ],
)
def test_internal_error_is_not_translated(layout, function, error_type, monkeypatch):
    def raise_error(*arguments):
        raise error_type("injected")

    path = FORMAT_WRITERS.get(layout, save_zarr_project)()
    monkeypatch.setattr(f"advbench.sidechannel.data.formats.{function}", raise_error)
    with pytest.raises(error_type) as caught:
        open_traces(path)
    assert caught.type is error_type
