"""Group traces by their labels or inputs, for the SNR and TVLA."""

import numpy as np

from advbench.errors import InputError, check_argument
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.distinguishers.tvla import find_random_traces
from advbench.sidechannel.evaluation.records import TraceGroups
from advbench.sidechannel.models.hamming_weight import count_set_bits

MAX_GROUPS = 256


def group_traces(data: TraceSet, column: int) -> TraceGroups:
    """Group by `column` of the labels or, if there are none, of the inputs.

    TVLA compares the two values of binary labels, or a fixed input with the random ones.
    """
    has_labels = data.has_field("labels")
    table = data.field("labels" if has_labels else "inputs")
    check_argument(
        0 <= column < table.shape[1], "column", f"{column}: use 0 to {table.shape[1] - 1}"
    )
    values = table[:, column]
    description = "the labels" if has_labels else f"input {column}"
    if not has_labels and values.dtype.kind == "f" and _is_continuous(values):
        values = count_set_bits(values.astype(np.float32))
        description = f"the Hamming weight of {description}"
    distinct_values, groups = np.unique(values, return_inverse=True)
    if len(distinct_values) > MAX_GROUPS:
        raise InputError(
            f"{description}: {len(distinct_values):,} values; SNR takes at most {MAX_GROUPS} groups"
        )
    if has_labels:
        return TraceGroups(groups, groups if len(distinct_values) == 2 else None, description)
    is_random = find_random_traces(table)
    if is_random is None:
        return TraceGroups(groups, None, description)
    if len(np.unique(groups[is_random])) > 1:
        groups = np.where(is_random, groups, -1)
        description += ", in the random traces"
    return TraceGroups(groups, is_random.astype(int), description)


def _is_continuous(values: np.ndarray) -> bool:
    """Whether there are over `MAX_GROUPS` values, or non-integers of which at most one repeats."""
    counts = np.unique(values, return_counts=True)[1]
    are_mostly_unique = (counts > 1).sum() <= 1 < (counts == 1).sum()
    return len(counts) > MAX_GROUPS or bool(are_mostly_unique and (values % 1).any())
