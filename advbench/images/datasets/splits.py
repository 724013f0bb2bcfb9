"""The training and test splits of a dataset, as directories, HDF5 files or rows of a table."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from advbench.images.decoding import SUFFIXES

Split = Literal["test", "train"]

# In order of preference: a validation split serves where there is no test split.
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
}
HDF5_SUFFIXES = (".h5", ".hdf5")


def match_split_names(names: Iterable[str]) -> dict[Split, str]:
    """Map each split that occurs among the lowercase `names` to its name."""
    available = set(names)
    matches = {}
    for split, candidates in SPLIT_NAMES.items():
        if name := next(filter(available.__contains__, candidates), None):
            matches[split] = name
    return matches


def find_split_paths(directory: Path, *, allow_classes: bool) -> dict[Split, Path]:
    """Find each split's subdirectory or HDF5 file.

    With `allow_classes`, a subdirectory such as `train` is a class if images lie directly in it
    and in a sibling that is not a split.
    """
    children = {}
    for child in sorted(directory.iterdir()):
        if child.is_dir() and not child.name.startswith((".", "_", "@")):
            children[child.name.lower()] = child
        elif child.suffix.lower() in HDF5_SUFFIXES:
            children.setdefault(child.stem.lower(), child)
    paths = {split: children[name] for split, name in match_split_names(children).items()}
    if allow_classes and paths and all(map(_is_leaf_directory, paths.values())):
        siblings = (child for name, child in children.items() if not match_split_names([name]))
        if any(map(_is_leaf_directory, siblings)):
            return {}
    return paths


def find_split_indices(
    files: Sequence[str], column: Sequence[str] | None
) -> dict[Split, list[int]]:
    """Find each split's row indices, from a table's `split` column or its files' directories."""
    names = [cell.lower() for cell in column] if column else [*map(_get_split_directory, files)]
    matches = match_split_names(names)
    if not column and "" in names:  # Then a directory named `train` is a class.
        return {}
    return {
        split: [index for index, name in enumerate(names) if name == match]
        for split, match in matches.items()
    }


def _get_split_directory(file: str) -> str:
    """The outermost directory in `file` that is named like a split, or an empty string."""
    directories = file.lower().split("/")[:-1]
    return next((name for name in directories if match_split_names([name])), "")


def _is_leaf_directory(path: Path) -> bool:
    """Whether `path` is a directory of images, without subdirectories or a label table."""
    if not path.is_dir():
        return False
    has_images = False
    for child in path.glob("[!.]*"):
        if child.suffix.lower() in SUFFIXES:
            has_images = True
        elif child.suffix.lower() == ".csv" or child.is_dir():
            return False
    return has_images
