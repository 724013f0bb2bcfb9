"""Plaintexts and keys as hex text."""

import traceback
from pathlib import Path

import numpy as np
import pytest

from advbench.errors import InputError
from advbench.sidechannel import open_traces
from tests.sidechannel.data.trace_files import (
    INPUTS,
    TRACES,
    save_hdf5,
)

PLAINTEXTS = INPUTS.copy()
PLAINTEXTS[0] = 0
PLAINTEXTS[1] = [*bytes.fromhex("12345678901234567890123456781e05")]
FORMATS = {
    "contiguous": lambda row: row.hex(),
    "upper case": lambda row: row.hex().upper(),
    "prefixed": lambda row: f"0x{row.hex()}",
    "integer literal": lambda row: hex(int.from_bytes(row)),
    "spaced": lambda row: row.hex(" "),
    "commas": lambda row: row.hex(",").upper(),
    "colons": lambda row: row.hex(":"),
    "dashes": lambda row: row.hex("-"),
    "words": lambda row: row.hex(" ", 4),
    "C array": lambda row: "{" + ", ".join(f"0X{byte:X}" for byte in row) + "}",
    "quoted": lambda row: f'"{row.hex(" ")}"',
}


def read_field(role, text):
    np.save("traces.npy", TRACES)
    Path("field.txt").write_text(text)
    return open_traces("traces.npy", **{role: "field.txt"}).field(role)


@pytest.mark.parametrize("header", ["", "Bench 2\n\nplaintext\n"])
@pytest.mark.parametrize("format_row", FORMATS.values(), ids=FORMATS)
def test_hex_formats_give_the_same_bytes(format_row, header):
    text = header + "".join(f"{format_row(bytes(row))}\n" for row in PLAINTEXTS)
    assert np.array_equal(read_field("inputs", text), PLAINTEXTS)
    assert np.array_equal(read_field("keys", format_row(bytes(INPUTS[2]))), [INPUTS[2]] * 12)


@pytest.mark.parametrize("key", ["00" * 16, "12" * 16, "1" * 29 + "e05", "1e" + "0" * 30])
def test_contiguous_hex_that_looks_decimal(key):
    assert bytes(read_field("keys", key)[0]).hex() == key


def test_spaced_digits_are_ambiguous():
    with pytest.raises(InputError, match=r"field.txt"):
        read_field("keys", "00 11 22 33 44 55 66 77 88 99 10 20 30 40 50 60")


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("", "1e5,2e10", [1e5, 2e10]),
        ("", "1e10 2e10", [1e10, 2e10]),
        ("f1,f2\n", "10,25", [10, 25]),
        ("a,c\n", "10,25", [10, 25]),
        ("", "1000", [1000]),
    ],
)
def test_decimal_inputs_stay_decimal(header, row, expected):
    assert read_field("inputs", header + f"{row}\n" * 12).tolist() == [expected] * 12


def test_a_column_is_selected_by_name():
    key = bytes(INPUTS[2]).hex()
    rows = "".join(f"{index},{key},{bytes(row).hex()}\n" for index, row in enumerate(PLAINTEXTS))
    assert np.array_equal(read_field("inputs", f"id,key,plaintext\n{rows}"), PLAINTEXTS)
    assert np.array_equal(read_field("keys", f"id,key,plaintext\n{rows}"), [INPUTS[2]] * 12)
    with pytest.raises(InputError, match=r"line 1 .*2 columns"):
        read_field("inputs", rows)


@pytest.mark.parametrize("last_row", ["ab" * 9, "1.23E+31", "ab" * 15 + "a"])
def test_corrupt_hex_row_error_names_the_line(last_row):
    with pytest.raises(InputError, match="line 12"):
        read_field("inputs", f"{'ab' * 16}\n" * 11 + last_row)


@pytest.mark.parametrize(("first_row", "prefix"), [("ab" * 15 + "zz", ""), ("0,n/a", "1,")])
def test_corrupt_first_row_is_not_skipped_as_header(first_row, prefix):
    with pytest.raises(InputError, match="line 1 "):
        read_field("inputs", f"{first_row}\n" + f"{prefix}{'ab' * 16}\n" * 12)


def test_arrays_of_hex_strings():
    strings = [bytes(row).hex() for row in PLAINTEXTS]
    np.savez("a.npz", traces=TRACES, plaintext=strings, key=strings)
    for path in ("a.npz", save_hdf5("a.h5", traces=TRACES, plaintext=strings, key=strings)):
        data = open_traces(path)
        assert np.array_equal(data.field("inputs"), PLAINTEXTS)
        assert np.array_equal(data.field("keys"), PLAINTEXTS)


SECRET = "2b7e151628aed2a6"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (SECRET, None),
        ("key.txt", f"{SECRET}z,1\n2,3\n"),
        ("key.txt", f"1.5,2\n{SECRET},3\n"),
        ("key.txt", f"{SECRET}\n{SECRET}z\n"),
        ("key.npy", SECRET),
    ],
)
def test_errors_never_quote_the_key(name, content):
    np.save("traces.npy", TRACES)
    if content:
        Path(name).write_text(content)
    for keys in (name, None) if content else (name,):
        with pytest.raises(InputError) as caught:
            open_traces("traces.npy", keys=keys).field("keys")
        assert SECRET[:6] not in "".join(traceback.format_exception(caught.value))
