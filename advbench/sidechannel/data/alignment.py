"""Trace alignment to a template: rigid (one shift per trace) or piecewise (one per segment).

Piecewise alignment is a form of dynamic time warping (DTW), solved by the Viterbi algorithm.
"""

from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
from numba import njit, prange

from advbench.errors import check_argument
from advbench.sidechannel.distinguishers.numba_threads import parallel_kernel

AlignmentMode = Literal["rigid", "piecewise"]

FIT_TRACE_COUNT = 200
# The trace count of each fitting iteration. The first ones also narrow the range of shifts.
TRACES_PER_ITERATION = (48, FIT_TRACE_COUNT, FIT_TRACE_COUNT, FIT_TRACE_COUNT)
# Segments are longer only where a trace's (segments, shifts) cost table would be too large.
MIN_SEGMENT_LENGTH = 2
MAX_COST_TABLE_SIZE = 2**25
DEFAULT_MAX_SHIFT = 1024
# Piecewise alignment also fits noise, so it must reduce the residual variance by this ratio.
PIECEWISE_VARIANCE_RATIO = 0.7
# Costs are squared z-scores. The cap limits the effect of samples from another branch of the code.
MAX_SAMPLE_COST = 9.0
# A change of shift costs the first, plus the second for each sample that it skips or repeats.
TRANSITION_COST = 2.0
STRETCH_COST = 4.0


@dataclass(frozen=True)
class Aligner:
    """A callable that aligns batches of traces. Create it with `Aligner.fit`.

    Attributes:
        template: (samples,) float32 mean of the aligned traces.
        precision: (samples,) float32 inverse of their regularized variance.
        max_shift: The largest shift in either direction, in samples.
        segment_length: The number of consecutive samples that share a shift.
        transition_cost: The cost of a change of shift between segments.
        residual_variance: The median over samples of the aligned traces' variance.
    """

    template: np.ndarray
    precision: np.ndarray
    max_shift: int
    segment_length: int
    transition_cost: float
    residual_variance: float = 0.0

    @classmethod
    def fit(
        cls,
        traces: np.ndarray,
        mode: AlignmentMode | None = None,
        max_shift: int | None = None,
        transition_cost: float = TRANSITION_COST,
    ) -> Self:
        """Estimate the template by alternately aligning and averaging the first traces.

        Args:
            traces: (N, samples). The template has the time axis of the one nearest their mean.
            mode: None selects rigid, unless piecewise leaves much less variance.
            max_shift: In samples. None estimates it, up to a quarter of the trace.
            transition_cost: A higher one suits traces whose shift rarely changes.
        """
        if mode is None:
            rigid = cls.fit(traces, "rigid", max_shift, transition_cost)
            piecewise = cls.fit(traces, "piecewise", max_shift, transition_cost)
            threshold = PIECEWISE_VARIANCE_RATIO * rigid.residual_variance
            return piecewise if piecewise.residual_variance < threshold else rigid
        check_argument(mode in get_args(AlignmentMode), "align", f"{mode}: use rigid or piecewise")
        length = traces.shape[1]
        limit = min(length // 4, DEFAULT_MAX_SHIFT) if max_shift is None else max_shift
        check_argument(0 <= limit < length, "max_shift", f"{limit} is not from 0 to {length - 1}")
        segment_length = length
        if mode == "piecewise":
            segment_length = max(MIN_SEGMENT_LENGTH, length * 2 * limit // MAX_COST_TABLE_SIZE)

        # A single trace is a noisy template, so a large variance keeps only its main features.
        template = _find_central_trace(traces[:FIT_TRACE_COUNT])
        min_variance = 1e-6 * float(template.var()) or 1.0
        variance = np.full(length, template.var() / 4 + min_variance)
        radius = limit
        for count in TRACES_PER_ITERATION:
            aligner = cls(
                *_convert_moments(template, variance), radius, segment_length, transition_cost
            )
            shifts = aligner.compute_shifts(traces[:count])
            aligned = _apply_shifts(traces[:count], shifts, segment_length).astype(np.float64)
            template = aligned.mean(0)
            sample_variance = aligned.var(0)
            residual = np.median(sample_variance)
            variance = sample_variance + residual / 2 + min_variance
            if max_shift is None and mode == "piecewise":
                radius = min(limit, int(1.5 * np.quantile(np.abs(shifts).max(1), 0.98)) + 16)
        return cls(
            *_convert_moments(template, variance), radius, segment_length, transition_cost, residual
        )

    @property
    def mode(self) -> AlignmentMode:
        return "piecewise" if self.segment_length < len(self.template) else "rigid"

    def __call__(self, traces: np.ndarray) -> np.ndarray:
        """Align (N, samples) traces. Nothing is interpolated, so the dtype is preserved."""
        return _apply_shifts(traces, self.compute_shifts(traces), self.segment_length)

    def measure_drift(self, traces: np.ndarray) -> float:
        """The fraction of segments with a nonzero shift, in the first `FIT_TRACE_COUNT` traces."""
        return float(np.mean(self.compute_shifts(traces[:FIT_TRACE_COUNT]) != 0))

    def compute_shifts(self, traces: np.ndarray) -> np.ndarray:
        """(N, segments) delay of each segment relative to the template, in samples."""
        padding = ((0, 0), (self.max_shift, self.max_shift))
        padded = np.pad(traces.astype(np.float32), padding, "edge")
        paths = _find_min_cost_paths(
            padded, self.template, self.precision, self.segment_length, self.transition_cost
        )
        return paths - self.max_shift


def validate_max_shift(align: bool | str, max_shift: int | None) -> None:
    """Reject a `max_shift` that would be ignored."""
    check_argument(
        align or max_shift is None, "max_shift", "has no effect with align=false; remove one"
    )


def _convert_moments(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The template and the precision."""
    return mean.astype(np.float32), (1 / variance).astype(np.float32)


def _find_central_trace(traces: np.ndarray) -> np.ndarray:
    """The trace with the smallest Euclidean distance to the mean."""
    values = traces.astype(np.float64)
    return values[np.square(values - values.mean(0)).sum(1).argmin()]


def _apply_shifts(traces: np.ndarray, shifts: np.ndarray, segment_length: int) -> np.ndarray:
    length = traces.shape[1]
    sample_shifts = np.repeat(shifts, segment_length, axis=1)[:, :length]
    indices = sample_shifts + np.arange(length, dtype=np.int32)
    return np.take_along_axis(traces, indices.clip(0, length - 1), axis=1)


@parallel_kernel(fastmath=True)
def _find_min_cost_paths(
    padded: np.ndarray,
    template: np.ndarray,
    precision: np.ndarray,
    segment_length: int,
    transition_cost: float,
) -> np.ndarray:
    """(N, segments) offsets into the `padded` traces."""
    paths = np.empty((len(padded), -(-len(template) // segment_length)), np.int32)
    cost = np.float32(transition_cost)
    for index in prange(len(padded)):
        _run_viterbi(padded[index], template, precision, segment_length, cost, paths[index])
    return paths


@njit(cache=True, fastmath=True)
def _run_viterbi(
    trace: np.ndarray,
    template: np.ndarray,
    precision: np.ndarray,
    segment_length: int,
    transition_cost: np.float32,
    path: np.ndarray,
) -> None:
    """Write the minimum-cost shift of each segment to `path`."""
    shift_count = len(trace) - len(template) + 1
    max_cost = np.float32(MAX_SAMPLE_COST)
    # The stretch cost between two shifts is the difference of their entries.
    ramp = np.float32(STRETCH_COST) * np.arange(shift_count).astype(np.float32)
    costs = np.empty((len(path), shift_count), np.float32)
    # A weak prior for starting without a shift.
    costs[0] = np.abs(ramp - ramp[shift_count // 2]) / 64
    for segment in range(len(path)):
        cost = costs[segment]
        if segment:
            # Running minima give the best transition from a lower shift, then from a higher one.
            previous = costs[segment - 1]
            best = previous[0]
            for shift in range(shift_count):
                best = min(best, previous[shift] - ramp[shift])
                cost[shift] = min(previous[shift], best + ramp[shift] + transition_cost)
            best = previous[-1] + ramp[-1]
            for shift in range(shift_count - 1, -1, -1):
                best = min(best, previous[shift] + ramp[shift])
                cost[shift] = min(cost[shift], best - ramp[shift] + transition_cost)
        start = segment * segment_length
        for sample in range(start, min(start + segment_length, len(template))):
            observed = trace[sample : sample + shift_count]
            mean = template[sample]
            weight = precision[sample]
            for shift in range(shift_count):
                cost[shift] += min((observed[shift] - mean) ** 2 * weight, max_cost)

    # Backtrack. Keeping the shift saves the transition cost.
    path[-1] = costs[-1].argmin()
    for segment in range(len(path) - 2, -1, -1):
        next_shift = path[segment + 1]
        path[segment] = next_shift
        cost = costs[segment]
        best = cost[next_shift] - transition_cost
        for shift in range(shift_count):
            candidate = cost[shift] + abs(ramp[shift] - ramp[next_shift])
            if candidate < best:
                path[segment] = shift
                best = candidate
