"""Format detection, and the lookup of arrays by name."""

from pathlib import Path

import numpy as np
import pytest

from advbench.errors import InputError
from advbench.sidechannel import open_traces
from advbench.sidechannel.data import dataset
from tests.sidechannel.data.trace_files import FORMAT_WRITERS, INPUTS, TRACES, save_ascad, save_hdf5


@pytest.mark.parametrize("layout", FORMAT_WRITERS)
def test_all_formats_give_the_same_trace_set(layout, monkeypatch):
    monkeypatch.setattr(dataset, "VALUES_PER_BATCH", 160)
    path = FORMAT_WRITERS[layout]()
    data = open_traces(path)
    assert np.array_equal(data.load(), TRACES)
    assert np.array_equal(data.field("inputs"), INPUTS)
    subset = open_traces(path, limit=7, window=[3, 9])
    assert np.array_equal(subset.load(), TRACES[:7, 3:9])
    assert np.array_equal(subset.field("inputs"), INPUTS[:7])


@pytest.mark.parametrize(
    "layout", [name for name in FORMAT_WRITERS if name not in ("cwp", "cwp directory")]
)
def test_truncation_error_names_the_file(layout):
    path = Path(FORMAT_WRITERS[layout]())
    path.write_bytes(path.read_bytes()[: int(0.55 * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{path.name}"):
        data = open_traces(path)
        data.load()
        data.field("inputs")


def test_custom_array_names_files_and_transpose():
    np.savez("odd.npz", power=TRACES.T, sent=INPUTS)
    np.save("elsewhere.npy", INPUTS[::-1])
    with pytest.raises(InputError, match=r"data.traces=.*power, sent"):
        open_traces("odd.npz")
    with pytest.raises(InputError, match=r"40.*12.*data.transpose=true"):
        open_traces("odd.npz", traces="power", inputs="sent").field("inputs")
    data = open_traces("odd.npz", traces="power", inputs="elsewhere.npy", transpose=True)
    assert np.array_equal(data.load(), TRACES)
    assert np.array_equal(data.field("inputs"), INPUTS[::-1])
    assert np.array_equal(open_traces(save_ascad(), split="profiling").load(), -TRACES)


def test_nan_error_names_the_row():
    traces = np.float32(TRACES)
    traces[9, 2] = np.nan
    with pytest.raises(InputError, match="row 9"):
        open_traces(save_hdf5("nan.h5", traces=traces)).load()


def test_labels_are_decoded_as_utf8():
    names = ["réseau", "tanh"] * 6
    path = save_hdf5("a.ets", traces=TRACES, **{"metadata/label": names})
    assert open_traces(path).field("labels").ravel().tolist() == names
