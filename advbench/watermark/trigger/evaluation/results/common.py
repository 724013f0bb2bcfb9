"""What the ablations and the attack share: one result for several modified models."""

from collections.abc import Mapping, Sequence

from advbench.results import EvaluatedModel, Gallery, Plot, Result, Table
from advbench.watermark.trigger.evaluation import figures
from advbench.watermark.trigger.evaluation.records import EvaluationSetup


def build_comparison_result(
    variable: str,
    metrics: figures.MetricsByLabel,
    gallery: Gallery,
    plots: Mapping[str, Plot],
    setup: EvaluationSetup,
    notes: Sequence[str],
) -> Result:
    """Name each metric `LABEL/metric`. `variable` heads the column of labels in study.csv."""
    trigger_rates = [each["trigger_rate"] for each in metrics.values()]
    all_metrics = {"trigger_rate": min(trigger_rates, key=lambda rate: rate.value or 0)}
    table: Table = {variable: [*metrics]}
    for label, model_metrics in metrics.items():
        for name, metric in model_metrics.items():
            all_metrics[f"{label}/{name}"] = metric
            table[name] = figures.get_metric_values(metrics, name)
    summary = "trigger_rate is the minimum over the models; study.csv has a row for each."
    return Result(
        all_metrics,
        "trigger_rate",
        tables={"study": table},
        figures={figures.COMPARISON_GALLERY: gallery},
        plots=plots,
        notes=[summary, *setup.notes, *notes],
        provenance=setup.provenance,
        models=[EvaluatedModel(setup.provenance["model"]["sha256"])],
    )
