"""The `data` config of classifier training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from advbench.adversarial.data.splits import DataSplits, hold_out_test_split
from advbench.adversarial.data.synthetic import generate_shapes
from advbench.errors import InputError, check_argument
from advbench.images import ImageSet, InputPreprocessing, open_images
from advbench.images.class_mapping import ClassMapping
from advbench.images.datasets.base import Label
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.images.datasets.loading import has_splits
from advbench.images.datasets.splits import SPLIT_NAMES
from advbench.validation import PositiveInt, validate_ranges

DEFAULT_SYNTHETIC_COUNT = 2000
MAX_CLASSES = 100_000


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class ClassificationDataConfig:
    """A labeled dataset. With neither `path` nor `name`, it is synthetic shapes.

    Attributes:
        path: Any labeled layout that `open_images` reads.
        test_path: None is the dataset's own test split, or else a held-out tenth.
        name: A torchvision dataset to download, if there is no `path`.
        limit: The maximum number of training images, including any that are held out.
        test_limit: The maximum number of test images.
    """

    path: Path | None = None
    test_path: Path | None = None
    name: str | None = None
    limit: PositiveInt | None = None
    test_limit: PositiveInt | None = None

    def load_splits(self, size: int | None) -> DataSplits:
        """Read both splits at `size` × `size` pixels, or else at the training images' size."""
        name = None if self.path else self.name
        has_test_split = bool(name or (self.path and has_splits(Path(self.path))))
        if self.path or name:
            data = open_images(
                self.path, name=name, split="train" if has_test_split else None, limit=self.limit
            )
        else:
            data = generate_shapes(self.limit or DEFAULT_SYNTHETIC_COUNT)
        classes = _infer_classes(data)
        train = _load_into_memory(data, (size, size) if size else None, classes)
        if not (self.test_path or has_test_split):
            return hold_out_test_split(train, classes.count, self.test_limit)
        test_data = open_images(self.test_path or self.path, name=name, limit=self.test_limit)
        _, height, width, _ = train.pixels.shape
        test = _load_into_memory(test_data, (height, width), classes)
        return DataSplits(train, test, classes.count)


def _get_labels(data: ImageSet) -> Sequence[Label]:
    if data.labels is None:
        raise InputError(f"{data.source} has no labels; use class directories, or a labels.csv")
    return data.labels


def _infer_classes(data: ImageSet) -> ClassMapping:
    """The declared class names, else the labels in sorted order, else indices up to the largest."""
    labels = set(_get_labels(data))
    check_argument(len(labels) > 1, "data.path", f"{data.source} has only one class")
    names = data.class_names or sorted(label for label in labels if isinstance(label, str))
    if not names:
        count = max(map(int, labels)) + 1
        check_argument(
            count <= MAX_CLASSES, "data.path", f"class {count - 1:,} is too high; count from 0"
        )
        return ClassMapping(count)
    check_argument(
        data.class_names or len(names) == len(labels),
        "data.path",
        f"{data.source} has both class names and class indices",
    )
    lowercase_names = {name.lower() for name in names}
    are_splits = "train" in lowercase_names and not lowercase_names.isdisjoint(SPLIT_NAMES["test"])
    check_argument(
        not are_splits, "data.path", f"the splits of {data.source} have no class directories"
    )
    return ClassMapping(len(names), names)


def _load_into_memory(
    data: ImageSet, size: tuple[int, int] | None, classes: ClassMapping
) -> InMemoryImageSet:
    labels = classes.indices(data, _get_labels(data), "label")
    images = np.concatenate([batch for _, batch in data.iter_batches(InputPreprocessing(size))])
    return InMemoryImageSet(images, labels, data.files[: len(data)], data.source, classes.names)
