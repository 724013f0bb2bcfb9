"""The experiments that train classifiers."""

from collections.abc import Mapping

import torch

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.data.loading import ClassificationDataConfig
from advbench.adversarial.data.splits import DataSplits
from advbench.adversarial.evaluation.evaluator import evaluate_attack
from advbench.adversarial.evaluation.results import attack as attack_results
from advbench.adversarial.evaluation.results import train as training_results
from advbench.adversarial.evaluation.storage import EvaluationStorage
from advbench.adversarial.evaluation.validation import validate_transfer_attack
from advbench.adversarial.models.victim import Victim
from advbench.adversarial.training.config import ClassifierConfig, ClassifierTrainingConfig
from advbench.adversarial.training.module import ClassifierModule
from advbench.errors import check_argument
from advbench.images.conversion import to_images
from advbench.models.trainable import TrainableClassifier
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training


def train_classifier(
    *,
    run: Run,
    trainer: Training,
    recipe: ClassifierTrainingConfig,
    model: ClassifierConfig,
    data: ClassificationDataConfig,
) -> Result:
    """Train a classifier, save it as `model.ckpt`, and measure its clean accuracy.

    The last epoch's weights are saved, so the test split plays no part in model selection.
    """
    _validate_architecture(model, "model")
    splits = data.load_splits(model.size)
    classifier = _train_and_save(run, trainer, recipe, model, splits, "model")
    victim = Victim(classifier.to(run.device))
    batches = splits.test.iter_batches(classifier.preprocessing)
    logits = torch.cat(
        [victim.compute_logits(to_images(images_uint8)) for _, images_uint8 in batches]
    )
    if splits.is_held_out:
        splits.test.save(run.artefact("test.h5"))
    predictions = logits.argmax(1).cpu().numpy()
    return training_results.build_result(classifier, recipe, splits, predictions)


def train_and_transfer(
    *,
    run: Run,
    trainer: Training,
    recipe: ClassifierTrainingConfig,
    attacks: Mapping[str, Attack],
    model: ClassifierConfig,
    target: ClassifierConfig,
    data: ClassificationDataConfig,
) -> Result:
    """Train a source `model` and a `target`, and measure the transfer of each of `attacks`.

    The first attack is reported in full, and the others as baselines.
    """
    _validate_architecture(model, "model")
    _validate_architecture(target, "target")
    check_argument(
        target.size in (None, model.size),
        "target.size",
        "both models are trained at model.size; set that instead",
    )
    for attack in attacks.values():
        validate_transfer_attack(attack)
    splits = data.load_splits(model.size)
    source_classifier = _train_and_save(run, trainer, recipe, model, splits, "source")
    target_classifier = _train_and_save(run, trainer, recipe, target, splits, "target")
    evaluations = {}
    for name, attack in attacks.items():
        evaluations[name] = evaluate_attack(
            run.context,
            attack,
            splits.test,
            source_classifier,
            targets={"target": target_classifier},
            storage=EvaluationStorage.from_run(run, f"adversarial-{name}.h5"),
        )
    main_evaluation = evaluations.pop(next(iter(attacks)))
    return attack_results.build_result(main_evaluation, baselines=evaluations)


def _validate_architecture(model: object, key: str) -> None:
    check_argument(
        isinstance(model, ClassifierConfig),
        f"{key}._target_",
        f"it gives a {type(model).__name__}, but training builds its own model; remove it, and "
        f"set {key}.name to cnn, resnet or a timm architecture",
    )


def _train_and_save(
    run: Run,
    trainer: Training,
    recipe: ClassifierTrainingConfig,
    architecture: ClassifierConfig,
    splits: DataSplits,
    name: str,
) -> TrainableClassifier:
    """Commit `NAME.ckpt` at once, so that it survives a failure of the evaluation."""
    checkpoint_path = run.artefact(f"{name}.ckpt")
    classifier = architecture.build_classifier(splits).to(memory_format=torch.channels_last)
    module = ClassifierModule(classifier, recipe, run.precision)
    loader = trainer.build_train_loader(
        torch.from_numpy(splits.train.pixels), torch.from_numpy(splits.train.indices)
    )
    trainer.fit(run, module, loader, stage="training" if name == "model" else name)
    classifier.eval().save(checkpoint_path)
    run.commit_artifacts(checkpoint_path.name)
    return classifier
