"""The result of one attack on one source model, with or without transfer targets."""

from collections.abc import Mapping

from advbench.adversarial.evaluation.metrics import compute_metrics, get_predictions_by_suffix
from advbench.adversarial.evaluation.records import Evaluation
from advbench.adversarial.evaluation.results import common
from advbench.adversarial.evaluation.results.classes import build_attack_class_table
from advbench.results import EvaluatedModel, Result


def build_result(
    evaluation: Evaluation, baselines: Mapping[str, Evaluation] | None = None
) -> Result:
    """The headline is the robust accuracy of the first target, or else of the source.

    Args:
        baselines: Other attacks on the same models, by name. Each adds its robust accuracies.
    """
    records = evaluation.records
    metrics = compute_metrics(evaluation)
    notes = common.build_notes(evaluation)
    source = common.describe_model(evaluation.source)
    provenance = {"model": source, **common.describe_evaluation(evaluation)}

    if evaluation.targets:
        first_target = next(iter(evaluation.targets))
        headline = f"robust_accuracy/{first_target}"
        models = [
            EvaluatedModel(target["sha256"], name, f"robust_accuracy/{name}")
            for name, target in provenance["targets"].items()
        ]
        auxiliary_hashes = {"source weights": source["sha256"]}
        notes.append("Metrics that end in /NAME are that target's; the others are the source's.")
    else:
        headline = "robust_accuracy"
        models = [EvaluatedModel(source["sha256"], source["name"])]
        auxiliary_hashes = {}
    if names := common.find_white_box_targets(evaluation):
        notes.append(
            f"The source shares weights with {', '.join(names)}, so that is no test of transfer."
        )

    outcomes = common.compute_outcome_values(records)
    if baselines:
        keys = [f"robust_accuracy{suffix}" for suffix in get_predictions_by_suffix(records)]
        for name, baseline in baselines.items():
            baseline_metrics = compute_metrics(baseline)
            metrics |= {f"{key}/{name}": baseline_metrics[key] for key in keys}
            baseline_outcomes = common.compute_outcome_values(baseline.records)
            outcomes |= {f"{key}/{name}": baseline_outcomes[key] for key in keys}
        notes.append(f"Metrics that end in {' or '.join(baselines)} are those attacks'.")

    figures = common.build_figures(evaluation)
    tables = {
        "classes": build_attack_class_table(evaluation, metrics, headline),
        "samples": common.build_sample_table(evaluation),
    }
    return Result(
        metrics,
        headline,
        tables=tables,
        figures=figures,
        notes=notes,
        provenance=provenance,
        sensitivity=dict.fromkeys([*tables, *figures], evaluation.data.sensitivity),
        outcomes=common.build_attack_outcomes(evaluation, outcomes),
        models=models,
        auxiliary_hashes=auxiliary_hashes,
    )
