"""The per-sample measurements from which metrics and results are computed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from advbench.watermark.trigger.models.key import Mark


@dataclass(frozen=True)
class VerificationRecords:
    """The decisions of `Mark.judge` on the N images for one type of prompt.

    Attributes:
        sample_names: Each image's prompt or index. Never the trigger or a file name.
        similarities: (N,), in [−1, 1].
        qr_texts: The text that was decoded from each image, if any.
        is_verified: (N,) booleans.
        examples: The first images, uint8 (at most 16, H, W, C).
    """

    sample_names: list[str]
    similarities: np.ndarray
    qr_texts: list[str | None]
    is_verified: np.ndarray
    examples: np.ndarray


@dataclass(frozen=True)
class ClaimRecords:
    """The evidence on whether a model has the watermark `mark`.

    Attributes:
        mark: The key that the images were verified with.
        trigger: The images for the trigger.
        decoy: A control: the images for other random triggers.
        other: A control: the images for ordinary prompts.
        is_trigger_specific: The outcome of the specificity control. None if it did not run.
    """

    mark: Mark
    trigger: VerificationRecords
    decoy: VerificationRecords | None = None
    other: VerificationRecords | None = None
    is_trigger_specific: bool | None = None

    @property
    def by_prompt_type(self) -> dict[str, VerificationRecords]:
        """The records that are present, by their `prompt_kind` in samples.csv."""
        groups = {"trigger": self.trigger, "decoy": self.decoy, "other": self.other}
        return {name: records for name, records in groups.items() if records is not None}


@dataclass(frozen=True)
class PromptRecords:
    """One model's uint8 (N, H, W, 3) `images` for the evaluation `prompts`, with their scores.

    Attributes:
        clip_scores: (N,), in [0, 100]. None without a CLIP model.
        prompt_following: (N,), 0 or 1. None unless the model's domain can score the prompts.
    """

    prompts: list[str]
    images: np.ndarray
    clip_scores: np.ndarray | None
    prompt_following: np.ndarray | None


@dataclass(frozen=True)
class WeightDriftRecords:
    """Sums over the parameters of each of the `components`, such as "unet.mid_block".

    Attributes:
        l1_distances: ‖θ − θ₀‖₁.
        squared_distances: ‖θ − θ₀‖₂².
        squared_norms: ‖θ₀‖₂².
        parameter_counts: The number of parameters, as floats.
    """

    components: list[str]
    l1_distances: np.ndarray
    squared_distances: np.ndarray
    squared_norms: np.ndarray
    parameter_counts: np.ndarray


@dataclass(frozen=True)
class ModelRecords:
    """The evaluation of a modified model against its baseline.

    Attributes:
        claim: Whether the modified model has the watermark.
        before: The baseline's images for the evaluation prompts.
        after: The modified model's, from the same noise.
        image_drift: (N,), the RMS difference of each pair, as a fraction of the pixel range.
        weight_drift: The distance between the two models.
    """

    claim: ClaimRecords
    before: PromptRecords
    after: PromptRecords
    image_drift: np.ndarray
    weight_drift: WeightDriftRecords


@dataclass(frozen=True)
class SubjectRecords:
    """The uint8 (N, H, W, 3) `images` for DreamBooth's prompt.

    Attributes:
        is_subject: (N,), whether each shows the subject. None for a user's own subject.
    """

    images: np.ndarray
    is_subject: np.ndarray | None


@dataclass(frozen=True)
class EvaluationSetup:
    """The `notes` and `provenance` that say how the records were measured."""

    notes: list[str]
    provenance: dict[str, Any]
