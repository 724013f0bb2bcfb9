"""Map a dataset's labels to a model's class indices."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from advbench.errors import InputError
from advbench.images.datasets.base import ImageSet, Label
from advbench.images.datasets.label_csv import parse_label

IGNORE_LABELS_HINT = "or ignore the labels with data.labels=false"


@cache
def get_imagenet_classes() -> list[str]:
    """Each class as its synonyms and then its WordNet id, separated by commas."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    return [f"{info.label_name_to_description(wnid)}, {wnid}" for wnid in info.label_names()]


class ClassMapping:
    """A model's `count` outputs. Each of `names` may list synonyms, separated by commas."""

    def __init__(self, count: int, names: Sequence[str] | None = None) -> None:
        if names is not None and len(names) != count:
            raise InputError(f"model.classes: {len(names)} names for a model with {count} outputs")
        self.count = count
        self.names = names
        self._indices_by_name = _index_names(tuple(names or ()))

    def format_class(self, index: int) -> str:
        return f"{self.names[index].split(',')[0]} ({index})" if self.names else f"class {index}"

    def get_index(self, label: Label, error_prefix: str) -> int:
        """The index of the class that `label` numbers or names."""
        if not isinstance(label, str):
            if not 0 <= label < self.count:
                raise InputError(
                    f"{error_prefix} {label} is outside the model's classes, which count from 0 to "
                    f"{self.count - 1}"
                )
            return int(label)
        matches = self._find_indices(label)
        if len(matches) > 1:
            raise InputError(
                f"{error_prefix} '{label}' could be any of classes {matches}; use the index"
            )
        if not matches:
            raise InputError(
                f"{error_prefix} '{label}' is not the name of one of the model's {self.count} "
                f"classes; use class indices, list the names in model.classes, {IGNORE_LABELS_HINT}"
            )
        return matches[0]

    def covers_all_labels(self, data: ImageSet) -> bool:
        """Whether each label and target of `data` is one of `names`.

        Integer labels then count as names too, which may be in another order or count from 1.
        """
        labels = {*(data.labels or ()), *(data.targets or ())}
        are_names = all(self._find_indices(str(label)) for label in labels)
        return bool(labels) and are_names and not data.class_names

    def infer_names_from(self, data: ImageSet) -> ClassMapping:
        """Name unnamed outputs after the dataset's classes, if it has as many; else return self.

        Names that the dataset does not order are sorted, as torchvision's ImageFolder does.
        """
        labels = set(data.labels or ())
        are_names = all(isinstance(label, str) for label in labels)
        names = data.class_names or sorted(map(str, labels) if are_names else ())
        if self.names or len(names) != self.count:
            return self
        return ClassMapping(self.count, names)

    def indices(self, data: ImageSet, labels: Sequence[Label], column_name: str) -> np.ndarray:
        """The class indices, with shape (N,), of `labels`: the labels or the targets of `data`."""
        data_classes = ClassMapping(len(data.class_names or ()), data.class_names)
        model_indices = self._match_class_names(data.class_names or (), data.source)
        are_names = self.covers_all_labels(data)
        indices: dict[Label, int] = {}
        for file, label in zip(data.files[: len(data)], labels, strict=False):
            if label in indices:
                continue
            error_prefix = f"{data.source}, image {file}: the {column_name}"
            if model_indices:
                indices[label] = model_indices[data_classes.get_index(label, error_prefix)]
            else:
                indices[label] = self.get_index(str(label) if are_names else label, error_prefix)
        return np.array([indices[label] for label in labels[: len(data)]], dtype=np.int64)

    def _match_class_names(self, names: Sequence[str], source: str) -> list[int]:
        """The model's index for each of a dataset's `names`; empty if its labels apply directly."""
        matches = [self._find_indices(name) for name in names]
        if all(len(match) == 1 for match in matches):
            return [match[0] for match in matches]
        if len(names) == self.count:
            return []
        raise InputError(
            f"{source} has {len(names)} classes ({', '.join(names[:3])}, ...) that are not the "
            f"model's {self.count}; use a model trained on them, {IGNORE_LABELS_HINT}"
        )

    def _find_indices(self, name: str) -> list[int]:
        return sorted(self._indices_by_name.get(_normalize_name(name), ()))


@lru_cache(maxsize=8)
def _index_names(names: tuple[str, ...]) -> dict[str, set[int]]:
    """The indices of the classes with each normalized spelling. Callers must not modify it."""
    indices_by_name: dict[str, set[int]] = defaultdict(set)
    for index, name in enumerate(names):
        synonyms = name.split(",")
        # ImageNet's names are also written in full, but without the WordNet id.
        for spelling in (name, ",".join(synonyms[:-1]), *synonyms):
            indices_by_name[_normalize_name(spelling)].add(index)
        if isinstance(number := parse_label(name), int):  # The directory 07 has the label 7.
            indices_by_name[str(number)].add(index)
    return dict(indices_by_name)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
