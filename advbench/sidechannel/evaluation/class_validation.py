"""Which classes a trained classifier recognizes better than chance."""

import numpy as np
from scipy.stats import hypergeom

# The probability that any class is supported if the traces do not depend on their labels.
FALSE_CLAIM_RATE = 0.01


def find_unsupported_classes(
    predictions: np.ndarray, labels: np.ndarray, class_count: int
) -> list[int]:
    """The classes that fail Fisher's one-sided exact test, with a Bonferroni correction.

    `predictions` and `labels` are (N,) class indices of traces that training did not use.
    """
    correct_counts = np.bincount(labels[predictions == labels], minlength=class_count)
    label_counts = np.bincount(labels, minlength=class_count)
    prediction_counts = np.bincount(predictions, minlength=class_count)
    p_values = hypergeom.sf(correct_counts - 1, len(labels), label_counts, prediction_counts)
    return np.flatnonzero(p_values > FALSE_CLAIM_RATE / class_count).tolist()
