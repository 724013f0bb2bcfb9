"""Streaming Pearson correlation of every leakage hypothesis with every time sample, for CPA."""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange
from numpy.typing import ArrayLike

from advbench.errors import InputError
from advbench.sidechannel.distinguishers.matmul import has_int8_matmul, multiply_matrices
from advbench.sidechannel.distinguishers.numba_threads import parallel_kernel

# A sum of this many products of two int8 values fits in int32.
INT8_CHUNK_SIZE = 2**16
# A float32 sum of this many centered products keeps the correlation's error below 1e-5.
FLOAT_CHUNK_SIZE = 2**12
COLUMNS_PER_THREAD = 1024


class _CenteredChunk(NamedTuple):
    """(N, columns) `values` minus a per-column `origin`, and their column sums."""

    values: np.ndarray
    origin: np.ndarray
    sums: np.ndarray
    square_sums: np.ndarray


class _Moments:
    """Each column's running mean, and its `scatter`: the sum of squared deviations."""

    def __init__(self, column_count: int) -> None:
        self.mean = np.zeros(column_count)
        self.scatter = np.zeros(column_count)

    def merge(self, chunk: _CenteredChunk, previous_count: int) -> np.ndarray:
        """Apply Chan's pairwise update, and return the chunk's mean minus the previous mean."""
        count = len(chunk.values)
        delta = chunk.origin - self.mean + chunk.sums / count
        self.scatter += chunk.square_sums - chunk.sums**2 / count
        self.scatter += delta**2 * (previous_count * count / (previous_count + count))
        self.mean += delta * (count / (previous_count + count))
        return delta

    def compute_inverse_norm(self) -> torch.Tensor:
        """1 / sqrt(scatter), or 0 for a constant column."""
        return torch.from_numpy(np.where(self.scatter > 0, self.scatter, np.inf) ** -0.5)


class Pearson:
    """A correlation accumulator whose memory does not grow with the number of traces.

    Pass batches to `update`, and call `compute` at any time. A constant sample or hypothesis has
    a correlation of 0.

    Args:
        device: The device for the matrix products.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.trace_count = 0

    def update(self, hypotheses: ArrayLike, traces: ArrayLike) -> None:
        """Add (N, guesses) predicted leakages and their (N, samples) traces, of any real dtype."""
        hypotheses = _convert_to_matrix(hypotheses, "hypotheses")
        traces = _convert_to_matrix(traces, "traces")
        if len(hypotheses) != len(traces):
            raise InputError(f"{len(hypotheses)} rows of hypotheses for {len(traces)} traces")
        shape = hypotheses.shape[1], traces.shape[1]
        if self.trace_count == 0:
            self._hypothesis_moments, self._trace_moments = map(_Moments, shape)
            self._cross_products = torch.zeros(shape, dtype=torch.float64)
        elif shape != self._cross_products.shape:
            raise InputError(
                f"(guesses, samples) is {shape}, but was {tuple(self._cross_products.shape)} in "
                "earlier batches"
            )
        use_int8 = has_int8_matmul(self.device) and hypotheses.itemsize == traces.itemsize == 1
        chunk_size = INT8_CHUNK_SIZE if use_int8 else FLOAT_CHUNK_SIZE
        center = _center_bytes if use_int8 else _center_floats
        for start in range(0, len(traces), chunk_size):
            chunk = slice(start, start + chunk_size)
            self._merge_chunk(center(hypotheses[chunk]), center(traces[chunk]))

    def compute(self) -> np.ndarray:
        """The signed float64 correlations, of shape (guesses, samples)."""
        if self.trace_count < 2:
            raise InputError(f"a correlation needs 2 traces or more, not {self.trace_count}")
        scaled = self._cross_products * self._hypothesis_moments.compute_inverse_norm()[:, None]
        return scaled.mul_(self._trace_moments.compute_inverse_norm()).clamp_(-1, 1).numpy()

    def _merge_chunk(self, hypotheses: _CenteredChunk, traces: _CenteredChunk) -> None:
        for name, chunk in (("hypotheses", hypotheses), ("traces", traces)):
            if not (chunk.square_sums < np.finfo(np.float32).max).all():
                raise InputError(f"the {name} contain NaN or infinity, or overflow float32")
        self._cross_products += multiply_matrices(
            torch.from_numpy(hypotheses.values.T).to(self.device),
            torch.from_numpy(traces.values).to(self.device),
        ).cpu()

        # A rank-2 update recenters the products: from the chunk's origins to its means, and from
        # those to the means of all traces.
        count = len(traces.values)
        hypothesis_delta = self._hypothesis_moments.merge(hypotheses, self.trace_count)
        trace_delta = self._trace_moments.merge(traces, self.trace_count)
        weight = self.trace_count * count / (self.trace_count + count)
        left = np.stack([-hypotheses.sums / count, hypothesis_delta * weight], 1)
        right = np.stack([traces.sums, trace_delta])
        self._cross_products.addmm_(torch.from_numpy(left), torch.from_numpy(right))
        self.trace_count += count


def correlate(
    hypotheses: ArrayLike, traces: ArrayLike, device: torch.device | str = "cpu"
) -> np.ndarray:
    """The (guesses, samples) correlations of (N, guesses) hypotheses and (N, samples) traces."""
    accumulator = Pearson(device)
    accumulator.update(hypotheses, traces)
    return accumulator.compute()


def compute_z_score(correlation: ArrayLike, count: int) -> np.ndarray:
    """The z-score of a correlation over `count` traces: its likelihood-ratio statistic's root."""
    return np.sqrt(-max(count, 0) * np.log1p(-np.minimum(np.square(correlation), 1 - 1e-12)))


def _convert_to_matrix(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.shape[1]:
        raise InputError(f"{name} must be a real 2-D array, not {array.dtype} {array.shape}")
    # Numba supports neither float16 nor a non-native byte order.
    dtype = np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("=")
    return np.ascontiguousarray(array, np.uint8 if array.dtype == bool else dtype)


def _center_bytes(chunk: np.ndarray) -> _CenteredChunk:
    """Convert 8-bit values to int8, which subtracts 128 from unsigned ones."""
    if chunk.dtype == np.uint8:
        origin = 128.0
        values = (chunk ^ np.uint8(128)).view(np.int8)
    else:
        origin = 0.0
        values = np.require(chunk, requirements="W")
    sums, square_sums = _sum_bytes(values).astype(np.float64)
    return _CenteredChunk(values, np.full(len(sums), origin), sums, square_sums)


def _center_floats(chunk: np.ndarray) -> _CenteredChunk:
    """Convert to float32, centered on the median of up to five rows.

    A median is robust to outliers, and leaves exact zeros in a constant column.
    """
    subsample = np.sort(chunk[:: -(-len(chunk) // 5)], axis=0)
    origin = subsample[len(subsample) // 2].astype(np.float64)
    values = np.empty(chunk.shape, np.float32)
    return _CenteredChunk(values, origin, *_subtract_and_sum(chunk, origin, values))


@parallel_kernel()
def _sum_bytes(values: np.ndarray) -> np.ndarray:
    """(2, columns): the sum and the sum of squares of each column."""
    totals = np.zeros((2, values.shape[1]), np.int32)
    for block in prange(-(-values.shape[1] // COLUMNS_PER_THREAD)):
        start, stop = block * COLUMNS_PER_THREAD, (block + 1) * COLUMNS_PER_THREAD
        sums, square_sums = totals[0, start:stop], totals[1, start:stop]
        for index in range(len(values)):
            row = values[index, start:stop]
            for column in range(len(row)):
                sums[column] += row[column]
                square_sums[column] += row[column] * row[column]
    return totals


@parallel_kernel()
def _subtract_and_sum(values: np.ndarray, origin: np.ndarray, output: np.ndarray) -> np.ndarray:
    """Write `values - origin` to `output`, and return its (2, columns) sums as `_sum_bytes`."""
    totals = np.zeros((2, values.shape[1]))
    for block in prange(-(-values.shape[1] // COLUMNS_PER_THREAD)):
        start, stop = block * COLUMNS_PER_THREAD, (block + 1) * COLUMNS_PER_THREAD
        sums, square_sums = totals[0, start:stop], totals[1, start:stop]
        block_origin = origin[start:stop]
        for index in range(len(values)):
            row, output_row = values[index, start:stop], output[index, start:stop]
            for column in range(len(row)):
                difference = row[column] - block_origin[column]
                output_row[column] = difference
                sums[column] += difference
                square_sums[column] += difference * difference
    return totals
