"""A detector's scores, from a CSV file with the columns file, subject, label, type and score."""

import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from advbench.antispoof.data.dataset import LIVE, LabeledSamples
from advbench.antispoof.data.manifest import (
    BOOLEANS,
    COLUMN_NAMES,
    EMPTY_TYPES,
    LIVE_LABELS,
    SPOOF_LABELS,
    find_columns,
    normalize_name,
)
from advbench.antispoof.data.records import SPLIT_NAMES, UNTYPED_SPOOF
from advbench.errors import InputError, check_argument
from advbench.io.delimited import read_table

CLASS_LABELS = (*LIVE_LABELS, *SPOOF_LABELS)
# A live row may have any other type, such as its scene or its camera.
KNOWN_SPOOF_TYPES = frozenset((*SPOOF_LABELS, "print", "replay", "mask", "makeup", "partial"))
# How pandas, R, SQL and spreadsheets write a missing value.
MISSING_VALUES = frozenset(("", "nan", "na", "n/a", "#n/a", "<na>", "none", "null"))
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
# The comma of "1,234" is either a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class ScoreTable(NamedTuple):
    """`files` has one sample per distinct file, and the two arrays have one entry per row."""

    files: LabeledSamples
    frame_files: np.ndarray
    frame_scores: np.ndarray
    notes: list[str]


def read_score_table(path: Path, live_label: str | None = None) -> ScoreTable:
    """Read `path`, of which only the columns `label` and `score` are required.

    Args:
        live_label: A label of live files besides `LIVE_LABELS`. With it, any other is a spoof.

    Raises:
        InputError: If a cell is invalid or ambiguous, or a file's rows have different labels.
    """
    rows = _read_rows(path)
    if live_label is not None:
        live_label = _normalize_label(live_label)
        labels = {_normalize_label(row["label"]) for row in rows.values()}
        problem = f"no row of {path} has the label {live_label}"
        check_argument(live_label in labels, "live_label", problem)
    has_decimal_comma = any(
        "," in row["score"] and not AMBIGUOUS_NUMBER.fullmatch(row["score"])
        for row in rows.values()
    )
    labels_by_file: dict[str, tuple[str, str, str]] = {}
    frame_files = []
    frame_scores = []
    for number, row in rows.items():
        try:
            for column in ("file", "subject", "label"):
                if row.get(column) == "":
                    raise InputError(f"the {column} is empty")
            file = row.get("file", f"line {number}")
            category = _parse_category(row, live_label)
            # Two spellings of one person would count as two subjects, and narrow the intervals.
            subject = unicodedata.normalize("NFKC", row.get("subject", "")).lower() or file
            split = row.get("split", "").lower()
            file_labels = (category, subject, SPLIT_NAMES.get(split, split))
            if labels_by_file.setdefault(file, file_labels) != file_labels:
                raise InputError(
                    f"an earlier row of {file} has another label, type, subject or split; rows "
                    "with the same file are its frames, so give different files different names"
                )
            frame_files.append(file)
            frame_scores.append(_parse_score(row["score"], has_decimal_comma))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    categories, subjects, splits = map(np.array, zip(*labels_by_file.values(), strict=True))
    files = LabeledSamples(np.array([*labels_by_file]), categories, subjects, splits)
    notes = _describe_limitations(set(next(iter(rows.values()))), len(files), len(rows))
    return ScoreTable(files, np.array(frame_files), np.array(frame_scores), notes)


def _read_rows(path: Path) -> dict[int, dict[str, str]]:
    """The cells of the score and of a manifest's columns, by line number and column name."""
    check_argument(path.is_file(), "scores", f"{path} is not a file")
    table = read_table(path, lambda names: "score" in names and "label" in find_columns(names))
    if table is None:
        raise InputError(f"{path} has no header with the columns label and score")
    header, body = table
    if name := next((name for name in (*COLUMN_NAMES, "score") if header.count(name) > 1), None):
        raise InputError(f"{path} has more than one column named {name}")
    if not body:
        raise InputError(f"{path} has no rows below its header")
    indices = find_columns(header) | {"score": header.index("score")}
    return {
        number: {name: cells[index] for name, index in indices.items()}
        for number, cells in body.items()
    }


def _normalize_label(text: str) -> str:
    """Like `normalize_name`, but "1.0", as a spreadsheet may write it, is "1"."""
    return normalize_name(re.sub(r"^(-?\d+)[.,]0+$", r"\1", text))


def _parse_category(row: dict[str, str], live_label: str | None) -> str:
    """`LIVE` or the spoof type."""
    label = _normalize_label(row["label"])
    if label != live_label and label in MISSING_VALUES:
        raise InputError(f"the label {row['label']} is a missing value")
    if live_label is None and label not in CLASS_LABELS:
        raise InputError(
            f"the label {row['label']} is neither live nor spoof; set live_label to the label of "
            "the live files"
        )
    spoof_type = _normalize_label(row.get("type", ""))
    if label == live_label or label in LIVE_LABELS:
        if spoof_type in KNOWN_SPOOF_TYPES:
            raise InputError(f"the label {row['label']} is live, but the type is {row['type']}")
        return LIVE
    if spoof_type in LIVE_LABELS:
        raise InputError(f"the label {row['label']} is a spoof, but the type is {row['type']}")
    if spoof_type not in EMPTY_TYPES:
        return spoof_type
    is_type_name = label.isalpha() and label not in (*SPOOF_LABELS, *BOOLEANS)
    return label if is_type_name else UNTYPED_SPOOF


def _parse_score(cell: str, has_decimal_comma: bool) -> float:
    """NaN for a missing value. A percentage is divided by 100."""
    if cell.lower() in MISSING_VALUES:
        return math.nan
    text = cell.lower().replace("−", "-").removesuffix("%").strip()
    if AMBIGUOUS_NUMBER.fullmatch(text) and not has_decimal_comma:
        raise InputError(f"the comma in the score {cell} is ambiguous; use a decimal point")
    if not NUMBER.fullmatch(text) or math.isinf(score := float(text.replace(",", "."))):
        raise InputError(f"the score {cell} is not a finite number; a non-response is empty")
    return score / 100 if cell.endswith("%") else score


def _describe_limitations(columns: set[str], file_count: int, row_count: int) -> list[str]:
    notes = []
    if "subject" not in columns:
        notes.append(
            "The table has no column subject, so each file counts as one subject. If a person is "
            "in several files, the intervals are too narrow."
        )
    if "type" not in columns:
        notes.append(
            "The table has no column type. An APCER that pools several types can be lower than "
            "that of the worst one."
        )
    if file_count < row_count:
        notes.append(
            f"The {row_count:,} rows are frames of {file_count:,} files. A file's score is the "
            "mean over its frames that have one."
        )
    return notes
