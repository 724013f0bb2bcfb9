"""The result of `trigger_attack`."""

from advbench.images.grid import make_image_grid
from advbench.results import Result
from advbench.results.statistics import estimate_proportion
from advbench.watermark.trigger.attacks.dreambooth import SUBJECT_TOKEN
from advbench.watermark.trigger.evaluation import figures
from advbench.watermark.trigger.evaluation.metrics import compute_model_metrics
from advbench.watermark.trigger.evaluation.records import (
    EvaluationSetup,
    ModelRecords,
    SubjectRecords,
)
from advbench.watermark.trigger.evaluation.results.common import build_comparison_result


def build_result(
    strength_label: str,
    records: dict[float, ModelRecords],
    subject_records: dict[float, SubjectRecords],
    setup: EvaluationSetup,
) -> Result:
    """Both kinds of record are by attack strength. Only DreamBooth has `subject_records`."""
    strengths = sorted(records)
    metrics = {}
    gallery = {}
    for strength in strengths:
        label = f"{strength:g}"
        metrics[label] = compute_model_metrics(records[strength])
        gallery[label] = figures.build_claim_row(records[strength].claim)
        if subject := subject_records.get(strength):
            gallery[label].append(make_image_grid(subject.images, SUBJECT_TOKEN))
            if subject.is_subject is not None:
                metrics[label]["subject_rate"] = estimate_proportion(subject.is_subject)
    plots = figures.plot_curves(metrics, strength_label, strengths)
    notes = ["0 is the model before the attack, and drift is measured from it."]
    return build_comparison_result(strength_label, metrics, gallery, plots, setup, notes)
