"""Numeric tables and lists of class names."""

from pathlib import Path

import numpy as np
import pytest

from advbench.errors import InputError
from advbench.sidechannel import open_traces
from tests.sidechannel.data.trace_files import (
    TRACES,
    WAVEFORM,
    format_export,
    format_lecroy_header,
    write_text_file,
)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3\n4,5,6\n",
        "\ufeffScope export\r\nRate;1e9\r\n\r\na;b;c\r\n1,5;2;3\r\n;;\r\n4;5;6\r\n",
        '"1.5", 2, 3,\n\n4,"5",6,\n',
        "1.5\t2\t3\n4\t5\t6",
        "1.5  2 3\n 4 5 6\n",
        ",0,1,2\n0,1.5,2,3\n1,4,5,6\n",
        '"","a","b","c"\n"1",1.5,2,3\n"2",4,5,6\n',
        "0,1,2\n1.5,2,3\n4,5,6\n",
    ],
)
def test_csv_dialects_give_the_same_traces(text):
    Path("t.csv").write_text(text, encoding="utf-8", newline="")
    assert open_traces("t.csv").load().tolist() == [[1.5, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "pattern"), [("1,x,3\n4,5,6\n", "line 1: 'x'"), ("1,2,3\n4,,6\n", "line 2: ''")]
)
def test_corrupt_cell_is_rejected(text, pattern):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError, match=pattern):
        open_traces("t.csv")


def test_label_column_among_samples_is_rejected():
    Path("t.csv").write_text("s0,s1,Label\n1,2,0\n3,4,1\n")
    with pytest.raises(InputError, match="column label"):
        open_traces("t.csv")


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (format_export(format_lecroy_header(3), waveform=WAVEFORM[:9]), "3 segments.* 9 rows"),
        (format_export("Time,CH1\n") + format_export(""), "row 12"),
        ("Time,A,B,C\n0,∞,∞,∞\n1,2,3,4\n", "line 2: '∞'"),
        ("Time,CH1\nn/a,1\n1,2\n", "line 2: 'n/a'"),
        ("a,b,c\n,2,3\n4,5,6\n", "line 2: ''"),
        ("Time,CH1\n0,\n1,\n", "a.csv.*time column"),
        ("Time,CH1\n0,1\n1,\n2,3\n", "row 1 "),
        ("1,,\n4,5,6\n", "line 1: 1 values"),
        ("1.200;22\n625;13.750\n", "line 1: 1.200"),
        ("1,200\t22\n0.5\t3\n", "line 1 .* line 2"),
        ("1,5\n-0,25\n", "line 2: -0,25"),
        ("s0,s1,pt0\n1,2,3\n4,5,6\n", "column pt0"),
        ("\udcff\udcfe1\0,\0002\0", "UTF-8"),
    ],
)
def test_ambiguous_or_corrupt_table_is_rejected(text, pattern):
    with pytest.raises(InputError, match=pattern):
        open_traces(write_text_file("a.csv", text)).load()


def test_counter_columns_are_dropped():
    write_text_file("a.csv", "trace,s0,s1,Sample\n1,5,9,0\n2,4,7,1\n3,8,6,2\n")
    data = open_traces("a.csv", inputs="a.csv")
    assert data.load().tolist() == data.field("inputs").tolist() == [[5, 9], [4, 7], [8, 6]]


def test_fields_are_not_parsed_as_exports():
    np.save("traces.npy", TRACES)
    write_text_file("inputs.csv", format_export("x,y\n", "{i}.5,{v}"))
    write_text_file("key.txt", ",".join(map(str, range(16))))
    write_text_file("labels.csv", "My captures\n\nLabel\n" + "leaky relu\ntanh\n" * 6)
    data = open_traces("traces.npy")
    assert data.field("inputs").tolist() == [[i + 0.5, v] for i, v in enumerate(WAVEFORM)]
    assert data.field("keys").tolist() == [list(range(16))] * 12
    assert data.field("labels").ravel().tolist() == ["leaky relu", "tanh"] * 6
