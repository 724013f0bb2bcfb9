"""The training and test splits of a labeled dataset, in memory."""

from typing import NamedTuple

import numpy as np

from advbench.errors import check_argument
from advbench.images.datasets.in_memory import InMemoryImageSet

IMAGES_PER_TEST_IMAGE = 10


class DataSplits(NamedTuple):
    """Both splits have labels in [0, `class_count`), and the same `class_names`.

    `is_held_out` means that `test` was taken from the training data, and exists nowhere on disk.
    """

    train: InMemoryImageSet
    test: InMemoryImageSet
    class_count: int
    is_held_out: bool = False


def hold_out_test_split(
    data: InMemoryImageSet, class_count: int, test_limit: int | None
) -> DataSplits:
    """Remove a random tenth of `data` from training, and test on up to `test_limit` of those."""
    test_count = len(data) // IMAGES_PER_TEST_IMAGE
    check_argument(test_count, "data.path", f"{len(data)} images are too few for a test split")
    # The split does not depend on the run's seed, so that runs can be compared.
    indices = np.random.default_rng(0).permutation(len(data))
    test = data[indices[:test_count][:test_limit]]
    test.source = f"a held-out tenth of {data.source}"
    return DataSplits(data[indices[test_count:]], test, class_count, is_held_out=True)
