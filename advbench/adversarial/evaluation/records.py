"""What an attack evaluation measures. Every array has shape (N,), with one value per image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from advbench.adversarial.attacks.base import Attack
from advbench.images import ImageSet
from advbench.models.classifier import Classifier
from advbench.results import Gallery


@dataclass(frozen=True)
class Predictions:
    """One model's top class and its softmax probability, before and after the attack.

    The field names are also column names in `samples.csv`.
    """

    clean_prediction: np.ndarray
    clean_confidence: np.ndarray
    prediction: np.ndarray
    confidence: np.ndarray

    @classmethod
    def from_logits(cls, clean_logits: Tensor, adversarial_logits: Tensor) -> Self:
        """Both arguments have shape (N, classes), and are on the CPU."""
        return cls(
            clean_prediction=clean_logits.argmax(1).numpy(),
            clean_confidence=clean_logits.softmax(1).amax(1).numpy(),
            prediction=adversarial_logits.argmax(1).numpy(),
            confidence=adversarial_logits.softmax(1).amax(1).numpy(),
        )


@dataclass(frozen=True, kw_only=True)
class AttackRecords:
    """The per-sample records of one attack.

    Attributes:
        labels: The true class indices. For unlabeled data, the source's clean predictions.
        target_labels: The classes that a targeted attack aims for; None for an untargeted one.
        subjects: The subject ids if samples are clustered, else None.
        source: The predictions of the attacked model.
        targets: The predictions of each transfer target, by name.
        linf: The L∞ norm of the saved perturbation, for pixel values in [0, 1].
        l2: Its L2 norm.
        steps: The number of steps that the attack took.
        no_gradient: True where the attack had neither a usable gradient nor usable scores.
        diagnostics: The attack's own columns, from `AttackState.diagnostics`.
    """

    labels: np.ndarray
    target_labels: np.ndarray | None
    subjects: np.ndarray | None
    source: Predictions
    targets: Mapping[str, Predictions]
    linf: np.ndarray
    l2: np.ndarray
    steps: np.ndarray
    no_gradient: np.ndarray
    diagnostics: Mapping[str, np.ndarray]

    def is_clean_correct(self, model: Predictions) -> np.ndarray:
        return model.clean_prediction == self.labels

    def is_robust(self, model: Predictions) -> np.ndarray:
        """Classified correctly after an attack that had a signal."""
        return (model.prediction == self.labels) & ~self.no_gradient

    def is_untested(self, model: Predictions) -> np.ndarray:
        """Classified correctly after an attack that had no signal, which proves nothing."""
        return (model.prediction == self.labels) & self.no_gradient


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One attack on one source model: the inputs, the records, and what was observed on the way.

    Attributes:
        class_names: The names of the models' outputs, if they or the data have any.
        examples: The first few images, before and after the attack. Empty for secret data.
        is_stochastic: Whether the output of any of the models is random.
        dimension_count: The number of values in one image, C × H × W.
        data_sha256: The hash of the preprocessed images and their labels.
        gradient_models: The optimized copies that computed gradients, from
            `Victim.describe_optimizations`.
        notes: On the models' preprocessing and outputs, and on how labels were interpreted.
    """

    attack: Attack
    data: ImageSet
    source: Classifier
    targets: Mapping[str, Classifier]
    records: AttackRecords
    class_names: Sequence[str] | None
    examples: Gallery
    is_stochastic: bool
    dimension_count: int
    data_sha256: str
    gradient_models: Mapping[str, Any]
    notes: Sequence[str]


def concatenate_records(batches: Sequence[AttackRecords]) -> AttackRecords:
    """A batch in which no image needed an attack has no diagnostics, so it gets zeros."""
    dtypes = {name: values.dtype for batch in batches for name, values in batch.diagnostics.items()}
    fields = []
    for batch in batches:
        zeros = {name: np.zeros(len(batch.labels), dtype) for name, dtype in dtypes.items()}
        fields.append({**vars(batch), "diagnostics": {**zeros, **batch.diagnostics}})
    return AttackRecords(**_concatenate(fields))


def _concatenate(values: Sequence[Any]) -> Any:
    match values[0]:
        case None:
            return None
        case Predictions():
            return Predictions(**_concatenate([vars(value) for value in values]))
        case Mapping():
            return {name: _concatenate([value[name] for value in values]) for name in values[0]}
    return np.concatenate(values)
