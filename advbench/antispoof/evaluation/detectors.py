"""Score a labeled dataset with a detector, without and with distortions of its frames."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from advbench.antispoof.data.dataset import LabeledSamples, LoadedFaceDataset
from advbench.antispoof.data.loading import FaceDataConfig, NoFaceError
from advbench.antispoof.evaluation.audit import DetectorScores, HighScore, average_frames
from advbench.images.distortions import DistortionChain


@dataclass(frozen=True)
class SpoofDetector:
    """`score_faces` maps uint8 (N, size, size, 3) crops to N scores; `size` is passed to `crop`."""

    size: int
    score_faces: Callable[[np.ndarray], np.ndarray]
    high_score: HighScore
    threshold: float | None

    def score_files(
        self, files: LabeledSamples, dataset: LoadedFaceDataset | None
    ) -> DetectorScores:
        """The mean score of each of `files`. One without a crop in `dataset` is a non-response."""
        values = np.full(len(files), np.nan)
        if dataset is not None and (mask := np.isin(dataset.faces.file, files.file)).any():
            faces = dataset.faces if mask.all() else dataset.faces[mask]
            values = average_frames(files.file, faces.file, self.score_faces(faces.images))
        return DetectorScores(files, values, self.high_score, self.threshold)

    def score_distorted_files(
        self, files: LabeledSamples, data: FaceDataConfig, distortion: DistortionChain
    ) -> DetectorScores:
        """Like `score_files`, with `distortion` applied to each frame before face detection."""
        try:
            dataset = data.load(self.size, lambda frame: distortion(frame[None].copy())[0])
        except NoFaceError:
            if len(data.paths_by_name) > 1:  # The other datasets may have faces.
                raise
            dataset = None
        return self.score_files(files, dataset)
