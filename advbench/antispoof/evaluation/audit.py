"""ISO/IEC 30107-3 metrics of any detector's scores, with non-responses and any score scale."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from advbench.antispoof.data.dataset import LIVE, FileDetections, LabeledSamples
from advbench.antispoof.evaluation import metrics
from advbench.antispoof.evaluation.operating_points import (
    DetCurve,
    compute_det,
    measure_bpcer_at_apcer,
)
from advbench.antispoof.evaluation.records import FileScores
from advbench.errors import check_argument
from advbench.results import Metric

HighScore = Literal["spoof", "live"]

APCER_TARGETS = {"bpcer_at_apcer_10": 0.1, "bpcer_at_apcer_5": 0.05, "bpcer_at_apcer_1": 0.01}
UNMEASURED_RATE = Metric(None, 0, unit="fraction", better="lower")
UNMEASURED_AUC = Metric(None, 0, unit="fraction", better="higher")


@dataclass(frozen=True)
class DetectorScores:
    """A detector's score for each of `files`.

    Attributes:
        values: On the detector's own scale. NaN is a non-response.
        high_score: The class that a high value indicates.
        threshold: On the same scale. A value that equals it is classified as live.
    """

    files: LabeledSamples
    values: np.ndarray
    high_score: HighScore = "spoof"
    threshold: float | None = None

    @property
    def sign(self) -> int:
        """The factor that makes a value high for a spoof."""
        return 1 if self.high_score == "spoof" else -1

    @property
    def has_response(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def scores(self) -> FileScores:
        """The files with a response, with scores that are high for a spoof."""
        indices = np.arange(len(self.files))
        scores = FileScores(*self._get_label_columns(), self.sign * self.values, indices)
        return scores[self.has_response]

    @property
    def has_both_classes(self) -> bool:
        """Whether a live file and a spoof have a response."""
        return len(np.unique(self.files.is_spoof[self.has_response])) == 2

    @property
    def is_rejected(self) -> np.ndarray:
        """One boolean per file; false for a non-response. It requires `threshold`."""
        assert self.threshold is not None
        return self.sign * self.values > self.sign * self.threshold

    @property
    def is_correct(self) -> np.ndarray:
        """One boolean per file of `scores`. It requires `threshold`."""
        return (self.is_rejected == self.files.is_spoof)[self.has_response]

    def measure_rates(self) -> dict[str, Metric]:
        """All metrics. One that lacks its files or its threshold has the value None."""
        type_names = [f"apcer/{spoof_type}" for spoof_type in self.files.spoof_types]
        names = ["acer", "apcer", "bpcer", "eer", "auc", *APCER_TARGETS, *type_names]
        rates = dict.fromkeys(names, UNMEASURED_RATE) | {"auc": UNMEASURED_AUC}
        scores = self.scores
        if self.threshold is not None:
            rates |= metrics.measure_threshold_rates(scores, self.sign * self.threshold)
        if self.has_both_classes:
            rates |= metrics.measure_separation(scores)
            rates |= {name: measure_bpcer_at_apcer(scores, a) for name, a in APCER_TARGETS.items()}
        detections = FileDetections(*self._get_label_columns(), self.has_response)
        return rates | metrics.measure_non_response(detections)

    def compute_det(self) -> DetCurve:
        """The DET curve, with thresholds on the detector's scale."""
        check_argument(self.has_both_classes, "scores", "a DET curve needs scores of both classes")
        curve = compute_det(self.scores)
        return curve._replace(thresholds=self.sign * curve.thresholds)

    def _get_label_columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.files.file, self.files.category, self.files.subject, self.files.split


def average_frames(files: np.ndarray, frame_files: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each of the unique `files`, the mean of its frames' `scores` that are not NaN, or NaN."""
    is_used = np.isin(frame_files, files) & ~np.isnan(scores)
    order = np.argsort(files)
    indices = order[np.searchsorted(files[order], frame_files[is_used])]
    # The mean is taken about one frame's score, so that equal frames give exactly their score.
    offsets = np.full(len(files), np.nan)
    offsets[indices] = scores[is_used]
    sums = np.bincount(indices, scores[is_used] - offsets[indices], len(files))
    return offsets + sums / np.bincount(indices, minlength=len(files)).clip(1)


def evaluate_scores(
    scores: ArrayLike,
    is_spoof: ArrayLike,
    *,
    types: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    threshold: float | None = None,
    high_score: HighScore = "spoof",
) -> dict[str, Metric]:
    """The metrics of `antispoof_evaluate` by name, with 95% intervals for new subjects.

    Args:
        scores: Shape (N,), one per presentation, on any scale. NaN or None is a non-response.
        is_spoof: N booleans, or 0 for a live presentation and 1 for a spoof.
        types: N spoof types; those of live presentations are ignored. None is one type, "spoof".
        subjects: N identifiers of people. None counts each presentation as one subject.
        threshold: A score that equals it is classified as live. With None, the values of `apcer`,
            `bpcer` and `acer` are None.
        high_score: The class that a high score indicates.

    Raises:
        InputError: If an argument has a wrong shape or an invalid value.
    """
    return _parse_arrays(scores, is_spoof, types, subjects, threshold, high_score).measure_rates()


def compute_det_curve(
    scores: ArrayLike,
    is_spoof: ArrayLike,
    *,
    types: ArrayLike | None = None,
    high_score: HighScore = "spoof",
) -> DetCurve:
    """The APCER and the BPCER at every threshold. The arguments are those of `evaluate_scores`."""
    return _parse_arrays(scores, is_spoof, types, None, None, high_score).compute_det()


def _parse_arrays(
    scores: ArrayLike,
    is_spoof: ArrayLike,
    types: ArrayLike | None,
    subjects: ArrayLike | None,
    threshold: float | None,
    high_score: HighScore,
) -> DetectorScores:
    values = np.asarray(scores, dtype=float)
    problem = f"must have shape (N,) with N > 0, got {values.shape}"
    check_argument(values.ndim == 1 and len(values), "scores", problem)
    check_argument(not np.isinf(values).any(), "scores", "must be finite, or NaN for no response")
    problem = f"must be spoof or live, got {high_score}"
    check_argument(high_score in ("spoof", "live"), "high_score", problem)
    check_argument(threshold is None or not np.isnan(threshold), "threshold", "must not be NaN")

    files = np.arange(len(values))
    labels = np.asarray(is_spoof)
    type_names = np.full(len(values), "spoof") if types is None else np.asarray(types, dtype=str)
    subject_names = files if subjects is None else np.asarray(subjects, dtype=str)
    for key, column in (("is_spoof", labels), ("types", type_names), ("subjects", subject_names)):
        problem = f"must have the shape of scores, {values.shape}, got {column.shape}"
        check_argument(column.shape == values.shape, key, problem)
    check_argument(set(labels.tolist()) <= {0, 1}, "is_spoof", "must contain booleans, or 0 and 1")
    labels = labels.astype(bool)
    check_argument(LIVE not in type_names[labels], "types", f"a spoof has the type {LIVE}")
    categories = np.where(labels, type_names, LIVE)
    samples = LabeledSamples(files, categories, subject_names, np.full(len(values), ""))
    return DetectorScores(samples, values, high_score, threshold)
