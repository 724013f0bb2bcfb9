"""The experiment that measures worst-case robust accuracy, and its curve over ε."""

from advbench.adversarial.attacks.epsilon_search import EpsilonSearchAttack, SurrogateTransferAttack
from advbench.adversarial.attacks.worst_case import WorstCase
from advbench.adversarial.evaluation.evaluator import evaluate_attack
from advbench.adversarial.evaluation.results.robustness import build_result
from advbench.adversarial.evaluation.storage import EvaluationStorage
from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.models.adapters import Model
from advbench.models.classifier import as_classifier
from advbench.results import Result
from advbench.runs import Run


def evaluate_robustness(
    *,
    run: Run,
    attack: EpsilonSearchAttack,
    data: ImageSet,
    model: Model,
    surrogate: Model | None = None,
) -> Result:
    """Measure robust accuracy at each ε, from each image's smallest successful perturbation.

    Args:
        surrogate: The attacker's own model. If it is given, the attack is MI-FGSM on it at the
            budgets of `attack`, and `model` gives only predictions.
    """
    check_argument(
        attack.searches_epsilon,
        "attack",
        "use attack=worst_case here, or experiment=attack",
    )
    surrogate_classifier = None
    if surrogate is not None:
        surrogate_classifier = as_classifier(surrogate, "surrogate")
        problem = " ".join(["must have gradients.", *surrogate_classifier.notes])
        check_argument(surrogate_classifier.is_differentiable, "surrogate", problem)
        attack = _build_surrogate_attack(attack, surrogate_classifier.to(run.device))
    evaluation = evaluate_attack(
        run.context, attack, data, as_classifier(model), storage=EvaluationStorage.from_run(run)
    )
    radii = [ball.eps for ball in attack.epsilon_balls]
    return build_result(evaluation, radii, surrogate_classifier)


def _build_surrogate_attack(
    attack: EpsilonSearchAttack, surrogate: Model
) -> SurrogateTransferAttack:
    options = attack.get_attack_options(attack.ball)
    if isinstance(attack, WorstCase):
        options["steps"] = attack.short_steps
    return SurrogateTransferAttack(surrogate=surrogate, points=attack.points, **options)
