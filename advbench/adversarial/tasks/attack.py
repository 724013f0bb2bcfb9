"""The experiments that run one attack: on a model itself, or from one model to others."""

from collections.abc import Sequence

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.evaluation.evaluator import evaluate_attack
from advbench.adversarial.evaluation.results import attack as attack_results
from advbench.adversarial.evaluation.results import transfer_matrix as matrix_results
from advbench.adversarial.evaluation.storage import EvaluationStorage
from advbench.adversarial.evaluation.validation import validate_transfer_attack
from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.models.adapters import Model
from advbench.models.classifier import Classifier, as_classifier
from advbench.results import Result
from advbench.runs import Run


def white_box(
    *,
    run: Run,
    attack: Attack,
    data: ImageSet,
    model: Model,
    target_class: int | str | None = None,
) -> Result:
    """Measure the robust accuracy of `model` under an attack that has its weights.

    Args:
        model: Maps (N, C, H, W) images in [0, 1] to logits.
        target_class: The class index or name that a targeted attack aims for. None takes each
            image's target from `data`, or else draws one at random.
    """
    check_argument(not attack.searches_epsilon, "attack", "this attack needs experiment=robustness")
    evaluation = evaluate_attack(
        run.context,
        attack,
        data,
        as_classifier(model),
        target_class=target_class,
        storage=EvaluationStorage.from_run(run),
    )
    return attack_results.build_result(evaluation)


def evaluate_transfer(
    *,
    run: Run,
    attack: Attack,
    data: ImageSet,
    model: Model,
    targets: Sequence[Model],
    target_class: int | str | None = None,
) -> Result:
    """Measure the robust accuracy of each of `targets` on images that were crafted on `model`."""
    validate_transfer_attack(attack)
    evaluation = evaluate_attack(
        run.context,
        attack,
        data,
        as_classifier(model),
        targets=_assign_unique_names(targets, "targets"),
        target_class=target_class,
        storage=EvaluationStorage.from_run(run),
    )
    return attack_results.build_result(evaluation)


def evaluate_transfer_matrix(
    *,
    run: Run,
    attack: Attack,
    data: ImageSet,
    sources: Sequence[Model],
    targets: Sequence[Model],
    target_class: int | str | None = None,
) -> Result:
    """Measure transfer from each of `sources` to each of `targets`, which default to `sources`."""
    validate_transfer_attack(attack)
    named_sources = _assign_unique_names(sources, "sources")
    named_targets = _assign_unique_names(targets or sources, "targets")
    evaluations = {}
    for index, (name, source) in enumerate(named_sources.items()):
        evaluations[name] = evaluate_attack(
            run.context,
            attack,
            data,
            source,
            targets=named_targets,
            target_class=target_class,
            storage=EvaluationStorage.from_run(run, f"adversarial-{index}.h5"),
        )
    return matrix_results.build_result(evaluations)


def _assign_unique_names(models: Sequence[Model], key: str) -> dict[str, Classifier]:
    """A repeated name gets its position in `models` as a suffix. `key` is their config key."""
    check_argument(models, key, f"name at least one model, as in {key}=[resnet18.a1_in1k]")
    named_models: dict[str, Classifier] = {}
    for position, module in enumerate(models, start=1):
        model = as_classifier(module, key)
        name = f"{model.name}#{position}" if model.name in named_models else model.name
        named_models[name] = model
    return named_models
