"""Separator detection in both readers of delimited text."""

from pathlib import Path

import pytest

from advbench.io.delimited import SEPARATORS, read_lines, read_table


def read_text_as_table(text):
    path = Path("table.csv")
    path.write_text(text)
    return read_table(path, lambda names: "file" in names and "label" in names)


def test_lines_have_their_own_separator_and_decimal_mark():
    Path("table.csv").write_text('Rate,1e9\n\n1,5;"2";\n3 4\n')
    lines = [(line.number, line.separator, line.cells) for line in read_lines(Path("table.csv"))]
    assert lines == [(1, ",", ["Rate", "1e9"]), (3, ";", ["1.5", "2"]), (4, None, ["3", "4"])]


@pytest.mark.parametrize("separator", SEPARATORS)
def test_table_separator_is_detected_from_the_header(separator):
    text = "Title, a; b\nFile/Label/note\n\na.png/1\n".replace("/", separator)
    assert read_text_as_table(text) == (["file", "label", "note"], {4: ["a.png", "1", ""]})


def test_parse_error_under_another_separator_is_ignored():
    _, rows = read_text_as_table('file,label\na.png,"x;"\n' + "b.png,1\n" * 20_000)
    assert rows[2] == ["a.png", "x;"]


def test_table_without_header_is_none():
    assert read_text_as_table("a.png,1\n") is None
