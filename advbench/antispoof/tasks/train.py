"""The experiment `antispoof_train`."""

from functools import partial

from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.splits import EvaluationProtocol
from advbench.antispoof.evaluation.calibration import Calibration
from advbench.antispoof.evaluation.evaluator import evaluate_split
from advbench.antispoof.evaluation.metrics import TargetBpcer
from advbench.antispoof.evaluation.results.train import build_result
from advbench.antispoof.evaluation.training_data import describe_training_data
from advbench.antispoof.models.base import SpoofTree
from advbench.antispoof.training.config import DeepTreeTrainingConfig
from advbench.antispoof.training.module import fit_deep_tree
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import validate_ranges


@validate_ranges
def train_deep_tree(
    *,
    run: Run,
    trainer: Training,
    recipe: DeepTreeTrainingConfig,
    protocol: EvaluationProtocol,
    data: FaceDataConfig,
    model: SpoofTree,
    bpcer: TargetBpcer | None = None,
) -> Result:
    """Train `model`, select its threshold, and test it on subjects that neither step has seen.

    Args:
        bpcer: The bound on a new subject's expected BPCER. None selects the threshold of the
            equal error rate.
    """
    recipe.reject_unused_settings(model)
    checkpoint_path = run.artefact("model.ckpt")
    dataset = data.load(model.size)
    fold_count = protocol.count_calibration_folds(
        dataset.faces, is_cheap_to_refit=model.is_cheap_to_refit
    )
    calibration = Calibration(bpcer, fold_count)
    splits = calibration.arrange_splits(protocol.split(dataset.faces, run.seed))
    fit = partial(fit_deep_tree, run, trainer, recipe)

    calibration.fit_with_threshold(fit, model, splits)
    model.settings["split"] = {"fold": protocol.fold, "folds": protocol.folds}
    model.settings["training_data"] = describe_training_data(dataset, splits.train)
    model.save(checkpoint_path)
    run.commit_artifacts("model.ckpt")

    evaluation = evaluate_split(model, splits.test)
    test_files = protocol.select_test_files(dataset)
    return build_result(evaluation, model, dataset, splits, test_files, calibration)
