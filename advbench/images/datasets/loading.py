"""Open an image dataset, whose layout is detected from its path."""

from functools import wraps
from importlib.resources import files as package_files
from pathlib import Path
from typing import Annotated, Any, Literal

import h5py
from annotated_types import Interval

from advbench.errors import check_argument
from advbench.images.datasets.base import ImageSet
from advbench.images.datasets.directory import (
    TABLE_SUFFIXES,
    ImageFileSet,
    find_label_table,
    open_directory,
    open_label_table,
)
from advbench.images.datasets.hdf5 import Hdf5ImageSet
from advbench.images.datasets.label_csv import read_split_column
from advbench.images.datasets.splits import (
    HDF5_SUFFIXES,
    Split,
    find_split_indices,
    find_split_paths,
    match_split_names,
)
from advbench.images.datasets.torchvision import TorchvisionImageSet, find_torchvision_dataset
from advbench.images.decoding import SUFFIXES, validate_image_files
from advbench.io.fingerprint import record_directory
from advbench.validation import validate_ranges

SplitChoice = Literal["test", "train", "all"] | None

# The images that scikit-image ships under CC0 or in the public domain.
EXAMPLE_IMAGES = (
    *("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png"),
    *("camera.png", "clock_motion.png", "brick.png", "grass.png"),
)
# A new file with another suffix cannot change what is read from a directory.
INPUT_SUFFIXES = (*SUFFIXES, *TABLE_SUFFIXES, *HDF5_SUFFIXES)
DOWNLOAD_DIRECTORY = Path("~/.cache/advbench/data")


class ExampleImageSet(ImageFileSet):
    """The example images, which `open_images` returns if it has no path or name."""

    def __init__(self) -> None:
        super().__init__(Path(str(package_files("skimage"))) / "data", EXAMPLE_IMAGES)


@validate_ranges
def open_images(
    path: Path | str | None = None,
    *,
    limit: int | None = None,
    labels: bool = True,
    batch_size: int | None = None,
    name: str | None = None,
    split: SplitChoice = None,
    bit_depth: Annotated[int, Interval(ge=8, le=16)] | None = None,
) -> ImageSet:
    """Open a dataset, and check that each of its image files is readable.

    Args:
        path: An image file, a directory, a label table, an HDF5 file, or the root of a torchvision
            dataset. With neither `path` nor `name`, the example images are opened.
        limit: Use only the first so many images.
        labels: False ignores any labels.
        batch_size: None derives it from the image size.
        name: A torchvision dataset, which is downloaded if it is missing.
        split: "test" or "train" must exist. None selects the test split of a dataset that has
            both, and "all" selects the image files of every split.
        bit_depth: The number of bits in use in 16-bit image files.
    """
    images: ImageSet
    if name is not None:
        root = Path(path or DOWNLOAD_DIRECTORY).expanduser()
        if path is not None:
            record_directory(root, INPUT_SUFFIXES)
        images = TorchvisionImageSet(name, root, _get_stored_split(split), download=True)
    elif path is None:
        check_argument(
            split != "train", "split", "the example images have no train split; set data.path"
        )
        images = ExampleImageSet()
    else:
        images = _open_path(Path(path).expanduser().absolute(), split, labels)
    images.select(limit=limit, labels=labels, batch_size=batch_size)
    if isinstance(images, ImageFileSet):
        images.bit_depth = bit_depth
        validate_image_files(
            (images.root / file for file in images.files[: len(images)]), bit_depth
        )
    return images


@wraps(open_images, assigned=())
def open_optional_images(path: Path | str | None = None, **options: Any) -> ImageSet | None:
    """`open_images`, but None instead of the example images if there is no `path` or `name`."""
    if path is None and options.get("name") is None:
        problem = "it has no effect without a path; remove it"
        check_argument(options.get("limit") is None, "limit", problem)
        check_argument(options.get("split") != "train", "split", problem)
        return None
    return open_images(path, **options)


def has_splits(path: Path) -> bool:
    """Whether the dataset at `path` has both a training and a test split."""
    if table := _find_table(path):
        return len(_find_table_splits(open_label_table(table), table)) == 2
    if not path.is_dir():
        return False
    split_paths = find_split_paths(path, allow_classes=True)
    return len(split_paths) == 2 or bool(find_torchvision_dataset(path, "test"))


def _open_path(path: Path, split: SplitChoice, labels: bool) -> ImageSet:
    check_argument(path.exists(), "path", f"{path} does not exist")
    if path.is_dir():
        record_directory(path, INPUT_SUFFIXES)
    if table := _find_table(path):
        images = open_label_table(table)
        split_indices = _find_table_splits(images, table)
        if path.is_dir() and not labels and split not in split_indices:
            # The table may list only the labeled split.
            split_paths = find_split_paths(path, allow_classes=False)
            if split in split_paths:
                return _open_path(split_paths[_get_stored_split(split)], "all", labels)
        indices = _select_split(split_indices, split, path)
        return images if indices is None else images.take(indices)
    if not path.is_dir():
        _select_split({}, split, path)
        if path.suffix.lower() in HDF5_SUFFIXES or h5py.is_hdf5(path):
            return Hdf5ImageSet(path)
        return ImageFileSet(path.parent, [path.name])

    split_paths = find_split_paths(path, allow_classes=labels or split is None)
    stored_split = _get_stored_split(split)
    if len(split_paths) < 2 and (dataset := find_torchvision_dataset(path, stored_split)):
        return dataset
    if split == "all" and any(map(Path.is_file, split_paths.values())):
        split = None  # HDF5 splits cannot be combined, so the default split applies.
    if split_path := _select_split(split_paths, split, path):
        return _open_path(split_path, "all", labels)
    return open_directory(path, labels=labels)


def _select_split[Subset](
    splits: dict[Split, Subset], split: SplitChoice, path: Path
) -> Subset | None:
    """The entry of `splits` for `split`, or None for the entire dataset at `path`."""
    if split == "all":
        return None
    if split is None:
        return splits["test"] if len(splits) == 2 else None
    if split in splits:
        return splits[split]
    is_named_split = bool(match_split_names([path.stem.lower()]))
    path_name = path.stem if is_named_split or path.is_dir() else path.parent.name
    available = f"only {', '.join(splits)}" if splits else "no splits"
    check_argument(
        not splits and split in match_split_names([path_name.lower()]),
        "split",
        f"{path} has no {split} split (it has {available}); point data.path at the images, and "
        "leave data.split unset",
    )
    return None


def _get_stored_split(split: SplitChoice) -> Split:
    return "train" if split == "train" else "test"


def _find_table(path: Path) -> Path | None:
    if path.is_dir():
        return find_label_table(path)
    return path if path.suffix.lower() in (".csv", ".tsv") else None


def _find_table_splits(images: ImageFileSet, table: Path) -> dict[Split, list[int]]:
    return find_split_indices(images.files, read_split_column(table))
