"""The per-sample records from which the results are built."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from advbench.antispoof.data.dataset import NO_FACE, FaceDataset, LabeledSamples
from advbench.antispoof.models.base import SpoofPredictions


@dataclass(frozen=True)
class FileScores(LabeledSamples):
    """One sample per file.

    Attributes:
        score: The mean over the file's frames.
        first_frame: The index of its first frame in the `FaceDataset`.
    """

    score: np.ndarray
    first_frame: np.ndarray


class ClassifiedFiles(Protocol):
    """Per-file `scores`, and whether each file is classified correctly."""

    @property
    def scores(self) -> FileScores: ...

    @property
    def is_correct(self) -> np.ndarray: ...


@dataclass(frozen=True)
class SplitEvaluation:
    """A tree's per-frame `predictions` and per-file `scores` on `faces`."""

    faces: FaceDataset
    predictions: SpoofPredictions
    scores: FileScores
    threshold: float
    leaf_count: int

    @property
    def is_correct(self) -> np.ndarray:
        """One boolean per file."""
        return (self.scores.score > self.threshold) == self.scores.is_spoof


class FacePrediction(NamedTuple):
    """A row of `predictions.csv`: one person in one file. The defaults are a file without a face.

    Attributes:
        prediction: "live", "spoof", or the reason for a non-response.
        score: The mean over the `frames` frames in which the person's face is usable.
        face: The person's index within the file.
        leaf: The most frequent leaf.
        left: With `top` and `side`, the bounding box in the first of those frames.
        mask: The path of the mask overlay, relative to the run directory.
    """

    file: str
    prediction: str = NO_FACE
    score: float | None = None
    face: int | None = None
    leaf: int | None = None
    frames: int | None = None
    left: int | None = None
    top: int | None = None
    side: int | None = None
    mask: str | None = None


@dataclass(frozen=True)
class MediaPredictions:
    """The predictions for unlabeled files.

    Attributes:
        examples: The first predictions, each with its uint8 face crop and mask overlay.
        short_videos: The frame count of each video that has fewer frames than requested.
    """

    faces: list[FacePrediction]
    examples: list[tuple[FacePrediction, np.ndarray, np.ndarray]]
    short_videos: dict[str, int]
