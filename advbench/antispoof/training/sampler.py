"""Class-balanced training batches."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from advbench.antispoof.data.dataset import LIVE, FaceDataset
from advbench.training.trainer import Training


class BalancedBatchLoader:
    """Yields `[images, masks, is_spoof]`, sampled with replacement from `faces`.

    Live faces and spoofs are equally likely, as are the spoof types, and the subjects of each.
    """

    def __init__(self, faces: FaceDataset, trainer: Training) -> None:
        self._columns = (faces.images, faces.masks, faces.is_spoof)
        self._batch_size = trainer.batch_size
        self._batch_count = trainer.steps_per_epoch or max(1, len(faces) // trainer.batch_size)
        groups = faces.category + "/" + faces.subject
        _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
        weights = 1 / group_sizes[group_indices]
        for category in np.unique(faces.category):
            mask = faces.category == category
            type_count = 1 if category == LIVE else len(faces.spoof_types)
            weights[mask] /= weights[mask].sum() * type_count
        self._weights = torch.from_numpy(weights)

    def __len__(self) -> int:
        return self._batch_count

    def __iter__(self) -> Iterator[list[Tensor]]:
        indices = torch.multinomial(self._weights, len(self) * self._batch_size, replacement=True)
        for batch_indices in indices.view(len(self), -1).numpy():
            yield [torch.from_numpy(column[batch_indices]) for column in self._columns]
