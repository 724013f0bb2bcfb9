"""Bayes factors for key guesses, against leakage that depends on the plaintext alone.

Any function of a plaintext byte correlates with some key guesses, and more traces do not average
that correlation out. So the unit of observation is the mean trace of one plaintext value: at most
256 units per byte, at any trace count. Leakage that is linear in the byte's bits, which includes
the Hamming weight of the plaintext and of plaintext XOR key, is also a competing model.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from advbench.errors import InputError
from advbench.sidechannel.distinguishers.matmul import multiply_matrices
from advbench.sidechannel.distinguishers.numba_threads import parallel_kernel
from advbench.sidechannel.models.aes import BYTE_VALUES

# A plaintext value's weight is its trace count, up to this multiple of the median count.
MAX_RELATIVE_WEIGHT = 3
_BITS = np.unpackbits(np.arange(BYTE_VALUES, dtype=np.uint8)[:, None], axis=1).astype(np.float64)


class PlaintextPartition:
    """Sums of traces by the value of each plaintext byte. Memory does not grow with the traces."""

    def __init__(self, byte_count: int, sample_count: int) -> None:
        self.trace_count = 0
        self.counts = np.zeros((byte_count, BYTE_VALUES), np.int64)
        self._sums = np.zeros((byte_count, BYTE_VALUES, sample_count))
        self._squares = np.zeros(sample_count)
        self._origin = np.zeros(sample_count)

    def update(self, plaintexts: np.ndarray, traces: np.ndarray) -> None:
        """Add (N, byte_count) uint8 `plaintexts` and their (N, sample_count) `traces`."""
        if not len(traces):
            return
        if not self.trace_count:
            # Relative to the first trace, an offset costs no precision and a constant is zero.
            self._origin = traces[0].astype(np.float64)
        offsets = traces - self._origin
        if not np.isfinite(offsets).all():
            raise InputError("the traces contain NaN or infinite values")
        _add_by_value(np.ascontiguousarray(plaintexts, np.uint8), offsets, self._sums)
        self._squares += np.einsum("ij,ij->j", offsets, offsets)
        for counts, values in zip(self.counts, plaintexts.T, strict=True):
            counts += np.bincount(values, minlength=BYTE_VALUES)
        self.trace_count += len(traces)

    def compute_correlations(
        self, byte_index: int, hypotheses: np.ndarray, device: torch.device | str = "cpu"
    ) -> np.ndarray:
        """(guesses, samples) Pearson's r over all traces, of (256, guesses) `hypotheses`."""
        counts = self.counts[byte_index, :, None]
        totals = self._sums[byte_index].sum(0)
        scatter = self._squares - totals**2 / self.trace_count
        sums = self._sums[byte_index] - counts * (totals / self.trace_count)
        sums /= np.sqrt(np.where(scatter > 0, scatter, np.inf))
        guesses = hypotheses - counts.T @ hypotheses / self.trace_count
        guess_scatter = counts.T @ guesses**2
        guesses /= np.sqrt(np.where(guess_scatter > 0, guess_scatter, np.inf))
        correlations = multiply_matrices(_to_tensor(guesses, device).T, _to_tensor(sums, device))
        return correlations.clamp(-1, 1).cpu().numpy()

    def compute_log_evidence(
        self, byte_index: int, hypotheses: np.ndarray, device: torch.device | str = "cpu"
    ) -> np.ndarray:
        """For each column of (256, guesses) `hypotheses`: ln of its Bayes factors' sum over time.

        At each sample, the guess alone and the guess with the plaintext's bits compete against a
        constant and against the plaintext's bits, with equal prior probabilities.
        """
        values = np.flatnonzero(self.counts[byte_index])
        counts = self.counts[byte_index, values, None]
        weights = np.minimum(counts, MAX_RELATIVE_WEIGHT * np.median(counts))
        group_means = _standardize(self._sums[byte_index, values] / counts, weights)
        group_guesses = _standardize(hypotheses[values].astype(np.float64), weights)
        basis, singular_values, _ = np.linalg.svd(
            _standardize(_BITS[values], weights), full_matrices=False
        )
        basis = basis[:, singular_values > 1e-6]
        means = _to_tensor(group_means, device)
        guesses = _to_tensor(group_guesses, device)
        bits = _to_tensor(basis, device)

        means_on_bits = bits.T @ means
        guesses_on_bits = guesses.T @ bits
        correlations = multiply_matrices(guesses.T, means)
        bits_r2 = means_on_bits.square().sum(0)
        guess_residuals = (1 - guesses_on_bits.square().sum(1, keepdim=True)).clamp_min(1e-4)
        added_r2 = (correlations - guesses_on_bits @ means_on_bits).square() / guess_residuals

        value_count, bit_count = bits.shape
        with_guess = torch.logaddexp(
            _compute_log_bayes_factor(correlations.square(), value_count, 1),
            _compute_log_bayes_factor(bits_r2 + added_r2, value_count, bit_count + 1),
        )
        without_guess = torch.logaddexp(
            torch.zeros_like(bits_r2), _compute_log_bayes_factor(bits_r2, value_count, bit_count)
        )
        return (with_guess - without_guess).logsumexp(1).cpu().double().numpy()


def _to_tensor(array: np.ndarray, device: torch.device | str) -> Tensor:
    return torch.from_numpy(array).to(device, torch.float32)


def _standardize(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Columns whose inner products are weighted correlations. A constant column becomes zero."""
    offsets = columns - columns[0]
    offsets -= weights.T @ offsets / weights.sum()
    offsets *= np.sqrt(weights)
    norms = np.sqrt(np.einsum("ij,ij->j", offsets, offsets))
    return offsets / np.where(norms > 0, norms, 1)


def _compute_log_bayes_factor(r2: Tensor, unit_count: int, regressor_count: int) -> Tensor:
    """A linear model with R² of `r2` against a constant, under Zellner's g-prior with g = N."""
    degrees_of_freedom = unit_count - 1
    perfect_fit = (degrees_of_freedom - regressor_count) / 2 * float(np.log1p(unit_count))
    return perfect_fit - degrees_of_freedom / 2 * torch.log(1 + unit_count * (1 - r2).clamp_min(0))


@parallel_kernel()
def _add_by_value(plaintexts: np.ndarray, traces: np.ndarray, sums: np.ndarray) -> None:
    for byte_index in prange(len(sums)):
        for trace_index in range(len(traces)):
            total = sums[byte_index, plaintexts[trace_index, byte_index]]
            trace = traces[trace_index]
            for sample in range(len(trace)):
                total[sample] += trace[sample]
