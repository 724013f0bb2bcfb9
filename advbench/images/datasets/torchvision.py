"""torchvision's classification datasets. It verifies the hash of CIFAR's pickles before loading."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from advbench.errors import InputError, check_argument, get_first_line, suggest_name
from advbench.images.datasets.base import ImageSet
from advbench.images.datasets.splits import Split
from advbench.images.decoding import to_rgb

# The path by which each dataset is recognized in its root directory.
MARKER_PATHS = {
    "CIFAR10": "cifar-10-batches-py",
    "CIFAR100": "cifar-100-python",
    "MNIST": "MNIST/raw",
    "FashionMNIST": "FashionMNIST/raw",
    "KMNIST": "KMNIST/raw",
    "SVHN": "test_32x32.mat",
    "STL10": "stl10_binary",
}


class TorchvisionImageSet(ImageSet):
    """One split of the dataset `name`, which is a key of `MARKER_PATHS` in any letter case."""

    def __init__(self, name: str, root: Path, split: Split, *, download: bool = False) -> None:
        from torchvision import datasets

        canonical_names = {key.lower(): key for key in MARKER_PATHS}
        check_argument(
            name.lower() in canonical_names,
            "name",
            f"no {name}; {suggest_name(name, canonical_names)}",
        )
        name = canonical_names[name.lower()]
        has_split_argument = name in ("SVHN", "STL10")
        options: dict[str, Any] = {"train": split == "train"}
        if has_split_argument:
            options = {"split": split}
        try:
            self._dataset = getattr(datasets, name)(root, download=download, **options)
        except (OSError, RuntimeError) as error:
            raise InputError(f"cannot open {name} in {root}: {get_first_line(error)}") from error
        labels = self._dataset.labels if has_split_argument else self._dataset.targets
        super().__init__(
            [str(index) for index in range(len(self._dataset))],
            source=f"{name} ({split})",
            labels=np.asarray(labels).tolist(),
            class_names=getattr(self._dataset, "classes", None),
        )

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return (to_rgb(self._dataset[index][0]) for index in range(start, stop))


def find_torchvision_dataset(path: Path, split: Split) -> TorchvisionImageSet | None:
    """The dataset that has `path` as its root directory, or as its own directory in that root."""
    roots = {name: path for name, marker in MARKER_PATHS.items() if (path / marker).exists()}
    for name, marker in MARKER_PATHS.items():
        if path.name == Path(marker).parts[0] and (path.parent / marker).exists():
            roots = {name: path.parent}
    if len(roots) > 1:
        raise InputError(f"{path} holds {' and '.join(roots)}; choose one with data.name")
    return next((TorchvisionImageSet(name, root, split) for name, root in roots.items()), None)
