"""A CSV manifest: one row per image or video, with its label, and optionally subject and split."""

import os
import re
from pathlib import Path

from advbench.antispoof.data.dataset import LIVE
from advbench.antispoof.data.frames import MEDIA_SUFFIXES
from advbench.antispoof.data.records import SPLIT_NAMES, UNTYPED_SPOOF, DatasetListing, MediaRecord
from advbench.antispoof.data.simulator import SIMULATORS
from advbench.errors import InputError
from advbench.io.delimited import read_table

# The accepted headers of each column.
COLUMN_NAMES = {
    "file": ("file", "path", "filename", "file_name", "file_path", "filepath", "image", "video"),
    "label": ("label", "class", "kind", "is_spoof", "is_live"),
    "type": ("type", "spoof_type", "attack_type"),
    "subject": ("subject", "subject_id", "person", "person_id", "identity", "client", "user"),
    "split": ("split", "set", "partition"),
}
LIVE_LABELS = (LIVE, "real", "genuine", "bonafide", "bona_fide")
SPOOF_LABELS = ("spoof", "attack", "fake")
BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
# What spreadsheets contain in the type column of a live file.
EMPTY_TYPES = ("", "_", "none", "n/a", "na", "nan", "null")


def read_manifest(path: Path) -> DatasetListing:
    """Read the manifest at `path`, whose file paths are relative to its directory.

    Raises:
        InputError: With the line number, for an invalid, missing or repeated value.
    """
    table = read_table(path, lambda header: {"file", "label"} <= find_columns(header).keys())
    if table is None:
        raise InputError(f"{path} has no header with the columns file and label")
    header, rows = table
    if not rows:
        raise InputError(f"{path} has no rows below its header")
    columns = find_columns(header)
    label_header = normalize_name(header[columns["label"]])
    # A column without any value counts as absent.
    required_columns = {"file", "label"} | {
        name
        for name in columns.keys() & {"subject", "split"}
        if any(cells[columns[name]] for cells in rows.values())
    }
    records = []
    lines_by_path: dict[Path, int] = {}
    for line, cells in rows.items():
        row = {name: cells[index] for name, index in columns.items()}
        try:
            if empty_columns := sorted(name for name in required_columns if not row[name]):
                raise InputError(f"the {empty_columns[0]} is empty")
            record = _parse_row(row, label_header, path.parent)
            first_line = lines_by_path.setdefault((path.parent / record.file).resolve(), line)
            if first_line != line:
                raise InputError(f"{record.file} is already on line {first_line}")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        records.append(record)
    return DatasetListing(path.parent, "manifest", records)


def normalize_name(text: str) -> str:
    """Lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[-\s]+", "_", text.lower())


def find_columns(header: list[str]) -> dict[str, int]:
    """The index of each column that `header` has. Earlier names in `COLUMN_NAMES` win."""
    names = [*map(normalize_name, header)]
    return {
        column: names.index(alias)
        for column, aliases in COLUMN_NAMES.items()
        for alias in reversed(aliases)
        if alias in names
    }


def _parse_row(row: dict[str, str], label_header: str, root: Path) -> MediaRecord:
    split = row.get("split", "").lower()
    if split and split not in SPLIT_NAMES:
        raise InputError(f"the split {split} is not train, dev or test")
    category = _parse_category(row["label"], row.get("type", ""), label_header)
    subject = row.get("subject", "").lower() or None
    return MediaRecord(
        _parse_file(row["file"], root), category, subject, SPLIT_NAMES.get(split, "")
    )


def _parse_file(text: str, root: Path) -> str:
    """The path relative to `root`. Windows separators are accepted."""
    file = Path(os.path.normpath(text.replace("\\", "/")))
    if file.is_absolute():
        file = file.parent.resolve() / file.name
        if not file.is_relative_to(root.resolve()):
            raise InputError(f"{text} is outside the manifest's directory; use a relative path")
        file = file.relative_to(root.resolve())
    if file.suffix.lower() not in MEDIA_SUFFIXES:
        raise InputError(f"{text} is not an image or a video")
    if not (root / file).is_file():
        raise InputError(f"{root / file} does not exist")
    return file.as_posix()


def _parse_category(label_text: str, type_text: str, label_header: str) -> str:
    label = normalize_name(label_text)
    spoof_type = normalize_name(type_text)
    if label_header in ("is_spoof", "is_live"):
        if label not in BOOLEANS:
            raise InputError(f"{label_header} must be 0, 1, true or false, got {label_text}")
        label = LIVE if BOOLEANS[label] == (label_header == "is_live") else UNTYPED_SPOOF
    if label not in (*LIVE_LABELS, *SPOOF_LABELS, *SIMULATORS):
        # Datasets disagree on whether 1 is live, and a misspelled "live" must not become a type.
        raise InputError(
            f"the label {label_text} is not live or spoof; put spoof types in a column named "
            "type, and name a column of 0 and 1 is_spoof or is_live"
        )
    has_type = spoof_type not in EMPTY_TYPES
    if has_type and (label in LIVE_LABELS) != (spoof_type in LIVE_LABELS):
        raise InputError(f"the label {label_text} contradicts the type {type_text}")
    if label in LIVE_LABELS:
        return LIVE
    if has_type:
        return spoof_type
    return UNTYPED_SPOOF if label in SPOOF_LABELS else label
