"""The experiment `antispoof_zero_shot`: the leave-one-type-out protocol of Liu et al. (2019)."""

import copy
from functools import partial

from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.simulator import SIMULATED_PREFIX
from advbench.antispoof.data.splits import DataSplits, EvaluationProtocol, check_both_classes
from advbench.antispoof.evaluation.calibration import Calibration
from advbench.antispoof.evaluation.evaluator import evaluate_split
from advbench.antispoof.evaluation.metrics import TargetBpcer
from advbench.antispoof.evaluation.results.zero_shot import build_result
from advbench.antispoof.models.base import SpoofTree
from advbench.antispoof.training.config import DeepTreeTrainingConfig
from advbench.antispoof.training.module import fit_deep_tree
from advbench.errors import check_argument, suggest_name
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import validate_ranges


@validate_ranges
def evaluate_zero_shot(
    *,
    run: Run,
    trainer: Training,
    recipe: DeepTreeTrainingConfig,
    protocol: EvaluationProtocol,
    data: FaceDataConfig,
    model: SpoofTree,
    types: list[str] | None = None,
    bpcer: TargetBpcer | None = 0.03,
) -> Result:
    """For each spoof type, train and calibrate a copy of `model` without it, and test on it.

    Args:
        types: The spoof types to hold out, one at a time. None is all types in the test split.
        bpcer: The bound on a new subject's expected BPCER. None selects the threshold of the
            equal error rate.
    """
    check_argument(types != [], "types", "is empty; use null for all types")
    recipe.reject_unused_settings(model)
    dataset = data.load(model.size)
    fold_count = protocol.count_calibration_folds(
        dataset.faces, is_cheap_to_refit=model.is_cheap_to_refit
    )
    calibration = Calibration(bpcer, fold_count)
    splits = calibration.arrange_splits(protocol.split(dataset.faces, run.seed))
    fit = partial(fit_deep_tree, run, trainer, recipe)

    evaluations = {}
    for spoof_type in _select_held_out_types(splits, types):
        type_splits = splits.hold_out(spoof_type)
        tree = copy.deepcopy(model)
        calibration.fit_with_threshold(fit, tree, type_splits)
        evaluations[spoof_type] = evaluate_split(tree, type_splits.test)

    test_files = protocol.select_test_files(dataset)
    return build_result(
        evaluations, dataset, splits, test_files, calibration, is_subset=bool(types)
    )


def _select_held_out_types(splits: DataSplits, names: list[str] | None) -> list[str]:
    """Resolve `names` to types of the test split, and validate all of them before any training."""
    types_by_name = {t.removeprefix(SIMULATED_PREFIX): t for t in splits.test.spoof_types}
    spoof_types = []
    for name in dict.fromkeys(map(str.lower, names or types_by_name)):
        problem = f"the test split has no {name}; {suggest_name(name, types_by_name)}"
        check_argument(name in types_by_name, "types", problem)
        train, dev, _ = splits.hold_out(types_by_name[name])
        check_argument(
            train.is_spoof.any(),
            "data.path",
            f"{name} is its only type; run antispoof_train protocol.train_on_real_spoofs=false",
        )
        check_both_classes(dev, f"development (without {name})")
        spoof_types.append(types_by_name[name])
    return spoof_types
