"""Run the distinguishers, attacks and classifier on a trace set."""

import hashlib
from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch

from advbench.runs.console import track_progress
from advbench.sidechannel.attacks.weights.recovery import RecoveredNetwork, recover_network
from advbench.sidechannel.data.alignment import FIT_TRACE_COUNT, Aligner, validate_max_shift
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.data.splits import read_label_names
from advbench.sidechannel.distinguishers.group_statistics import (
    GroupStatistics,
    estimate_quantization_step,
)
from advbench.sidechannel.distinguishers.tvla import FALSE_ALARM_RATE, run_tvla
from advbench.sidechannel.evaluation.records import ActivationRecords, LeakageRecords, TraceGroups
from advbench.sidechannel.models.activation_classifier import (
    ActivationClassifier,
    ActivationPredictions,
)
from advbench.sidechannel.models.mlp import Activation
from advbench.sidechannel.models.trace_cnn import compress_traces

Align = bool | Literal["rigid", "piecewise"]

# Traces from which the ADC's quantization step is estimated.
QUANTIZATION_TRACE_COUNT = 32
# Traces in the smallest subset on which the weight recovery is repeated.
MIN_SUBSET_TRACES = 32


def fit_aligner(data: TraceSet, align: Align, max_shift: int | None) -> Aligner | None:
    """An aligner for `data`, or None if `align` is false. True selects the mode."""
    validate_max_shift(align, max_shift)
    if not align:
        return None
    return Aligner.fit(data.load(FIT_TRACE_COUNT), None if align is True else align, max_shift)


def iterate_batches(
    data: TraceSet, aligner: Aligner | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """`data.batches()`, aligned and with a progress bar."""
    with track_progress("traces", len(data)) as advance:
        for batch_slice, traces in data.batches():
            yield batch_slice, aligner(traces) if aligner else traces
            advance(len(traces))


def evaluate_leakage(
    data: TraceSet, groups: TraceGroups, aligner: Aligner | None
) -> LeakageRecords:
    """The SNR and TVLA of each sample, in one pass over `data`."""
    quantization_step = estimate_quantization_step(data.load(QUANTIZATION_TRACE_COUNT))
    snr_statistics = GroupStatistics(groups.snr.max() + 1, quantization_step)
    tvla_statistics = GroupStatistics(2, quantization_step)
    for batch_slice, traces in iterate_batches(data, aligner):
        snr_statistics.update(groups.snr[batch_slice], traces)
        if groups.tvla is not None:
            tvla_statistics.update(groups.tvla[batch_slice], traces)
    snr = snr_statistics.snr()
    # A Bonferroni correction over the samples.
    snr_threshold = snr_statistics.compute_snr_threshold(FALSE_ALARM_RATE / data.sample_count)
    tvla = None if groups.tvla is None else run_tvla(tvla_statistics)
    return LeakageRecords(groups, snr, snr_threshold, tvla)


def recover_from_subsets(
    recovery: RecoveredNetwork,
    inputs: np.ndarray,
    layers: list[int],
    activation: Activation | Literal["auto"],
) -> list[RecoveredNetwork]:
    """Repeat the attack on the first ½, ¼, ... of the aligned traces, until it finds no leakage."""
    counts = [len(inputs) >> halvings for halvings in range(1, 32)]
    counts = [count for count in counts if count >= MIN_SUBSET_TRACES]
    recoveries = []
    with track_progress("trace subsets", len(counts)) as advance:
        for count in counts:
            if recovery.leaking_count:
                recovery = recover_network(
                    recovery.traces[:count],
                    inputs[:count],
                    layers,
                    align=False,
                    activation=activation,
                )
                recoveries.append(recovery)
            advance(1)
    return recoveries


def classify_traces(model: ActivationClassifier, data: TraceSet) -> ActivationRecords:
    """Classify each trace of `data` by its first `model.input_length` samples."""
    label_names = read_label_names(data, model.classes) if data.has_field("labels") else None
    batch_predictions = []
    trace_hashes: list[bytes] = []
    for _, batch in iterate_batches(data):
        traces = batch[:, : model.input_length]
        batch_predictions.append(model.predict(compress_traces(traces, model.compression)))
        trace_hashes += [hashlib.sha256(trace.data).digest() for trace in traces]
    predictions = ActivationPredictions(*map(torch.cat, zip(*batch_predictions, strict=True)))
    # The confidence intervals assume independent trials, which duplicate traces are not.
    distinct_indices = np.sort(np.unique(trace_hashes, return_index=True)[1])
    return ActivationRecords(predictions, np.arange(len(data)), label_names, distinct_indices)
