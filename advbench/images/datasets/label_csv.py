"""`labels.csv`: the file, label, target and split of each image in a directory."""

import re
from pathlib import Path

from advbench.errors import InputError
from advbench.images.datasets.base import Label
from advbench.io.delimited import read_table

# What spreadsheets, pandas and R write for a missing value.
_FORMULA_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_MISSING_VALUES = {"nan", "na", "n/a", "<na>", "null", "inf", "-"}


def parse_label(text: str) -> Label:
    """A class index, also as pandas or NumPy write it (3.0, 3.05e+02), or else a class name."""
    if re.fullmatch(r"[-+]?\d+([.,](0{1,2}|0{4,})|([.,]\d+)?[eE][-+]\d\d)?", text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else text
    return text


def read_label_table(path: Path) -> tuple[list[str], list[Label] | None, list[Label] | None]:
    """The files, labels and targets. A column that is absent or entirely empty is None."""
    header, rows = _read_rows(path)
    columns: dict[str, list[str]] = {}
    for name in ("file", "label", "target"):
        if header.count(name) > 1:
            raise InputError(f"{path}: two columns are named {name}")
        if name in header:
            cells = {line: row[header.index(name)] for line, row in rows.items()}
            if name == "file" or any(cells.values()):
                _validate_cells(path, name, cells)
                columns[name] = list(cells.values())

    line_by_file: dict[str, int] = {}
    for line, cell in zip(rows, columns.pop("file"), strict=True):
        file = Path(cell.replace("\\", "/")).as_posix()
        if line_by_file.setdefault(file, line) != line:
            raise InputError(f"{path}, line {line}: {file} is also on line {line_by_file[file]}")
    labels = {name: list(map(parse_label, column)) for name, column in columns.items()}
    return list(line_by_file), labels.get("label"), labels.get("target")


def read_split_column(path: Path) -> list[str] | None:
    """The cells of the column `split`, or None if the table has none."""
    header, rows = _read_rows(path)
    if "split" not in header:
        return None
    return [row[header.index("split")] for row in rows.values()]


def _read_rows(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    if (table := read_table(path, _is_header)) is None:
        raise InputError(f"{path} has no header row that names the columns file and label")
    return table


def _is_header(names: list[str]) -> bool:
    return {"file", "label"} <= set(names) or set(names) - {""} == {"file", "target"}


def _validate_cells(path: Path, name: str, cells: dict[int, str]) -> None:
    """Reject cells, given by line number, that would be misread as a class name or file name."""
    if empty_lines := [line for line, cell in cells.items() if not cell]:
        raise InputError(f"{path}, line {empty_lines[0]}: the {name} is empty")
    has_integers = any(isinstance(parse_label(cell), int) for cell in cells.values())
    for line, cell in cells.items():
        if "\n" in cell or "\0" in cell:
            problem = "contains a line break or a null character; is a quote unbalanced?"
        elif _FORMULA_ERROR.fullmatch(cell) or (has_integers and cell.lower() in _MISSING_VALUES):
            problem = "denotes a missing value"
        elif re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
            problem = "may be a fraction or thousands; write an integer without separators"
        else:
            continue
        raise InputError(f"{path}, line {line}: the {name} {cell[:40]!r} {problem}")
