"""CPA on the first round of AES-128."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logsumexp

from advbench.errors import InputError
from advbench.sidechannel.attacks.aes_evidence import PlaintextPartition
from advbench.sidechannel.models.aes import BYTE_VALUES, KEY_BYTES, SBOX_LEAKAGE

# The posterior probability from which a key byte is known.
MIN_PROBABILITY = 0.99
# The sums by plaintext value take 32 kB per sample, so long traces are read in several passes.
SAMPLES_PER_PASS = 8192
# Nats. A byte with a larger log Bayes factor counts as leaking in the other bytes' prior odds.
CLEAR_LOG_EVIDENCE = 5.0
# A second guess with clear evidence, and this fraction of the best one's, makes a byte ambiguous.
AMBIGUOUS_EVIDENCE_RATIO = 0.4


@dataclass(frozen=True)
class KeyRecovery:
    """The result of CPA. Each array has one entry per key byte.

    Attributes:
        best_guess: The most probable value.
        known: Whether it is probable enough, and unambiguous.
        probability: Its posterior probability.
        correlation: Its signed peak correlation.
        margin: The absolute `correlation` minus the highest peak of any other guess.
        sample: The position of its peak.
        curves: (16, samples): its correlation, from the pass in which it became the best guess.
    """

    best_guess: np.ndarray
    known: np.ndarray
    probability: np.ndarray
    correlation: np.ndarray
    margin: np.ndarray
    sample: np.ndarray
    curves: np.ndarray

    def to_hex(self) -> str:
        """The key, with `??` for each byte that is not known."""
        pairs = zip(self.best_guess, self.known, strict=True)
        return "".join(f"{byte:02x}" if known else "??" for byte, known in pairs)


def recover_key(
    iterate_batches: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]],
    sample_count: int,
    device: torch.device | str = "cpu",
) -> KeyRecovery:
    """Attack each key byte through the Hamming weight of its first-round S-box output.

    Args:
        iterate_batches: Yields (N, 16) uint8 plaintexts with their (N, sample_count) traces. It is
            called once per pass.
        sample_count: The length of a trace.
        device: Runs the matrix products.
    """
    log_factor_sums = np.full((KEY_BYTES, BYTE_VALUES), -np.inf)
    peaks = np.zeros((KEY_BYTES, BYTE_VALUES))
    curves = np.zeros((KEY_BYTES, sample_count))
    best = np.zeros(KEY_BYTES, np.intp)
    has_constant_xor = np.ones((KEY_BYTES, KEY_BYTES), bool)
    first_plaintext = None
    for start in range(0, sample_count, SAMPLES_PER_PASS):
        window = slice(start, min(start + SAMPLES_PER_PASS, sample_count))
        partition = PlaintextPartition(KEY_BYTES, window.stop - start)
        for plaintexts, traces in iterate_batches():
            partition.update(plaintexts, traces[:, window])
            if len(plaintexts) and start == 0:
                first_plaintext = plaintexts[0] if first_plaintext is None else first_plaintext
                changes = plaintexts ^ first_plaintext
                has_constant_xor &= (changes[:, :, None] == changes[:, None]).all(0)
        if partition.trace_count < 2:
            raise InputError(f"CPA needs 2 usable traces or more, not {partition.trace_count}")
        for index in range(KEY_BYTES):
            added_evidence = partition.compute_log_evidence(index, SBOX_LEAKAGE, device)
            log_factor_sums[index] = np.logaddexp(log_factor_sums[index], added_evidence)
            if log_factor_sums[index].argmax() != best[index]:
                best[index] = log_factor_sums[index].argmax()
                curves[index] = 0
            correlations = partition.compute_correlations(index, SBOX_LEAKAGE, device)
            peaks[index] = np.maximum(peaks[index], np.abs(correlations).max(1))
            curves[index, window] = correlations[best[index]]

    # The prior is uniform over the guesses and over the sample that leaks.
    log_evidence = log_factor_sums - np.log(BYTE_VALUES * sample_count)
    probability = _compute_posterior(log_evidence)
    second, first = np.sort(log_evidence, axis=1)[:, -2:].T
    is_ambiguous = second > np.maximum(CLEAR_LOG_EVIDENCE, AMBIGUOUS_EVIDENCE_RATIO * first)
    # If two plaintext bytes differ by a constant, each one's S-box output also fits the other.
    is_ambiguous |= has_constant_xor.sum(1) > 1
    known = (probability >= MIN_PROBABILITY) & ~is_ambiguous

    byte_indices = np.arange(KEY_BYTES)
    sample = np.abs(curves).argmax(1)
    correlation = curves[byte_indices, sample]
    peaks[byte_indices, best] = 0
    margin = np.abs(correlation) - peaks.max(1)
    return KeyRecovery(best, known, probability, correlation, margin, sample, curves)


def _compute_posterior(log_evidence: np.ndarray) -> np.ndarray:
    """The probability of each byte's best guess, against the others and against no S-box leakage.

    `log_evidence` is (16, 256): each guess's Bayes factor times its prior probability.
    """
    byte_evidence = logsumexp(log_evidence, axis=1)
    # All bytes pass through the same code, so each one that leaks raises the others' prior odds.
    is_leaking = byte_evidence > CLEAR_LOG_EVIDENCE
    other_count = is_leaking.sum() - is_leaking
    prior_log_odds = np.log((other_count + 0.5) / (KEY_BYTES - 1 - other_count + 0.5))
    return np.exp(log_evidence.max(1) - np.logaddexp(byte_evidence, -prior_log_odds))
