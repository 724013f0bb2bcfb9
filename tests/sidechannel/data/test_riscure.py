"""Riscure's .trs trace sets."""

import struct

import numpy as np
import pytest
import trsfile
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import FloatArrayParameter, StringParameter

from advbench.errors import InputError
from advbench.sidechannel import open_traces
from tests.sidechannel.data.trace_files import INPUTS, TRACES, save_raw_trs, save_trs


def test_trs_without_parameters_has_no_inputs():
    data = open_traces(save_trs(with_data=False))
    assert np.array_equal(data.load(), TRACES)
    with pytest.raises(InputError, match=r"data.inputs="):
        data.field("inputs")


@pytest.mark.parametrize(
    "tags",
    [
        struct.pack("<BBiBBi", 0x6B, 4, 2, 0x6E, 4, 16) + b"\x7e\x01\x00",
        b"\x4f\x01\x02\x77\x0e" + struct.pack("<HH5sBHH", 1, 5, b"INPUT", 1, 16, 2),
    ],
    ids=["legacy, with an unknown tag", "a parameter that does not fill the block"],
)
def test_trs_records_follow_the_header(tags):
    records = (b"\xe9??" + bytes(i) + t.tobytes() for i, t in zip(INPUTS, TRACES, strict=True))
    data = open_traces(save_raw_trs(12, 40, 18, b"".join(records), tags))
    assert np.array_equal(data.load(), TRACES)
    assert np.array_equal(data.field("inputs"), INPUTS)


@pytest.mark.parametrize("coding", trsfile.SampleCoding)
def test_trs_parameters_keep_their_types(coding):
    with trsfile.open("set.trs", "w") as file:
        for samples, name in zip(TRACES, ["relu", "tanh"], strict=False):
            fields = {"LABEL": StringParameter(name), "INPUT": FloatArrayParameter([0.5, -3.0])}
            file.append(trsfile.Trace(coding, samples, TraceParameterMap(fields)))
    data = open_traces("set.trs")
    assert np.array_equal(data.load(), TRACES[:2])
    assert data.field("labels").tolist() == [["relu"], ["tanh"]]
    assert data.field("inputs").tolist() == [[0.5, -3.0]] * 2
