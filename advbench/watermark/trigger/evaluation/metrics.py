"""Metrics and tables, computed from the records."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advbench.results import Metric, Table
from advbench.results.statistics import estimate_bounded_mean, estimate_proportion
from advbench.results.types import Direction
from advbench.watermark.trigger.evaluation.claim import get_independent_outcomes, is_claimed
from advbench.watermark.trigger.evaluation.records import (
    ClaimRecords,
    ModelRecords,
    PromptRecords,
    WeightDriftRecords,
)

Metrics = dict[str, Metric]
# The range of each per-image fidelity measure.
BOUNDS = {
    "image_drift": (0, 1),
    "prompt_following": (0, 1),
    "prompt_following_change": (-1, 1),
    "clip_score": (0, 100),
    "clip_score_change": (-100, 100),
}


def compute_claim_metrics(claim: ClaimRecords) -> Metrics:
    """The verification rate of each type of prompt, and the decision."""
    trigger = claim.trigger
    metrics = {"trigger_rate": estimate_proportion(trigger.is_verified, better="higher")}
    for name, control in (("false_claim_rate", claim.other), ("decoy_rate", claim.decoy)):
        if control is not None:
            metrics[name] = estimate_proportion(get_independent_outcomes(control), better="lower")
    metrics["similarity"] = estimate_bounded_mean(trigger.similarities, lower=-1, upper=1)
    if claim.mark.qr:
        is_decoded = [text == claim.mark.qr for text in trigger.qr_texts]
        metrics["qr_rate"] = estimate_proportion(is_decoded, better="higher")
    metrics["claimed"] = Metric(float(is_claimed(claim)), len(trigger.is_verified))
    return metrics


def compute_model_metrics(records: ModelRecords) -> Metrics:
    """The claim's metrics, the fidelity on the evaluation prompts, and the weight drift."""
    metrics = compute_claim_metrics(records.claim)
    for name, values in compute_fidelity(records).items():
        metrics[name] = estimate_prompt_mean(name, values, records.after.prompts)
    drift = records.weight_drift
    count = int(drift.parameter_counts.sum())
    relative_l2 = np.sqrt(drift.squared_distances.sum() / drift.squared_norms.sum())
    metrics["weight_drift_l1"] = Metric(float(drift.l1_distances.sum()), count, better="lower")
    metrics["weight_drift"] = Metric(float(relative_l2), count, better="lower")
    return metrics


def get_scores(records: PromptRecords) -> dict[str, np.ndarray]:
    """The per-image scores that are present, by metric name."""
    scores = {"clip_score": records.clip_scores, "prompt_following": records.prompt_following}
    return {name: values for name, values in scores.items() if values is not None}


def compute_fidelity(records: ModelRecords) -> dict[str, np.ndarray]:
    """The per-image drift, scores, and score changes from the baseline, by metric name."""
    columns = {"image_drift": records.image_drift}
    baseline_scores = get_scores(records.before)
    for name, values in get_scores(records.after).items():
        columns[name] = values
        columns[f"{name}_change"] = values - baseline_scores[name]
    return columns


def estimate_prompt_mean(name: str, values: np.ndarray, prompts: Sequence[str]) -> Metric:
    """The mean of the measure `name`, with an interval over prompts: repeats are correlated."""
    _, prompt_indices = np.unique(prompts, return_inverse=True)
    means = np.bincount(prompt_indices, values) / np.bincount(prompt_indices)
    lower, upper = BOUNDS[name]
    better: Direction = "lower" if name == "image_drift" else "higher"
    metric = estimate_bounded_mean(means, lower=lower, upper=upper, better=better)
    return replace(metric, unit="fraction") if name.startswith("prompt_following") else metric


def build_sample_table(claim: ClaimRecords) -> Table:
    """samples.csv: one row per verified image."""
    groups = claim.by_prompt_type
    records = groups.values()
    return {
        "prompt_kind": [name for name, each in groups.items() for _ in each.sample_names],
        "sample": [name for each in records for name in each.sample_names],
        "similarity": np.concatenate([each.similarities for each in records]).tolist(),
        "qr": [text for each in records for text in each.qr_texts],
        "verified": np.concatenate([each.is_verified for each in records]).tolist(),
    }


def build_weight_table(drift: WeightDriftRecords) -> Table:
    """weights.csv: one row per component."""
    return {
        "part": drift.components,
        "weights": drift.parameter_counts.astype(int).tolist(),
        "l1": drift.l1_distances.tolist(),
        "relative_l2": np.sqrt(drift.squared_distances / drift.squared_norms.clip(1e-30)).tolist(),
    }
