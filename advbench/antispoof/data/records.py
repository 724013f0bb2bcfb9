"""The labels of a dataset's files, before any file is decoded."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# The type of a spoof whose dataset gives none.
UNTYPED_SPOOF = "spoof"
# The official split that each directory name or manifest value denotes.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class MediaRecord(NamedTuple):
    """The labels of an image or video, as in `LabeledSamples`.

    Attributes:
        subject: None if the path does not identify the person.
        is_subject_inferred: Whether `subject` is the prefix of the file name.
    """

    file: str
    category: str
    subject: str | None
    split: str = ""
    is_subject_inferred: bool = False


class DatasetListing(NamedTuple):
    """The files of one dataset.

    Attributes:
        root: The directory to which the paths in `records` are relative.
        layout: The name of the layout, followed by that of any official protocol.
        notes: Limitations of the labels, for the report.
    """

    root: Path
    layout: str
    records: list[MediaRecord]
    notes: Sequence[str] = ()
