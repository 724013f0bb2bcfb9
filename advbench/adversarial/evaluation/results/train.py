"""The result of training a classifier."""

import hashlib

import numpy as np

from advbench.adversarial.data.splits import DataSplits
from advbench.adversarial.evaluation.results import common
from advbench.adversarial.evaluation.results.classes import build_class_table
from advbench.adversarial.training.config import ClassifierTrainingConfig
from advbench.models.classifier import Classifier
from advbench.results import EvaluatedModel, Result
from advbench.results.statistics import estimate_proportion


def build_result(
    model: Classifier, recipe: ClassifierTrainingConfig, splits: DataSplits, predictions: np.ndarray
) -> Result:
    """The headline is the clean accuracy of `predictions`, which are for `splits.test`."""
    test = splits.test
    labels = test.indices
    is_correct = predictions == labels
    data_hash = hashlib.sha256(test.pixels.data)
    data_hash.update(labels.data)
    note = (
        f"Trained ({recipe.method}) on {len(splits.train):,} images of {splits.train.source}, and "
        f"tested on {len(test):,} others. For its robustness, give model.ckpt to "
        "experiment=robustness as model.checkpoint"
    )
    if splits.is_held_out:
        note += ", and test.h5 as data.path: the rest were trained on"
    samples = {"file": test.files, "label": labels.tolist(), "prediction": predictions.tolist()}
    outcomes = {"clean_accuracy": is_correct}
    classes = build_class_table(labels, test.class_names, outcomes, sort_metric="clean_accuracy")
    description = common.describe_model(model)
    return Result(
        {"clean_accuracy": estimate_proportion(is_correct, better="higher")},
        "clean_accuracy",
        tables={"classes": classes, "samples": samples},
        notes=[f"{note}."],
        provenance={
            "model": description,
            "data": {"source": test.source, "images": len(test), "sha256": data_hash.hexdigest()},
            "recipe": {"method": recipe.method, **recipe.method_options},
        },
        outcomes=common.build_outcomes(test, labels, outcomes),
        models=[EvaluatedModel(description["sha256"], model.name)],
    )
