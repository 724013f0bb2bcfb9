"""Training of a tree together with its threshold, which is selected on unseen subjects."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from advbench.antispoof.data.dataset import FaceDataset
from advbench.antispoof.data.splits import DataSplits, assign_calibration_folds
from advbench.antispoof.evaluation.conformal import describe_guarantee
from advbench.antispoof.evaluation.evaluator import evaluate_split
from advbench.antispoof.evaluation.metrics import select_threshold
from advbench.antispoof.evaluation.records import FileScores
from advbench.antispoof.models.base import SpoofTree

# Trains a tree in place.
FitFunction = Callable[[SpoofTree, FaceDataset], None]


@dataclass(frozen=True)
class Calibration:
    """How a threshold is selected.

    Attributes:
        bpcer: The bound on a new subject's expected BPCER. None selects the equal error rate.
        fold_count: The number of cross-validation folds. 1 uses the development split instead.
    """

    bpcer: float | None
    fold_count: int

    def arrange_splits(self, splits: DataSplits) -> DataSplits:
        """For cross-validation, both `train` and `dev` become all samples outside `test`."""
        if self.fold_count == 1:
            return splits
        faces = FaceDataset.concatenate([splits.train, splits.dev])
        return DataSplits(faces, faces, splits.test)

    def fit_with_threshold(self, fit: FitFunction, tree: SpoofTree, splits: DataSplits) -> None:
        """Train the untrained `tree` and set its threshold, on splits from `arrange_splits`."""
        if self.fold_count == 1:
            fit(tree, splits.train)
            scores = evaluate_split(tree, splits.dev).scores
        else:
            scores = self._cross_validate(fit, tree, splits.train)
            fit(tree, splits.train)
        tree.threshold.fill_(select_threshold(scores, self.bpcer))

    def build_notes(self, dev: FaceDataset) -> list[str]:
        """The method and the guarantee of a threshold that was selected on `dev`."""
        notes = []
        if self.bpcer is not None:
            notes.append(describe_guarantee(self.bpcer, len(set(dev.subject[~dev.is_spoof]))))
        if self.fold_count > 1:
            fold_count = min(self.fold_count, len(set(dev.subject)))
            notes.append(
                f"The threshold was selected by {fold_count}-fold cross-validation over the "
                "training subjects. It assumes that the final model, which is trained on all of "
                "them, scores new subjects as the models of the folds do."
            )
        return notes

    def _cross_validate(self, fit: FitFunction, tree: SpoofTree, faces: FaceDataset) -> FileScores:
        """Score each file with a copy of `tree` that is trained without the file's subject."""
        folds = assign_calibration_folds(faces, self.fold_count)
        scores = []
        for fold in np.unique(folds):
            fold_tree = copy.deepcopy(tree)
            fit(fold_tree, faces[folds != fold])
            scores.append(evaluate_split(fold_tree, faces[folds == fold]).scores)
        return FileScores.concatenate(scores)
