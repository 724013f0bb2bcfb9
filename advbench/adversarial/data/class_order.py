"""Permutations between the class orders of a dataset, a source model and a target model."""

from collections.abc import Sequence

import numpy as np

from advbench.errors import ConfigError, InputError
from advbench.images import ImageSet
from advbench.images.class_mapping import ClassMapping

MAX_LISTED_CLASSES = 10


def match_target_classes(
    data: ImageSet, source: ClassMapping, target: ClassMapping, target_name: str
) -> np.ndarray:
    """The target's output index for each of the source's, with shape (classes,).

    A model without names has the class order of `data`. If `data` defines none for that many
    outputs, both models are taken to have the same order.

    Raises:
        ConfigError: If the two models have different classes.
    """
    if target.count != source.count:
        problem = f"the {target.count} classes of {target_name} differ from the source's"
        raise ConfigError("targets", f"{problem} {source.count}")
    if [*(source.names or ())] == [*(target.names or ())]:
        return np.arange(source.count)
    if source.names and target.names:
        if (indices := _find_permutation(source.names, target)) is not None:
            return indices
        if (indices := _find_permutation(target.names, source)) is not None:
            return np.argsort(indices)
    else:
        source_indices = _match_data_classes(data, source)
        target_indices = _match_data_classes(data, target)
        if source_indices is not None and target_indices is not None:
            return target_indices[np.argsort(source_indices)]
    raise ConfigError(
        "targets",
        f"the classes of {target_name} ({_format_names(data, target)}) differ from the source's "
        f"({_format_names(data, source)}); give both the same names, each in its output order, in "
        "model.classes and targets=[{name:NAME,classes:[...]}]",
    )


def convert_to_data_order(
    data: ImageSet, class_names: Sequence[str] | None, labels: np.ndarray
) -> np.ndarray:
    """Renumber `labels` from a model's `class_names` to the class order of `data`.

    They are unchanged unless `data` has the same classes as the model.
    """
    if not class_names or data.labels is None:
        return labels
    indices = _match_data_classes(data, ClassMapping(len(class_names), class_names))
    return labels if indices is None else np.argsort(indices).astype(labels.dtype)[labels]


def _match_data_classes(data: ImageSet, classes: ClassMapping) -> np.ndarray | None:
    """The model's output index for each output of an unnamed model that was trained on `data`.

    None if the labels of `data` are names that `classes` does not have.
    """
    identity = np.arange(classes.count)
    if not classes.names:
        return identity
    data_names = ClassMapping(classes.count).infer_names_from(data).names
    if data_names:
        indices = _find_permutation(data_names, classes)
        # As in `ClassMapping.indices`, the integer labels behind unknown names apply directly.
        return identity if indices is None and data.class_names else indices
    if classes.covers_all_labels(data):
        indices = _find_permutation([*map(str, identity)], classes)
        return identity if indices is None else indices
    return identity


def _find_permutation(names: Sequence[str], classes: ClassMapping) -> np.ndarray | None:
    """The index in `classes` of each of `names`; None unless they match one to one."""
    if [*names] == [*(classes.names or ())]:
        return np.arange(classes.count)
    try:
        indices = [classes.get_index(name, "class") for name in names]
    except InputError:
        return None
    return np.array(indices) if len(set(indices)) == classes.count else None


def _format_names(data: ImageSet, classes: ClassMapping) -> str:
    names = classes.infer_names_from(data).names or ()
    text = ", ".join(name.split(",")[0] for name in names[:MAX_LISTED_CLASSES])
    if len(names) > MAX_LISTED_CLASSES:
        text += ", …"
    return text if classes.names else f"the data's {text}"
