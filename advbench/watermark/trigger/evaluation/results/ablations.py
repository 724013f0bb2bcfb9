"""The result of `trigger_penalty`, `trigger_wording` and `trigger_targets`."""

from collections.abc import Sequence

import numpy as np

from advbench.results import Result
from advbench.watermark.trigger.evaluation import figures, metrics
from advbench.watermark.trigger.evaluation.records import EvaluationSetup, ModelRecords
from advbench.watermark.trigger.evaluation.results.common import build_comparison_result


def build_result(
    variable: str,
    records: dict[str, ModelRecords],
    setup: EvaluationSetup,
    *,
    x_axis: tuple[str, Sequence[float]] | None = None,
    has_word_overlap: np.ndarray | None = None,
) -> Result:
    """Compare watermarked models that differ in `variable`.

    Args:
        variable: "penalty", "trigger" or "target".
        records: Of each model, by its label.
        setup: Of the evaluator that made `records`.
        x_axis: The axis label and values of a numeric variable. None plots a heatmap.
        has_word_overlap: Whether each evaluation prompt shares a word with a trigger. It adds the
            fidelity metrics of both groups of prompts.
    """
    by_label = {label: metrics.compute_model_metrics(each) for label, each in records.items()}
    notes = []
    if has_word_overlap is not None:
        for label, each in records.items():
            by_label[label] |= _compute_group_metrics(each, has_word_overlap)
        notes.append("/sharing is over the prompts that contain a word of one of these triggers.")
    if x_axis is None:
        plots = figures.plot_heatmap(by_label, variable)
    else:
        plots = figures.plot_curves(by_label, *x_axis)
    gallery = {label: figures.build_claim_row(each.claim) for label, each in records.items()}
    return build_comparison_result(variable, by_label, gallery, plots, setup, notes)


def _compute_group_metrics(records: ModelRecords, has_word_overlap: np.ndarray) -> metrics.Metrics:
    prompts = np.array(records.after.prompts)
    return {
        f"{name}/{group}": metrics.estimate_prompt_mean(name, values[mask], [*prompts[mask]])
        for name, values in metrics.compute_fidelity(records).items()
        if name == "image_drift" or name.endswith("_change")
        for group, mask in (("sharing", has_word_overlap), ("rest", ~has_word_overlap))
        if mask.any()
    }
