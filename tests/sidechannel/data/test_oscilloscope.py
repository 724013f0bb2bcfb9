"""Oscilloscope exports, in which a column is a trace."""

from pathlib import Path

import pytest

from advbench.errors import ConfigError
from advbench.sidechannel import open_traces
from tests.sidechannel.data.trace_files import (
    SINGLE_CHANNEL_EXPORTS,
    WAVEFORM,
    format_export,
    format_lecroy_header,
    format_settings_columns,
    write_text_file,
)


def test_time_column_is_dropped():
    Path("scope.csv").write_text("Model,X\n\nTime (s),CH1,CH2\n0,1,4\n1e-9,2,5\n2e-9,3,6\n")
    assert open_traces("scope.csv", transpose=True).load().tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("layout", SINGLE_CHANNEL_EXPORTS)
def test_single_channel_export_is_one_trace(layout):
    assert open_traces(
        write_text_file("a.csv", SINGLE_CHANNEL_EXPORTS[layout])
    ).load().tolist() == [WAVEFORM]


@pytest.mark.parametrize(
    ("text", "channel"),
    [
        (format_export("x-axis,1,2\nsecond,Volt,Volt\n", "{t},{v},{w}"), "2"),
        (
            format_export(
                "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,0,1e-9\n", "{i},{v},{w},"
            ),
            "CH2",
        ),
        (format_export("CH1(V),CH2(V),t0 = 0s, tInc = 1e-9s,\n", "{v},{w},,"), "ch2"),
        (format_export("Sample,Time(S),CH1(V),CH2(V)\n", "{i},{t},{v},{w}"), "CH2"),
        (format_export("Time,CH1,Time,CH2\n", "{t},{v},{t},{w}"), "CH2"),
        (format_export("Sample,shunt,probe\n", "{i},{v},{w}"), "probe"),
        (format_export("C1 (V),C2 (V)\n", "{v},{w}"), "C2"),
        (format_export("Time (s),CH1 (V),CH2 (V)\ns,V,V\n", "{t},{v},{w}"), "CH2"),
        (format_export("", "{t},{v},{w}"), "column3"),
    ],
)
def test_multichannel_export_requires_a_channel(text, channel):
    write_text_file("a.csv", text)
    with pytest.raises(ConfigError, match=f"{channel.lower()} ") as caught:
        open_traces("a.csv")
    assert caught.value.key == "traces"
    assert open_traces("a.csv", transpose=True).load().tolist() == [
        WAVEFORM,
        [-v for v in WAVEFORM],
    ]
    assert open_traces("a.csv", traces=channel).load().tolist() == [[-v for v in WAVEFORM]]
    with pytest.raises(ConfigError, match="CH9") as caught:
        open_traces("a.csv", traces="CH9")
    assert caught.value.key == "traces"


@pytest.mark.parametrize(
    "text",
    [
        format_export(format_lecroy_header(3)),
        format_export("Record Length,4\nFastFrame Count,3\n\nTIME,CH1\n"),
        format_settings_columns('"Record Length",4,"Points"', ",,", '"FastFrame Count",3,"Frames"'),
    ],
)
def test_segments_are_traces(text):
    assert open_traces(write_text_file("a.csv", text)).load().tolist() == [
        WAVEFORM[:4],
        WAVEFORM[4:8],
        WAVEFORM[8:],
    ]


def test_columns_named_as_captures_are_traces():
    write_text_file("a.csv", format_export("Time,Trace 1,Trace 2\n", "{t},{v},{w}"))
    assert open_traces("a.csv").load().tolist() == [WAVEFORM, [-v for v in WAVEFORM]]


def test_each_channel_has_its_own_empty_rows():
    write_text_file("a.csv", "Time,CH1,CH2\n0,,\n1,,5\n2,3,6\n3,4,\n")
    assert open_traces("a.csv", traces="CH1").load().tolist() == [[3, 4]]
    assert open_traces("a.csv", traces="CH2").load().tolist() == [[5, 6]]
