"""Each sample's label, and its target class for a targeted attack."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from advbench.errors import InputError, check_argument
from advbench.images import ImageSet
from advbench.images.class_mapping import ClassMapping
from advbench.images.datasets.directory import ImageFileSet
from advbench.results.statistics import compute_binomial_cdf
from advbench.runtime.seeding import create_sample_rngs

# With fewer classes, predictions that are all one below the label can be a coincidence.
MIN_OFF_BY_ONE_CLASSES = 4
SIGNIFICANCE_LEVEL = 1e-3
LEXICOGRAPHIC_ORDER_HINT = (
    "trained with them in lexicographic order, as by torchvision's ImageFolder, list them in that "
    "order in model.classes: 0, 1, 10, 11, …"
)


class GroundTruth:
    """A dataset's labels and targets as a model's class indices, validated before any attack.

    Args:
        classes: The model's outputs.
        targeted: Whether the attack needs target labels.
        target_class: One class index or name for all images. None takes the dataset's targets,
            or else a random other class per image, which depends on the image and `seed`.

    Attributes:
        classes: The model's outputs, named after the dataset's classes if they had no names.
        notes: The assumptions that were made.
    """

    def __init__(
        self,
        data: ImageSet,
        classes: ClassMapping,
        *,
        targeted: bool,
        target_class: int | str | None,
        seed: int,
    ) -> None:
        self.classes = classes.infer_names_from(data)
        self.notes: list[str] = []
        self._is_targeted = targeted
        self._seed = seed
        self._labels = None
        self._target_labels = None
        self._label_checks: list[Callable[[np.ndarray, np.ndarray], None]] = []

        are_names = self.classes.covers_all_labels(data)
        if data.labels is None:
            self.notes.append(
                "The data has no labels, so the model's own prediction on each clean image is its "
                "label. Accuracy here means agreement with that prediction."
            )
        else:
            self._labels = self.classes.indices(data, data.labels, "label")
            if not are_names and all(isinstance(label, int) and label > 0 for label in data.labels):
                self._label_checks.append(_OneBasedLabelCheck(data.source).update)
            if not self.classes.names and (order := _find_lexicographic_order(data, classes.count)):
                self._label_checks.append(_LexicographicOrderCheck(data.source, order).update)
                self.notes.append(
                    "Each directory's name is taken as its class index. If the model was "
                    f"{LEXICOGRAPHIC_ORDER_HINT}"
                )
            if self.classes is not classes and not data.class_names:
                self.notes.append(
                    "The model names no classes, so its outputs are taken to be the data's class "
                    "names in sorted order. If they are not, list them in model.classes."
                )

        if target_class is not None:
            check_argument(
                targeted, "target_class", "the attack is untargeted; add attack.targeted=true"
            )
            if are_names and any(isinstance(label, int) for label in data.labels or ()):
                target_class = str(target_class)  # Like the labels, the integer is a class name.
            index = self.classes.get_index(target_class, "target_class:")
            self._target_labels = np.full(len(data), index)
        elif targeted and data.targets is not None:
            self._target_labels = self.classes.indices(data, data.targets, "target")
        elif targeted:
            self.notes.append("The data has no targets, so each image got a random other class.")

    def get_labels(self, batch_slice: slice, predictions: np.ndarray) -> np.ndarray:
        """A batch's labels. For unlabeled data, those are the model's clean `predictions`.

        Raises:
            InputError: If the predictions so far show that the model numbers classes differently.
        """
        if self._labels is None:
            return predictions
        labels = self._labels[batch_slice]
        for check_labels in self._label_checks:
            check_labels(labels, predictions)
        return labels

    def get_target_labels(
        self, batch_slice: slice, images: Tensor, labels: np.ndarray
    ) -> np.ndarray | None:
        """The target classes of a batch of clean `images`, or None for an untargeted attack."""
        if not self._is_targeted:
            return None
        if self._target_labels is not None:
            return self._target_labels[batch_slice]
        class_count = self.classes.count
        rngs = create_sample_rngs(images, self._seed, "target")
        offsets = [rng.integers(1, class_count) for rng in rngs]
        return (labels + offsets) % class_count


class _OneBasedLabelCheck:
    """Raises once most predictions, in several classes, are one below their label."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._sample_count = 0
        self._off_by_one_count = 0
        self._off_by_one_classes: set[int] = set()

    def update(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        off_by_one_labels = labels[predictions == labels - 1]
        self._sample_count += len(labels)
        self._off_by_one_count += len(off_by_one_labels)
        self._off_by_one_classes.update(off_by_one_labels.tolist())
        is_majority = self._off_by_one_count > self._sample_count / 2
        if is_majority and len(self._off_by_one_classes) >= MIN_OFF_BY_ONE_CLASSES:
            raise InputError(
                f"{self._source}: the labels seem to count from 1, as the model predicts the class "
                f"one lower for {self._off_by_one_count} of {self._sample_count} images; count "
                "them from 0"
            )


class _LexicographicOrderCheck:
    """Raises once a sign test favors the lexicographic `order` of the labels over the numeric."""

    def __init__(self, source: str, order: list[int]) -> None:
        self._source = source
        self._lexicographic_indices = np.argsort(order)
        self._numeric_count = 0
        self._discordant_count = 0

    def update(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        is_numeric = predictions == labels
        is_lexicographic = predictions == self._lexicographic_indices[labels]
        self._numeric_count += int((is_numeric & ~is_lexicographic).sum())
        self._discordant_count += int((is_numeric != is_lexicographic).sum())
        p_value = compute_binomial_cdf(self._numeric_count, self._discordant_count, 0.5)
        if p_value < SIGNIFICANCE_LEVEL:
            raise InputError(
                f"{self._source}: the directory names do not seem to be the model's class indices. "
                f"As it seems to have been {LEXICOGRAPHIC_ORDER_HINT}"
            )


def _find_lexicographic_order(data: ImageSet, class_count: int) -> list[int] | None:
    """The labels of one numbered directory per class, sorted by directory name.

    None for any other layout, and where that order is also the numeric one.
    """
    labels = data.labels or ()
    if not isinstance(data, ImageFileSet) or data.table or set(labels) != set(range(class_count)):
        return None
    directories = (file.partition("/")[0] for file in data.files)
    order = [int(label) for _, label in sorted(set(zip(directories, labels, strict=True)))]
    return order if len(order) == class_count and order != sorted(order) else None
