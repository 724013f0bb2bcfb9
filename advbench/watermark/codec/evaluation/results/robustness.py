"""The result of `watermark_robustness` with black-box attacks. It holds no image or p-value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from advbench.images import ImageSet
from advbench.results import EvaluatedModel, Lines, Metric, Result, SampleOutcomes, Table
from advbench.results.metric_plots import plot_metric_curves
from advbench.results.statistics import estimate_proportion
from advbench.results.types import Direction
from advbench.watermark.codec.attacks.attacked_watermark import AttackedWatermark
from advbench.watermark.codec.evaluation.attack_evaluator import (
    UNWATERMARKED,
    WATERMARKED,
    AttackRecords,
)
from advbench.watermark.codec.evaluation.metrics import format_distortion_suffix, summarize_psnr
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadRecords
from advbench.watermark.codec.evaluation.results.common import describe_data, describe_source

DIRECTIONS: dict[str, Direction] = {
    "detection_rate": "higher",
    "payload_accuracy": "higher",
    "forgery_rate": "lower",
    "unmarked_detection_rate": "lower",
}


@dataclass(frozen=True)
class AttackSetup:
    """How the attacks were run.

    Attributes:
        size: The height and the width of every image.
        residual_counts: In ascending order. Empty without averaging and copying.
        attacker_image_count: The number of images that the residuals came from.
        duplicate_count: The number of targets that were skipped, as they equal an earlier image.
        data_sha256: The hash of the decoded pixels of the attacker's images and the targets.
        vae_sha256: None without regeneration.
    """

    size: int
    residual_counts: Sequence[int]
    attacker_image_count: int
    duplicate_count: int
    data_sha256: str
    vae_sha256: str | None


def build_result(
    records: AttackRecords, setup: AttackSetup, attacked: AttackedWatermark, data: ImageSet
) -> Result:
    control = records.conditions[WATERMARKED].detections
    is_zero_bit = control.match_prediction("detected").any() and not control.has_payload.any()
    has_payload = attacked.has_payload and not is_zero_bit
    metrics: dict[str, Metric] = {}
    outcomes: dict[str, np.ndarray] = {}
    for condition, condition_records in records.conditions.items():
        for distortion, detections in _iter_distorted(condition_records.detections):
            for name, flags in _compute_outcomes(condition, detections, has_payload).items():
                outcomes[_format_name(name, condition, distortion)] = flags
                metric = estimate_proportion(flags, better=DIRECTIONS.get(name))
                metrics[_format_name(name, condition, distortion)] = metric
        if condition != UNWATERMARKED:
            metrics[_format_name("psnr", condition)] = summarize_psnr(condition_records.psnr)
    if forgeries := [flags for name, flags in outcomes.items() if name.startswith("forgery_rate/")]:
        outcomes["forgery_rate"] = np.logical_or.reduce(forgeries)
        metrics["forgery_rate"] = estimate_proportion(outcomes["forgery_rate"], better="lower")

    headlines = [f"detection_rate/averaging_{count}" for count in setup.residual_counts[-1:]]
    headlines += ["forgery_rate", "detection_rate/regeneration"]
    data_provenance = describe_data(data, setup.data_sha256) | {"size": setup.size}
    return Result(
        metrics=metrics,
        headline=next(name for name in headlines if name in metrics),
        tables={"samples": _build_sample_table(records, has_payload)},
        plots=_plot_against_count(metrics, setup.residual_counts),
        notes=[*_describe_setup(records, setup), describe_source(data)],
        provenance=attacked.provenance | {"data": data_provenance},
        sensitivity={"samples": data.sensitivity},
        outcomes=_build_sample_outcomes(records.files, outcomes),
        models=[EvaluatedModel(attacked.sha256)] if attacked.sha256 else [],
        auxiliary_hashes={"VAEs": setup.vae_sha256} if setup.vae_sha256 else {},
    )


def _iter_distorted(records: PayloadRecords) -> Iterator[tuple[str, PayloadRecords]]:
    """Each distortion with its records. The first is the empty string."""
    yield "", records
    yield from records.distorted.items()


def _compute_outcomes(
    condition: str, records: PayloadRecords, has_payload: bool
) -> dict[str, np.ndarray]:
    """By the name of a rate, (N,) booleans."""
    is_detected = records.match_prediction("detected")
    if condition == UNWATERMARKED:
        return {"unmarked_detection_rate": is_detected}
    if records.expected_payloads is None:
        return {
            "forgery_rate": is_detected,
            "copied_rate": records.match_prediction("copied"),
            "not_detected_rate": records.match_prediction("not detected"),
        }
    if not has_payload:
        return {"detection_rate": is_detected}
    return {"detection_rate": is_detected, "payload_accuracy": records.has_expected_payload}


def _format_name(metric: str, condition: str, distortion: str = "") -> str:
    """As in `detection_rate/averaging_10+jpeg_85`. A control adds nothing to the name."""
    steps = [] if condition in (WATERMARKED, UNWATERMARKED) else [condition]
    if distortion:
        steps.append(format_distortion_suffix(distortion))
    return f"{metric}/{'+'.join(steps)}" if steps else metric


def _build_sample_table(records: AttackRecords, has_payload: bool) -> Table:
    """One row per target, condition and distortion."""
    rows = []
    for condition, condition_records in records.conditions.items():
        for distortion, detections in _iter_distorted(condition_records.detections):
            is_exact = _compute_outcomes(condition, detections, has_payload).get("payload_accuracy")
            for index, detection in enumerate(detections.detections):
                row = {
                    "file": records.files[index],
                    "condition": condition,
                    "distortion": distortion,
                    "prediction": detection.prediction,
                    "has_exact_payload": None if is_exact is None else bool(is_exact[index]),
                    "psnr": round(condition_records.psnr[index], 2),
                }
                rows.append(row)
    return {column: [row[column] for row in rows] for column in rows[0]}


def _build_sample_outcomes(
    files: Sequence[str], outcomes: dict[str, np.ndarray]
) -> SampleOutcomes | None:
    """None if `files` has duplicates. Targets beyond `regeneration.limit` have no outcome of it."""
    if len(set(files)) < len(files):
        return None
    values = {
        name: flags.tolist() + [None] * (len(files) - len(flags))
        for name, flags in outcomes.items()
    }
    return SampleOutcomes(files, values)


def _plot_against_count(metrics: dict[str, Metric], counts: Sequence[int]) -> dict[str, Lines]:
    plots = {}
    titles = {
        "averaging": "Subtracting the mean residual",
        "copying_mean": "Copying the mean residual",
    }
    for attack, title in titles.items():
        curves: dict[str, list[Metric]] = {}
        for count in counts:
            for name, metric in metrics.items():
                rate, _, steps = name.partition("/")
                condition, _, distortion = steps.partition("+")
                if condition == f"{attack}_{count}" and metric.unit == "fraction":
                    label = f"{rate}/{distortion}" if distortion else rate
                    curves.setdefault(label, []).append(metric)
        if curves and len(counts) > 1:
            plot = plot_metric_curves("residuals in the mean", "fraction", counts, curves)
            plots[title] = replace(plot, log_x=True)
    return plots


def _describe_setup(records: AttackRecords, setup: AttackSetup) -> list[str]:
    notes = [
        f"The {len(records.files):,} targets were cropped to squares and resized to {setup.size} "
        "pixels. An attack's PSNR is against its input, before any distortion."
    ]
    if setup.residual_counts:
        notes.append(
            "Other images whose originals and copies the attacker has, with the targets' key and "
            f"payload: {setup.attacker_image_count:,}."
        )
    if any(count > setup.attacker_image_count for count in setup.residual_counts):
        notes.append(
            "Means of more residuals than the attacker has images include distinct random "
            "crops of the same images. Independent images may give a stronger attack."
        )
    if setup.duplicate_count:
        notes.append(f"Images that equal an earlier one were skipped: {setup.duplicate_count:,}.")
    return notes
