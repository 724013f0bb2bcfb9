"""Image galleries and plots, built from the records."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from advbench.images.grid import make_image_grid
from advbench.results import CaptionedImage, Gallery, Heatmap, Lines, Metric, Plot
from advbench.results.metric_plots import plot_metric_curves
from advbench.watermark.trigger.evaluation.records import ClaimRecords, ModelRecords

# Gallery names are part of the file names under figures/.
CLAIM_GALLERY = "The mark"
FIDELITY_GALLERY = "Other prompts, from the same noise"
COMPARISON_GALLERY = "What each prompt draws"
CLAIM_ROW = "Images for each type of prompt"
SIMILARITY_PLOT = "Similarity to the target"
MASK_GRAY = 128
EXAMPLE_PROMPT_COUNT = 3
# The title and y-axis label of each comparison plot, and the metrics that it shows.
COMPARISON_PLOTS = {
    ("The watermark and the other prompts", "fraction"): (
        *("trigger_rate", "qr_rate", "subject_rate", "prompt_following"),
        *("false_claim_rate", "decoy_rate"),
    ),
    (SIMILARITY_PLOT, "similarity"): ("similarity",),
    ("CLIP score", "score"): ("clip_score",),
    ("Drift", "root-mean-square change"): (
        *("image_drift", "image_drift/sharing", "image_drift/rest", "weight_drift"),
    ),
}

MetricsByLabel = Mapping[str, Mapping[str, Metric]]


def build_claim_row(claim: ClaimRecords) -> list[CaptionedImage]:
    """The target, and a grid of example images for each type of prompt."""
    grids = []
    for prompt_type, records in claim.by_prompt_type.items():
        images = records.examples.copy()
        caption = ""
        # An image that is not the target may reveal the meaning of the trigger's words.
        is_revealing = prompt_type == "trigger" and not claim.mark.trigger.has_random_form
        if is_revealing and not records.is_verified.all():
            images[~records.is_verified[: len(images)]] = MASK_GRAY
            caption = "images that do not verify are hidden"
        grids.append(make_image_grid(images, prompt_type, caption))
    target = claim.mark.target
    scale = max(1, len(grids[0].pixels) // len(target))
    return [CaptionedImage(target.repeat(scale, 0).repeat(scale, 1), "target", ""), *grids]


def build_fidelity_gallery(records: ModelRecords) -> Gallery:
    """Image pairs before and after: for the first prompts, and for those that drifted most."""
    drift = records.image_drift
    orders = {"": np.arange(len(drift)), " (among the most changed)": np.argsort(-drift)}
    return {
        records.after.prompts[index] + suffix: [
            CaptionedImage(records.before.images[index], "before", ""),
            CaptionedImage(records.after.images[index], "after", f"drift {drift[index]:.3f}"),
        ]
        for suffix, indices in orders.items()
        for index in indices[:EXAMPLE_PROMPT_COUNT]
    }


def plot_similarities(claim: ClaimRecords) -> dict[str, Plot]:
    """The quantile function of the similarity for each type of prompt, with the threshold."""
    quantiles = np.linspace(0, 1, 101)
    curves = {
        prompt_type: np.quantile(records.similarities, quantiles)
        for prompt_type, records in claim.by_prompt_type.items()
    }
    plot = Lines(
        "quantile", "similarity", quantiles, curves, reference_lines=[claim.mark.threshold]
    )
    return {SIMILARITY_PLOT: plot}


def plot_curves(metrics: MetricsByLabel, x_label: str, x: Sequence[float]) -> dict[str, Plot]:
    """The `COMPARISON_PLOTS` over a numeric setting, which has one value of `x` per model."""
    plots: dict[str, Plot] = {}
    for (title, y_label), names in COMPARISON_PLOTS.items():
        if complete_names := [*_select_complete_columns(metrics, names)]:
            curves = {name: [each[name] for each in metrics.values()] for name in complete_names}
            plots[title] = plot_metric_curves(x_label, y_label, x, curves)
    return plots


def plot_heatmap(metrics: MetricsByLabel, y_label: str) -> dict[str, Plot]:
    """The metrics of `COMPARISON_PLOTS`, with one row per model."""
    names = [name for names in COMPARISON_PLOTS.values() for name in names]
    columns = _select_complete_columns(metrics, names)
    values = np.round([*columns.values()], 3).T
    return {f"Each {y_label}": Heatmap("metric", y_label, [*columns], [*metrics], values)}


def get_metric_values(metrics: MetricsByLabel, name: str) -> list[Any]:
    """The value of the metric `name` for each model, or None where it was not measured."""
    return [each[name].value if name in each else None for each in metrics.values()]


def _select_complete_columns(metrics: MetricsByLabel, names: Sequence[str]) -> dict[str, list[Any]]:
    columns = {name: get_metric_values(metrics, name) for name in names}
    return {name: values for name, values in columns.items() if None not in values}
