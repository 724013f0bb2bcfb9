"""The experiment `antispoof_cross_dataset`: leave one dataset out."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from advbench.antispoof.data.dataset import LoadedFaceDataset
from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.splits import CALIBRATION_FOLDS, EvaluationProtocol
from advbench.antispoof.evaluation.calibration import Calibration
from advbench.antispoof.evaluation.evaluator import evaluate_split
from advbench.antispoof.evaluation.metrics import TargetBpcer
from advbench.antispoof.evaluation.results.common import describe_splits, list_subjects
from advbench.antispoof.evaluation.results.cross_dataset import HeldOutDataset, build_result
from advbench.antispoof.models.base import SpoofTree
from advbench.antispoof.training.config import DeepTreeTrainingConfig
from advbench.antispoof.training.module import fit_deep_tree
from advbench.errors import check_argument, suggest_name
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import validate_ranges

SYNTHETIC_DATASETS = ("synthetic_a", "synthetic_b")
# The fewest folds with which the final model can train on all subjects.
MIN_CROSS_VALIDATION_FOLDS = 2


@validate_ranges
def evaluate_cross_dataset(
    *,
    run: Run,
    trainer: Training,
    recipe: DeepTreeTrainingConfig,
    protocol: EvaluationProtocol,
    data: FaceDataConfig,
    model: SpoofTree,
    held_out: str | list[str] | None = None,
    bpcer: TargetBpcer | None = None,
) -> Result:
    """For each dataset, train and calibrate a copy of `model` on the others, and test on it.

    Args:
        held_out: The names or paths of the datasets to hold out, one at a time. None is all.
        bpcer: The bound on the expected BPCER of a new subject of the training datasets. None
            selects the threshold of their equal error rate.
    """
    problem = "has no effect, because each test split is a whole dataset"
    check_argument(protocol.fold is None, "protocol.fold", problem)
    check_argument(protocol.folds == EvaluationProtocol.folds, "protocol.folds", problem)
    recipe.reject_unused_settings(model)
    names = _select_held_out_names(data, held_out)
    dataset = data.load(model.size)
    if dataset.is_synthetic:
        dataset = _partition_synthetic_faces(dataset)
    for name in names:
        is_spoof = dataset.faces.is_spoof[dataset.faces.dataset == name]
        problem = f"{name} needs live faces and spoofs to be tested on; select other datasets"
        has_spoofs = is_spoof.any() or not dataset.faces.is_spoof.any()
        check_argument(has_spoofs and not is_spoof.all(), "held_out", problem)
    default_folds = CALIBRATION_FOLDS if model.is_cheap_to_refit else MIN_CROSS_VALIDATION_FOLDS
    calibration = Calibration(bpcer, protocol.calibration_folds or default_folds)
    fit = partial(fit_deep_tree, run, trainer, recipe)

    records = {}
    for name in names:
        splits = protocol.hold_out_dataset(dataset.faces, name, run.seed)
        splits = calibration.arrange_splits(splits)
        tree = copy.deepcopy(model)
        calibration.fit_with_threshold(fit, tree, splits)
        notes = [describe_splits(splits), *calibration.build_notes(splits.dev)]
        evaluation = evaluate_split(tree, splits.test)
        records[name] = HeldOutDataset(evaluation, notes, list_subjects(splits))
    return build_result(records, dataset)


def _select_held_out_names(data: FaceDataConfig, held_out: str | list[str] | None) -> list[str]:
    names = [*data.paths_by_name] or [*SYNTHETIC_DATASETS]
    check_argument(len(names) > 1, "data.path", "must list two or more datasets, as in [A,B]")
    check_argument(held_out != [], "held_out", "is empty; use null for all datasets")
    names_by_path = {path.resolve(): name for name, path in data.paths_by_name.items()}
    selected_names = []
    for entry in [held_out] if isinstance(held_out, str) else held_out or names:
        path = Path(entry).expanduser().resolve()
        name = entry if entry in names else names_by_path.get(path, entry)
        problem = f"{entry} is not in data.path; {suggest_name(entry, names)}"
        check_argument(name in names, "held_out", problem)
        selected_names.append(name)
    return [*dict.fromkeys(selected_names)]


def _partition_synthetic_faces(dataset: LoadedFaceDataset) -> LoadedFaceDataset:
    """Assign the subjects to `SYNTHETIC_DATASETS` in turn."""
    _, subject_indices = np.unique(dataset.faces.subject, return_inverse=True)
    names = np.take(SYNTHETIC_DATASETS, subject_indices, mode="wrap")
    return replace(dataset, faces=replace(dataset.faces, dataset=names))
