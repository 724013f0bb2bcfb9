"""The result of `antispoof_evaluate`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from advbench.antispoof.data.dataset import LIVE, LabeledSamples
from advbench.antispoof.evaluation.audit import APCER_TARGETS, DetectorScores
from advbench.antispoof.evaluation.operating_points import DetCurve
from advbench.antispoof.evaluation.results import common
from advbench.antispoof.evaluation.training_data import Limitation
from advbench.errors import InputError
from advbench.results import EvaluatedModel, Lines, Metric, Result, SampleOutcomes, Table

# Below this AUC, the scores probably have the opposite direction.
MIN_PLAUSIBLE_AUC = 0.4
# The rates on a DET plot are clipped to this distance from 0 and 1, whose deviates are infinite.
MIN_PLOTTED_RATE = 1e-3
DET_APCER_DEVIATES = np.linspace(-3, 2, 101)
DEVIATE_LEGEND = "normal deviate (−2.33 is 1%, −1.28 is 10%, 0 is 50%)"
UNDISTORTED = "undistorted"


@dataclass(frozen=True)
class Audit:
    """A detector's scores, and their origin.

    Attributes:
        clean: The scores without a distortion.
        source: The dataset or the score table, for display.
        direction_key: The config key that sets the direction of the scores, if any does.
        distorted: By the name of the distortion, the scores of the same files.
        model: The entry `model` of the provenance, with `sha256`. Empty for a score table.
    """

    clean: DetectorScores
    source: str
    notes: list[str]
    direction_key: str | None = None
    distorted: Mapping[str, DetectorScores] = field(default_factory=dict)
    model: Mapping[str, Any] = field(default_factory=dict)
    limitation: Limitation = field(default_factory=Limitation)

    @property
    def scores_by_suffix(self) -> dict[str, DetectorScores]:
        """By the suffix of their metrics' names: none, or `/DISTORTION`."""
        return {"": self.clean} | {f"/{name}": scores for name, scores in self.distorted.items()}


def build_result(audit: Audit) -> Result:
    """The metrics of each condition, the DET curves, and the score of each file."""
    metrics = {
        name + suffix: metric
        for suffix, scores in audit.scores_by_suffix.items()
        for name, metric in scores.measure_rates().items()
    }
    metrics["threshold"] = Metric(audit.clean.threshold, int(audit.clean.threshold is not None))
    headlines = [n for n in ("acer", "eer", "bpcer", "apcer") if metrics[n].value is not None]
    if not headlines:
        raise InputError(
            f"no error rate is defined for {audit.source}: that needs scores of live files and of "
            "spoofs, or scores of one class and a threshold"
        )
    conditions = {UNDISTORTED: audit.clean, **audit.distorted}
    curves = {name: s.compute_det() for name, s in conditions.items() if s.has_both_classes}
    tables = {"predictions": _build_prediction_table(audit)}
    if curves:
        tables["det"] = _build_det_table(curves)
    data = {"source": audit.source, "sha256": _hash_labels(audit.clean.files)}
    return Result(
        metrics=audit.limitation.add_caveats(metrics),
        headline=headlines[0],
        tables=tables,
        plots=_plot_det_curves(curves),
        notes=_build_notes(audit, metrics["auc"].value),
        provenance={"data": data} | ({"model": {**audit.model}} if audit.model else {}),
        sensitivity={"predictions": "personal"},
        outcomes=_build_outcomes(audit),
        models=[EvaluatedModel(audit.model["sha256"])] if audit.model else [],
    )


def _hash_labels(files: LabeledSamples) -> str:
    """Independent of the crop, so that different detectors on the same files are comparable."""
    columns = (files.file.tolist(), files.category.tolist(), files.subject.tolist())
    return hashlib.sha256(ascii(sorted(zip(*columns, strict=True))).encode()).hexdigest()


def _build_prediction_table(audit: Audit) -> Table:
    """One row per file. It is valid input for `scores`."""
    files = audit.clean.files
    table: Table = {
        "file": files.file.tolist(),
        "subject": files.subject.tolist(),
        "label": np.where(files.is_spoof, "spoof", LIVE).tolist(),
        "type": np.where(files.is_spoof, files.category, "").tolist(),
    }
    for suffix, scores in audit.scores_by_suffix.items():
        table[f"score{suffix}"] = _select_values(scores.values, scores.has_response)
        if scores.threshold is not None:
            predictions = np.where(scores.is_rejected, "spoof", LIVE)
            predictions = np.where(scores.has_response, predictions, "no response")
            table[f"prediction{suffix}"] = predictions.tolist()
    return table


def _select_values(values: np.ndarray, mask: np.ndarray) -> list[Any]:
    """`values` as a list, with None where `mask` is false."""
    return np.ma.masked_where(~mask, values).tolist()


def _build_det_table(curves: dict[str, DetCurve]) -> Table:
    return {
        "condition": [name for name, curve in curves.items() for _ in curve.thresholds],
        "threshold": np.concatenate([curve.thresholds for curve in curves.values()]).tolist(),
        "apcer": np.concatenate([curve.apcer for curve in curves.values()]).tolist(),
        "bpcer": np.concatenate([curve.bpcer for curve in curves.values()]).tolist(),
    }


def _plot_det_curves(curves: dict[str, DetCurve]) -> dict[str, Lines]:
    if UNDISTORTED not in curves:
        return {}
    clean = curves[UNDISTORTED]
    apcers = clean.apcer_by_type
    if len(apcers) > 1:
        apcers = {"worst type": clean.apcer, **apcers}
    plots = {"DET": _plot_deviates({name: (a, clean.bpcer) for name, a in apcers.items()})}
    if len(curves) > 1:
        rates = {name: (curve.apcer, curve.bpcer) for name, curve in curves.items()}
        plots["DET of the worst type under distortions"] = _plot_deviates(rates)
    return plots


def _plot_deviates(rates: dict[str, tuple[np.ndarray, np.ndarray]]) -> Lines:
    """For each pair of APCERs and BPCERs, the lowest BPCER within each APCER of the grid."""
    normal = NormalDist()
    max_apcers = [normal.cdf(deviate) for deviate in DET_APCER_DEVIATES]
    curves = {}
    for name, (apcer, bpcer) in rates.items():
        lowest_bpcers = bpcer[np.searchsorted(apcer, max_apcers, side="right") - 1]
        clipped_bpcers = lowest_bpcers.clip(MIN_PLOTTED_RATE, 1 - MIN_PLOTTED_RATE)
        curves[name] = [normal.inv_cdf(rate) for rate in clipped_bpcers]
    return Lines(f"APCER, {DEVIATE_LEGEND}", "BPCER, normal deviate", DET_APCER_DEVIATES, curves)


def _build_outcomes(audit: Audit) -> SampleOutcomes:
    """The errors and the non-responses of each file, under each condition."""
    files = audit.clean.files
    values = {}
    subject_terms = {}
    for suffix, scores in audit.scores_by_suffix.items():
        for category in np.unique(files.category).tolist():
            mask = files.category == category
            is_live = category == LIVE
            name = "bpnrr" if is_live else f"apnrr/{category}"
            values[name + suffix] = _select_values(~scores.has_response, mask)
            if scores.threshold is not None and (mask & scores.has_response).any():
                name = "bpcer" if is_live else f"apcer/{category}"
                is_error = scores.is_rejected == is_live
                values[name + suffix] = _select_values(is_error, mask & scores.has_response)
        if scores.threshold is not None and scores.has_both_classes:
            # Subjects without a response contribute nothing, but a paired test needs their terms.
            zero_terms = dict.fromkeys(files.subject.tolist(), 0.0)
            for name, terms in common.build_outcomes({"": scores}).subject_terms.items():
                subject_terms[name + suffix] = zero_terms | dict(terms)
    sample_ids = (files.file + "\n" + files.category).tolist()
    return SampleOutcomes(sample_ids, values, files.subject.tolist(), subject_terms)


def _build_notes(audit: Audit, auc: float | None) -> list[str]:
    clean = audit.clean
    files = clean.files
    notes = list(audit.limitation.notes)
    if auc is not None and auc < MIN_PLAUSIBLE_AUC:
        advice = f" Check {audit.direction_key} and the labels." if audit.direction_key else ""
        notes.append(
            f"The AUC is {auc:.1%}, far below the 50% of chance: live files score as spoofs, and "
            f"spoofs as live.{advice}"
        )
    if clean.has_both_classes and np.ptp(clean.scores.score) == 0:
        notes.append("Every file has the same score.")
    notes += [
        *audit.notes,
        f"Evaluated {(~files.is_spoof).sum():,} live files and {files.is_spoof.sum():,} spoofs of "
        f"{len(set(files.subject)):,} subjects, from {audit.source}. A high score means "
        f"{clean.high_score}. Rates are over files, and intervals apply to new subjects. An APCER "
        "is that of the worst type; eer and auc pool the types.",
    ]
    if clean.threshold is None:
        notes.append(
            "apcer, bpcer and acer need a threshold. Select one on other subjects, and set "
            "threshold."
        )
    elif clean.has_both_classes and len(np.unique(clean.is_rejected[clean.has_response])) == 1:
        notes.append(
            f"The threshold {clean.threshold:g} gives every file the same prediction: the scores "
            f"range from {np.nanmin(clean.values):.4g} to {np.nanmax(clean.values):.4g}."
        )
    if not all(scores.has_response.all() for scores in audit.scores_by_suffix.values()):
        notes.append(
            "Files without a score are in no error rate. bpnrr and apnrr are their fractions of "
            "the live files and of the worst type's spoofs."
        )
    if clean.has_both_classes:
        scores = clean.scores
        min_count = np.unique(scores.category[scores.is_spoof], return_counts=True)[1].min()
        if names := [name for name, apcer in APCER_TARGETS.items() if min_count * apcer < 1]:
            notes.append(
                f"A spoof type has only {min_count} scores, so none of them may be accepted for "
                f"{', '.join(names)}."
            )
    return notes
