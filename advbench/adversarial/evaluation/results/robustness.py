"""The result of an epsilon search: the worst-case robust accuracy, and its curve over ε."""

from collections.abc import Sequence

from advbench.adversarial.attacks.lp_balls import Norm
from advbench.adversarial.evaluation.epsilon_curve import MinimalPerturbations
from advbench.adversarial.evaluation.estimates import add_data_caveats, estimate_rate
from advbench.adversarial.evaluation.metrics import add_attack_caveats, compute_metrics
from advbench.adversarial.evaluation.records import AttackRecords, Evaluation
from advbench.adversarial.evaluation.results import common
from advbench.adversarial.evaluation.results.classes import build_attack_class_table
from advbench.models.classifier import Classifier
from advbench.models.ensemble import has_shared_member
from advbench.results import EvaluatedModel, Lines, Metric, Result, Table

# Above this confidence, the second class's probability is below float32's resolution at 1.
SATURATED_CONFIDENCE = 1 - 1e-7
# There is no curve if the attack lacked a signal, at some budget, for more of the images.
MAX_UNCERTAIN_FRACTION = 0.01


def build_result(
    evaluation: Evaluation, radii: Sequence[float], surrogate: Classifier | None
) -> Result:
    """The headline is the robust accuracy at the full budget.

    Args:
        radii: The values of ε that the attack searched.
        surrogate: The model that the attack took gradients from, unless that is the source.
    """
    records = evaluation.records
    data = evaluation.data
    norm = evaluation.attack.ball.norm
    metrics = compute_metrics(evaluation)
    if (is_masked := records.diagnostics.get("masked_gradient")) is not None:
        was_correct = records.is_clean_correct(records.source)
        masked_rate = estimate_rate(is_masked, records.subjects, mask=was_correct)
        metrics["masked_gradient_rate"] = add_data_caveats(masked_rate, data)
    notes = common.build_notes(evaluation) + _diagnose_gradients(records)
    if surrogate is not None:
        notes += _describe_surrogate(evaluation, surrogate)

    samples = common.build_sample_table(evaluation)
    tables = {}
    plots = {}
    if evaluation.is_stochastic:
        notes.append("A stochastic model gets no curve in one run; sweep attack.eps for it.")
    else:
        perturbations = MinimalPerturbations.from_records(records, norm)
        samples["smallest_eps"] = perturbations.to_column()
        if perturbations.is_uncertain.mean() > MAX_UNCERTAIN_FRACTION:
            notes.append(
                "There is no curve, as the attack had no signal for "
                f"{perturbations.is_uncertain.sum()} images at some budget; return logits from "
                "the model."
            )
        else:
            median = add_data_caveats(perturbations.estimate_median(), data)
            metrics["median_smallest_eps"] = add_attack_caveats(median, evaluation)
            curve = perturbations.estimate_curve(radii)
            accuracies = [add_data_caveats(accuracy, data) for accuracy in curve.values()]
            accuracies = [add_attack_caveats(accuracy, evaluation) for accuracy in accuracies]
            tables["curve"] = _build_curve_table([*curve], accuracies)
            plots["Robust accuracy over ε"] = _plot_curve(tables["curve"], norm)

    tables["classes"] = build_attack_class_table(evaluation, metrics, "robust_accuracy")
    figures = common.build_figures(evaluation)
    model = common.describe_model(evaluation.source)
    return Result(
        metrics,
        "robust_accuracy",
        tables=tables | {"samples": samples},
        figures=figures,
        plots=plots,
        notes=notes,
        provenance={"model": model, **common.describe_evaluation(evaluation)},
        # A watermark detector's per-image scores are linear in its key, so they are secret too.
        sensitivity=dict.fromkeys(["classes", "samples", *figures], data.sensitivity),
        outcomes=common.build_attack_outcomes(evaluation),
        models=[EvaluatedModel(model["sha256"], model["name"])],
    )


def _build_curve_table(radii: list[float], accuracies: list[Metric]) -> Table:
    lows, highs = zip(*(accuracy.ci95 or (0, 1) for accuracy in accuracies), strict=True)
    table: Table = {
        "eps": radii,
        "robust_accuracy": [accuracy.value or 0.0 for accuracy in accuracies],
        "ci95_low": lows,
        "ci95_high": highs,
    }
    if any(accuracy.caveats for accuracy in accuracies):
        table["caveats"] = [" ".join(accuracy.caveats) for accuracy in accuracies]
    return table


def _plot_curve(table: Table, norm: Norm) -> Lines:
    return Lines(
        "L∞ ε" if norm == "linf" else "L2 ε",
        "robust accuracy",
        table["eps"],
        {"robust accuracy": table["robust_accuracy"]},
        intervals={"robust accuracy": (table["ci95_low"], table["ci95_high"])},
        x_denominator=255 if norm == "linf" else None,
    )


def _diagnose_gradients(records: AttackRecords) -> list[str]:
    notes = []
    was_correct = records.is_clean_correct(records.source)
    if not was_correct.any():
        notes.append("The model misclassifies every clean image, so there was none to attack.")
    is_masked = was_correct & records.diagnostics.get("masked_gradient", False)
    if is_masked.any():
        notes.append(
            f"Masked gradients: for {is_masked.sum():,} of {was_correct.sum():,} images they were "
            "missing, incomplete, or made less progress than a short gradient-free search. Those "
            "images also got BPDA gradients, the full Square Attack, or both. "
            "An attack that is adapted to this model may still reach a lower accuracy."
        )
    if (records.source.clean_confidence > SATURATED_CONFIDENCE).mean() > 0.5:
        notes.append(
            "The softmax is saturated on most images, as with scaled logits. That masks the "
            "gradient of standard cross-entropy, but not of the losses used here."
        )
    return notes


def _describe_surrogate(evaluation: Evaluation, surrogate: Classifier) -> list[str]:
    return [
        "The attacker's model has your weights, so this is no test of transfer."
        if has_shared_member(surrogate, evaluation.source)
        else "The attacker has another model's weights, and uses yours only for predictions.",
        f"The attack is {evaluation.attack.steps} steps of MI-FGSM at each budget. attack.rivals "
        "and attack.queries apply only to an attacker who has your model.",
    ]
