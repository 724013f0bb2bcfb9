"""Directories with one numbered file per trace."""

from pathlib import Path

import numpy as np
import pytest

from advbench.errors import ConfigError, InputError
from advbench.sidechannel import open_traces
from advbench.sidechannel.data import dataset
from tests.sidechannel.data.trace_files import INPUTS, TRACES, format_export, write_text_file


def test_sequence_rejects_misaligned_empty_rows():
    write_text_file("set/a1.csv", "Time,CH1\n0,\n1,5\n2,6\n")
    write_text_file("set/a2.csv", "Time,CH1\n0,4\n1,5\n2,\n")
    with pytest.raises(InputError, match=r"a2.csv.*a1.csv"):
        open_traces("set").load()


def save_exports(name="scope_{}.csv", sign=1):
    for index, trace in enumerate(TRACES):
        text = format_export("Time,CH1,CH2\n(us),(V),(V)\n", "{t},{v},{w}", sign * trace)
        write_text_file(f"set/{name.format(index)}", text)
    np.savetxt("set/plaintext.csv", INPUTS, "%d", ",")


def test_exports_are_read_in_numeric_order(monkeypatch):
    monkeypatch.setattr(dataset, "VALUES_PER_BATCH", 200)
    save_exports()
    with pytest.raises(ConfigError, match=r"^traces: .*ch1, ch2"):
        open_traces("set")
    data = open_traces("set", traces="CH1")
    assert np.array_equal(data.load(), TRACES)
    assert np.array_equal(data.load(), TRACES)
    assert np.array_equal(data.field("inputs"), INPUTS)
    write_text_file("set/scope_11.csv", "not read under the limit")
    assert np.array_equal(open_traces("set", traces="CH2", limit=11).load(), -TRACES[:11])


def test_numbered_npy_files_form_a_sequence():
    for index, trace in enumerate(TRACES):
        np.save(f"trace{index + 1}.npy", trace)
    assert np.array_equal(open_traces(".").load(), TRACES)


def test_ambiguous_order_requires_a_pattern():
    save_exports("C1--{:05}.txt")
    save_exports("C2--{:05}.txt", -1)
    with pytest.raises(ConfigError, match=r"^traces: C1--00000.*C2--00011"):
        open_traces("set")
    assert np.array_equal(open_traces("set", traces="C2*:CH1").load(), -TRACES)
    for file in [*Path("set").glob("C2*"), Path("set/C1--00004.txt")]:
        file.unlink()
    with pytest.raises(ConfigError, match=r"^traces: C1--00005.*C1--00003"):
        open_traces("set")


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (format_export("Time,CH1\n(us),(mV)\n", waveform=TRACES[3]), "unit 'mv'"),
        (format_export("Time,CH1\n(us),(V)\n"), "length 12"),
    ],
)
def test_sequence_error_names_the_inconsistent_file(text, pattern):
    save_exports()
    write_text_file("set/scope_3.csv", text)
    with pytest.raises(InputError, match=f"scope_3.csv.*{pattern}"):
        open_traces("set", traces="CH1").load()
