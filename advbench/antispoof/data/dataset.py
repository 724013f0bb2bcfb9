"""Face crops and face detections, as parallel arrays with their labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

LIVE = "live"
NO_FACE = "no face"
MASK_SIZE = 32


@dataclass(frozen=True)
class LabeledSamples:
    """Arrays with one entry per sample. Indexing with a mask or indices selects from all of them.

    Attributes:
        file: The path relative to the dataset's root.
        category: "live" or a spoof type.
        subject: The identifier of the person.
        split: The official split ("train", "dev" or "test"), or "" if the dataset has none.
        dataset: The name of the dataset; "" by default. If several datasets are loaded together,
            `file` and `subject` start with this name and a slash.
    """

    file: np.ndarray
    category: np.ndarray
    subject: np.ndarray
    split: np.ndarray
    dataset: np.ndarray = field(default=None, kw_only=True)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if self.dataset is None:
            object.__setattr__(self, "dataset", np.full(len(self), ""))

    def __len__(self) -> int:
        return len(self.file)

    def __getitem__(self, indices: np.ndarray) -> Self:
        return type(self)(**{name: column[indices] for name, column in vars(self).items()})

    @classmethod
    def concatenate(cls, datasets: Sequence[Self]) -> Self:
        columns = {name: [vars(d)[name] for d in datasets] for name in vars(datasets[0])}
        return cls(**{name: np.concatenate(parts) for name, parts in columns.items()})

    @property
    def is_spoof(self) -> np.ndarray:
        return self.category != LIVE

    @property
    def spoof_types(self) -> list[str]:
        return np.unique(self.category[self.is_spoof]).tolist()


@dataclass(frozen=True)
class FaceDataset(LabeledSamples):
    """One sample per frame. The frames of a video have the same `file`.

    Attributes:
        images: uint8 face crops, with shape (N, size, size, 3).
        masks: uint8, with shape (N, 32, 32); 255 on the spoof region.
    """

    images: np.ndarray
    masks: np.ndarray

    def compute_sha256(self) -> str:
        """The hash of the images, categories and subjects."""
        digest = hashlib.sha256(np.ascontiguousarray(self.images).data)
        digest.update("\n".join([*self.category, *self.subject]).encode(errors="replace"))
        return digest.hexdigest()


@dataclass(frozen=True)
class FileDetections(LabeledSamples):
    """One sample per file that was passed to the detector.

    Attributes:
        has_face: Whether a frame has a face that is large and sharp enough for a prediction.
        reason: Why `has_face` is false, by default `NO_FACE`; "" where it is true.
    """

    has_face: np.ndarray
    reason: np.ndarray = field(default=None, kw_only=True)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reason is None:
            object.__setattr__(self, "reason", np.where(self.has_face, "", NO_FACE))


@dataclass(frozen=True)
class LoadedFaceDataset:
    """Face crops and their origin.

    Attributes:
        source: The directory and its layout, for display.
        notes: Limitations of the data, for the report.
        detections: None for synthetic faces, which need no detector.
    """

    faces: FaceDataset
    source: str
    notes: Sequence[str] = ()
    detections: FileDetections | None = None

    @property
    def is_synthetic(self) -> bool:
        return self.detections is None
