"""The class labels of traces, and their split into training, validation and test sets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from advbench.errors import InputError
from advbench.sidechannel.data.dataset import TraceSet

# Park, Lee and Kim (2022) split 3,400 traces into 2,200, 520 and 680.
VALIDATION_FRACTION = 520 / 3400
TEST_FRACTION = 680 / 3400
MIN_TRACES_PER_CLASS = 50


class Splits(NamedTuple):
    """The sorted trace indices of each split."""

    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def read_label_names(data: TraceSet, model_classes: Sequence[str] = ()) -> np.ndarray:
    """The (N,) lowercase class names, from labels that are strings, integers or one-hot vectors.

    Integers without `data.class_names` are rejected if `model_classes` are not integers too.
    """
    labels = data.field("labels")
    if labels.dtype.kind == "U":
        return np.char.lower(np.char.strip(labels[:, 0]))
    is_vector = labels.shape[1] > 1
    is_one_hot = is_vector and (np.sort(labels)[:, :-1] == 0).all() and labels.any(1).all()
    indices = labels.argmax(1) if is_one_hot else labels[:, 0]
    if (is_vector and not is_one_hot) or (indices % 1).any():
        raise InputError(f"{data.source}: labels must be one string or integer per trace")
    indices = indices.astype(int)
    names = data.class_names
    if names is None:
        if not all(name.isdigit() for name in model_classes):
            raise InputError(
                f"{data.source} has integer labels, and the model has named classes; give the "
                f"labels as {', '.join(model_classes)}, or pass data.labels=false"
            )
        return indices.astype(str)
    if indices.min() < 0 or indices.max() >= len(names):
        raise InputError(f"{data.source}: labels must be 0 to {len(names) - 1}, one for each name")
    return np.char.lower(np.array(names))[indices]


def split_traces(traces: np.ndarray, label_names: np.ndarray, seed: int) -> Splits:
    """A stratified split. Duplicate traces are dropped, so that none is in two splits."""
    distinct_indices = np.sort(np.unique(traces, axis=0, return_index=True)[1])
    rng = np.random.default_rng(seed)
    class_splits = []
    for name in np.unique(label_names):
        indices = rng.permutation(distinct_indices[label_names[distinct_indices] == name])
        if len(indices) < MIN_TRACES_PER_CLASS:
            raise InputError(
                f"class {name} has {len(indices)} distinct traces; it needs {MIN_TRACES_PER_CLASS}"
            )
        test_count = round(len(indices) * TEST_FRACTION)
        validation_count = round(len(indices) * VALIDATION_FRACTION)
        test, validation, training = np.split(indices, [test_count, test_count + validation_count])
        class_splits.append((training, validation, test))
    return Splits(*(np.sort(np.concatenate(split)) for split in zip(*class_splits, strict=True)))
