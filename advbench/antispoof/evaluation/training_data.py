"""A checkpoint's record of its training data, and the resulting caveats."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from advbench.antispoof.data.dataset import FaceDataset, LoadedFaceDataset
from advbench.antispoof.data.simulator import SIMULATED_PREFIX
from advbench.antispoof.models.base import TrainingData
from advbench.results import Metric
from advbench.results.types import Caveat


class Limitation(NamedTuple):
    """`label` qualifies one prediction, `notes` the result, and `caveats` each metric."""

    label: str | None = None
    notes: tuple[str, ...] = ()
    caveats: tuple[Caveat, ...] = ()

    def add_caveats(self, metrics: dict[str, Metric]) -> dict[str, Metric]:
        return {
            name: replace(metric, caveats=(*metric.caveats, *self.caveats))
            for name, metric in metrics.items()
        }


SYNTHETIC_FACES = Limitation(
    "no evidence: trained on synthetic faces",
    (
        "The model was trained on synthetic faces, so this result is no evidence about "
        "real faces. Train it on your own with antispoof_train data.path=...",
    ),
    ("synthetic_training_data",),
)
SIMULATED_SPOOFS = Limitation(
    "trained on simulated spoofs only",
    ("The model was trained on real faces, but on no real spoof.",),
)
UNKNOWN_DATA = Limitation(
    "unknown training data",
    (
        "The checkpoint does not record its training data. If it was trained without data.path, "
        "on synthetic faces, this result is no evidence about real faces.",
    ),
)


def describe_training_data(dataset: LoadedFaceDataset, train: FaceDataset) -> TrainingData:
    """Checkpoints are shared, so the record holds no path and no subject name."""
    return {
        "synthetic_faces": dataset.is_synthetic,
        "spoof_types": train.spoof_types,
        "sha256": dataset.faces.compute_sha256(),
        "subjects_sha256": hash_subjects(dataset.faces.subject),
    }


def hash_subjects(subjects: ArrayLike) -> str:
    """Equal for datasets that have the same subjects, and therefore the same folds."""
    return hashlib.sha256(ascii(np.unique(subjects).tolist()).encode()).hexdigest()


def get_limitation(training_data: TrainingData | None) -> Limitation:
    """What results must state about a model with this `training_data`; empty for real spoofs."""
    if training_data is None:
        return UNKNOWN_DATA
    if training_data["synthetic_faces"]:
        return SYNTHETIC_FACES
    if all(name.startswith(SIMULATED_PREFIX) for name in training_data["spoof_types"]):
        return SIMULATED_SPOOFS
    return Limitation()
