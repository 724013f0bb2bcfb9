"""Image files: a single file, a flat directory, class directories, or the rows of a label table."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from advbench.errors import InputError
from advbench.images.datasets.base import ImageSet, Label
from advbench.images.datasets.label_csv import parse_label, read_label_table
from advbench.images.decoding import SUFFIXES, read_image
from advbench.runtime.threads import map_in_threads

# The subdirectories of a run directory that hold the images of its report.
RUN_IMAGE_DIRECTORIES = ("figures", "wandb", "unfinished")
TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".numbers")


class ImageFileSet(ImageSet):
    """`files` are POSIX paths relative to `root`. `table` is the label table that lists them."""

    def __init__(
        self,
        root: Path,
        files: Sequence[str],
        *,
        labels: Sequence[Label] | None = None,
        targets: Sequence[Label] | None = None,
        table: Path | None = None,
    ) -> None:
        super().__init__(files, source=root, labels=labels, targets=targets)
        self.root = root
        self.table = table
        self.bit_depth: int | None = None

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        paths = (self.root / file for file in self.files[start:stop])
        return map_in_threads(partial(read_image, bit_depth=self.bit_depth), paths)

    def take(self, indices: Sequence[int]) -> ImageFileSet:
        """The subset with the images at `indices`."""
        subset = ImageFileSet(
            self.root,
            [self.files[index] for index in indices],
            labels=self.labels and [self.labels[index] for index in indices],
            targets=self.targets and [self.targets[index] for index in indices],
            table=self.table,
        )
        subset.bit_depth = self.bit_depth
        return subset.inherit_metadata(self, indices)


def open_label_table(table: Path) -> ImageFileSet:
    """The images that `table` lists, relative to its directory."""
    files, labels, targets = read_label_table(table)
    if not files:
        raise InputError(f"{table} has no rows below its header")
    files = _resolve_spellings(table.parent, files)
    return ImageFileSet(table.parent, files, labels=labels, targets=targets, table=table)


def find_label_table(root: Path) -> Path | None:
    """`labels.csv` in `root`, in any letter case."""
    tables = (path for path in sorted(root.iterdir()) if path.name.lower() == "labels.csv")
    return next(tables, None)


def open_directory(root: Path, *, labels: bool) -> ImageFileSet:
    """The images below `root`, which has no label table. With `labels`, it may have classes."""
    files = sorted(list_image_files(root))
    if not files and (hdf5_paths := sorted(root.glob("*.h5"))):
        raise InputError(f"{root} holds no image files; did you mean data.path={hdf5_paths[0]}?")
    files_by_class = defaultdict(list)
    for file in files:
        files_by_class[file.partition("/")[0] if "/" in file else None].append(file)
    if labels and len(files_by_class) == 1:
        _reject_misnamed_table(root)
    if not labels or not any(files_by_class):
        return ImageFileSet(root, files)
    if None in files_by_class:
        raise InputError(
            f"{root} holds both subdirectories and images such as {files_by_class[None][0]}; move "
            "those into class directories, or set data.labels=false"
        )
    # Classes are interleaved, so that `limit` does not select only the first class.
    files = [file for group in zip_longest(*files_by_class.values()) for file in group if file]
    return ImageFileSet(root, files, labels=[parse_label(file.partition("/")[0]) for file in files])


def list_image_files(root: Path, suffixes: frozenset[str] = SUFFIXES) -> Iterator[str]:
    """The paths relative to `root`, without hidden files, archive metadata and run directories."""

    def raise_error(error: OSError) -> None:
        raise error

    for name, subdirectories, files in os.walk(root, onerror=raise_error, followlinks=True):
        directory = Path(name)
        excluded_names = RUN_IMAGE_DIRECTORIES if "provenance.json" in files else ()
        subdirectories[:] = [
            child
            for child in subdirectories
            if not child.startswith((".", "__MACOSX", "@eaDir"))
            and child not in excluded_names
            and not (directory / child / "provenance.json").exists()
            # A symbolic link to an ancestor would make the walk infinite.
            and not directory.resolve().is_relative_to((directory / child).resolve())
        ]
        for file in files:
            if not file.startswith(".") and Path(file).suffix.lower() in suffixes:
                yield (directory / file).relative_to(root).as_posix()


def _resolve_spellings(root: Path, files: list[str]) -> list[str]:
    """Match missing `files` ignoring letter case and Unicode normalization, as macOS does."""

    def normalize_path(file: str) -> str:
        return unicodedata.normalize("NFC", file).casefold()

    missing_files = {file for file in files if not (root / file).exists()}
    if not missing_files:
        return files
    spellings = defaultdict(list)
    for file in list_image_files(root):
        spellings[normalize_path(file)].append(file)
    matches = {}
    for file in missing_files:
        if len(candidates := spellings[normalize_path(file)]) == 1:
            matches[file] = candidates[0]
    # A file that two rows would then name stays missing, as their labels may differ.
    row_counts = Counter(matches.get(file, file) for file in files)
    unique_matches = {file: match for file, match in matches.items() if row_counts[match] == 1}
    return [unique_matches.get(file, file) for file in files]


def _reject_misnamed_table(root: Path) -> None:
    """If its labels were silently ignored, a model would be scored against its own predictions."""
    for path in sorted(root.iterdir()):
        name = path.name.lower()
        suffix = path.suffix.lower()
        is_table = name.startswith("label") and suffix in TABLE_SUFFIXES
        if suffix in (".csv", ".tsv") and not name.startswith(".") and name != "samples.csv":
            with suppress(InputError):
                is_table = is_table or bool(read_label_table(path)[1])
        if is_table:
            raise InputError(
                f"{root} holds {path.name}, but only labels.csv is read; save it under that name "
                "as CSV, or set data.labels=false"
            )
