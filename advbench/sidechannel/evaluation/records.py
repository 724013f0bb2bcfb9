"""What the evaluators measure, from which each task's `Result` is built."""

from dataclasses import dataclass

import numpy as np

from advbench.sidechannel.data.splits import Splits
from advbench.sidechannel.distinguishers.tvla import TvlaResult
from advbench.sidechannel.models.activation_classifier import ActivationPredictions


@dataclass(frozen=True)
class TraceGroups:
    """The group of each trace, for the leakage tests.

    Attributes:
        snr: (N,) group indices. −1 excludes a trace.
        tvla: (N,) zeros and ones. None if the set does not have two such groups.
        description: What defines the SNR's groups, for display.
    """

    snr: np.ndarray
    tvla: np.ndarray | None
    description: str


@dataclass(frozen=True)
class LeakageRecords:
    """The leakage statistics of each sample.

    Attributes:
        snr: The (samples,) signal-to-noise ratio.
        snr_threshold: The maximum SNR that Gaussian noise exceeds at the false-alarm rate.
        tvla: None if `groups.tvla` is.
    """

    groups: TraceGroups
    snr: np.ndarray
    snr_threshold: float
    tvla: TvlaResult | None


@dataclass(frozen=True)
class ActivationRecords:
    """The classifier's predictions on some traces of a set.

    Attributes:
        trace_indices: (N,) indices into the set.
        label_names: The (N,) true classes. None if the set has no labels.
        scored_indices: Selects the records that the metrics count: one per distinct trace.
    """

    predictions: ActivationPredictions
    trace_indices: np.ndarray
    label_names: np.ndarray | None
    scored_indices: np.ndarray


@dataclass(frozen=True)
class ActivationTrainingRecords:
    """The evaluation of a classifier after its training.

    Attributes:
        test_labels: The (N,) class indices of the test split.
        by_noise: Predictions on the test split, by the multiple of `noise_std` that was added.
        pure_noise: Predictions on as many traces of white noise.
        noise_std: That of the compressed training traces.
        unsupported_labels: The classes that validation rejected, which are never predicted.
    """

    splits: Splits
    test_labels: np.ndarray
    by_noise: dict[int, ActivationPredictions]
    pure_noise: ActivationPredictions
    noise_std: float
    unsupported_labels: list[int]
