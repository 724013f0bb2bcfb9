"""The result of one attack from each of several sources to the same targets."""

from collections.abc import Mapping, Sequence
from itertools import islice

from advbench.adversarial.evaluation.metrics import compute_metrics
from advbench.adversarial.evaluation.records import Evaluation
from advbench.adversarial.evaluation.results import common
from advbench.results import Heatmap, Metric, Result

EXAMPLES_PER_SOURCE = 2


def build_result(evaluations: Mapping[str, Evaluation]) -> Result:
    """`evaluations` are by source name. The headline is the mean success over black-box pairs."""
    first = next(iter(evaluations.values()))
    rate_name = "targeted_success_rate" if first.attack.targeted else "success_rate"
    metrics = {}
    outcomes = {}
    black_box_rates = []
    percentages = []
    tables = {}
    figures = {}
    notes = []
    for index, (source, evaluation) in enumerate(evaluations.items()):
        source_metrics = compute_metrics(evaluation)
        source_outcomes = common.compute_outcome_values(evaluation.records)
        white_box_targets = common.find_white_box_targets(evaluation)
        row = []
        for target in evaluation.targets:
            for name in ("robust_accuracy", rate_name):
                metrics[f"{name}/{source}/{target}"] = source_metrics[f"{name}/{target}"]
                outcomes[f"{name}/{source}/{target}"] = source_outcomes[f"{name}/{target}"]
            rate = source_metrics[f"{rate_name}/{target}"]
            row.append(None if rate.value is None else round(100 * rate.value, 1))
            if target not in white_box_targets:
                black_box_rates.append(rate)
        percentages.append(row)
        tables[f"samples-{index}"] = common.build_sample_table(evaluation)
        if examples := dict(islice(evaluation.examples.items(), EXAMPLES_PER_SOURCE)):
            figures[f"Examples from source {index}"] = examples
        notes += common.build_notes(evaluation)
    notes.append("Metrics end in /SOURCE/TARGET. The mean omits pairs that share a model.")

    headline = f"mean_{rate_name}"
    heatmap = Heatmap("target", "source", [*first.targets], [*evaluations], percentages)  # type: ignore[arg-type]
    provenance = common.describe_evaluation(first)
    provenance["sources"] = {
        name: common.describe_model(evaluation.source) for name, evaluation in evaluations.items()
    }
    target_hashes = [target["sha256"] for target in provenance["targets"].values()]
    return Result(
        {headline: _average_rates(black_box_rates), **metrics},
        headline,
        tables=tables,
        figures=figures,
        plots={"Success, in %": heatmap},
        notes=[*dict.fromkeys(notes)],
        provenance=provenance,
        sensitivity=dict.fromkeys([*tables, *figures], first.data.sensitivity),
        outcomes=common.build_attack_outcomes(first, outcomes),
        # No one model is evaluated, but two matrices are comparable only on the same targets.
        auxiliary_hashes={"target weights": "+".join(target_hashes)},
    )


def _average_rates(rates: Sequence[Metric]) -> Metric:
    """The unweighted mean, with every caveat of `rates`. Its `n` counts pairs of models."""
    values = [rate.value for rate in rates if rate.value is not None]
    mean = sum(values) / len(values) if values else None
    caveats = sorted({caveat for rate in rates for caveat in rate.caveats})
    return Metric(mean, len(values), unit="fraction", better="lower", caveats=tuple(caveats))
