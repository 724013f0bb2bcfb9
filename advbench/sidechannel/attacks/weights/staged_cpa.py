"""The method of Park, Lee and Kim (2022): ten CPAs on the product of an input and one weight."""

from dataclasses import dataclass

import numpy as np
import torch

from advbench.sidechannel.attacks.weights.model_fit import is_specific_leak
from advbench.sidechannel.attacks.weights.operand_search import MIN_Z_SCORE, get_peak_window
from advbench.sidechannel.attacks.weights.refinement import NEIGHBOR_OFFSETS
from advbench.sidechannel.distinguishers.pearson import compute_z_score, correlate
from advbench.sidechannel.models.hamming_weight import (
    BITS_OF_ONE,
    MANTISSA_BITS,
    MANTISSA_MASK,
    WORD_MASK,
    compute_intervals,
    count_set_bits,
)

# Mantissa bits per stage.
GUESSED_BITS = 7
RETAINED_BITS = 3
# Nats by which the result must exceed the neighboring floats, and other signs and exponents.
MIN_LOG_RATIO = 7.0
# A fraction of the highest correlation peak, which the first product must reach.
MIN_PEAK_RATIO = 0.3


@dataclass(frozen=True)
class CpaStage:
    """One CPA. Rejected guesses are those whose retained bits differ from the best guess's.

    Attributes:
        bits: The float32 bits that are fixed after this stage.
        best_curve: The (samples,) signed correlation of the best guess.
        rejected_curve: The (samples,) largest absolute correlation of the rejected guesses.
        sample: The POI.
        margin: The best guess's peak correlation minus that of the rejected guesses.
        log_ratio: The same difference as a log-likelihood, in nats.
    """

    name: str
    bits: np.uint32
    best_curve: np.ndarray
    rejected_curve: np.ndarray
    sample: int
    margin: float
    log_ratio: float


@dataclass(frozen=True)
class RecoveredWeight:
    """The result of `run_staged_cpa`.

    Attributes:
        estimate: The best guess.
        is_leaking: Whether its product leaks beyond what the bits of the input explain.
        is_known: Whether it also clearly beats all alternatives.
        stages: Eight for the mantissa, then the exponent, then the sign.
    """

    estimate: np.float32
    is_leaking: bool
    is_known: bool
    stages: list[CpaStage]


@np.errstate(over="ignore", under="ignore", invalid="ignore")
def run_staged_cpa(
    traces: np.ndarray, operand: np.ndarray, device: torch.device | str = "cpu"
) -> RecoveredWeight:
    """The weight in the first product with the (N,) `operand` that (N, samples) `traces` leak."""
    traces = traces[operand != 0]
    operand = operand[operand != 0].astype(np.float32)
    stages = _run_stages(traces, operand, device)
    *_, exponent, sign = stages
    estimate = sign.bits.view(np.float32)
    power = traces[:, sign.sample]
    is_leaking = is_specific_leak(power, np.zeros_like(operand), operand, estimate, mask=WORD_MASK)

    # After a stage has selected wrong bits, the mantissa fits no better than its neighbors.
    guesses = (sign.bits.view(np.int32) + NEIGHBOR_OFFSETS).view(np.float32)
    correlations = correlate(count_set_bits(operand[:, None] * guesses), power[:, None])[:, 0]
    log_likelihood, *neighbors = compute_z_score(correlations, len(operand)) ** 2 / 2
    # The margin of a true value grows with its log-likelihood; that of a chance winner does not.
    beats_neighbors = log_likelihood - max(neighbors) > MIN_LOG_RATIO + log_likelihood / 100
    has_certain_scale = min(exponent.log_ratio, sign.log_ratio) > MIN_LOG_RATIO
    is_known = bool(is_leaking and beats_neighbors and has_certain_scale)
    return RecoveredWeight(estimate, is_leaking, is_known, stages)


def _run_stages(
    traces: np.ndarray, operand: np.ndarray, device: torch.device | str
) -> list[CpaStage]:
    stages = []
    window: slice | None = None

    def run_stage(
        name: str, guesses: np.ndarray, retained: np.ndarray, mask: np.uint32
    ) -> np.uint32:
        """Append a stage, and return the entry of `retained` for the best of `guesses`."""
        nonlocal window
        correlations = correlate(count_set_bits(operand[:, None] * guesses, mask), traces, device)
        curves = np.abs(correlations)
        window = window or _find_first_product(curves.max(0), traces, operand)
        peaks = curves[:, window].max(1)
        best = peaks.argmax()
        is_rejected = retained != retained[best]
        rejected_peak = peaks[is_rejected].max()
        best_z_score, rejected_z_score = compute_z_score([peaks[best], rejected_peak], len(operand))
        stage = CpaStage(
            name,
            best_curve=correlations[best],
            rejected_curve=curves[is_rejected].max(0),
            sample=window.start + int(curves[best, window].argmax()),
            margin=float(peaks[best] - rejected_peak),
            log_ratio=float(best_z_score**2 - rejected_z_score**2) / 2,
            bits=retained[best],
        )
        stages.append(stage)
        return stage.bits

    bits = BITS_OF_ONE
    for unknown_bits in range(MANTISSA_BITS, 0, -RETAINED_BITS):
        free_bits = max(unknown_bits - GUESSED_BITS, 0)
        remaining_bits = max(unknown_bits - RETAINED_BITS, 0)
        prefixes = bits + np.arange(0, 2**unknown_bits, 2**free_bits, dtype=np.uint32)
        centers, _ = compute_intervals(prefixes, free_bits)
        name = (
            f"mantissa bits {MANTISSA_BITS - unknown_bits + 1} to {MANTISSA_BITS - remaining_bits}"
        )
        bits = run_stage(name, centers, prefixes >> remaining_bits << remaining_bits, MANTISSA_MASK)
    # Multiplying complete floats accounts for the carry out of the product of the mantissas.
    guesses = (bits & MANTISSA_MASK) | np.arange(1, 255, dtype=np.uint32) << MANTISSA_BITS
    bits = run_stage("exponent", guesses.view(np.float32), guesses, WORD_MASK >> 1)
    signed_guesses = bits | np.array([0, 2**31], np.uint32)
    run_stage("sign", signed_guesses.view(np.float32), signed_guesses, WORD_MASK)
    return stages


def _find_first_product(peaks: np.ndarray, traces: np.ndarray, operand: np.ndarray) -> slice:
    """The window around the first of the (samples,) `peaks` that is not the load of `operand`."""
    load_curve = np.abs(correlate(count_set_bits(operand[:, None], MANTISSA_MASK), traces)[0])
    peaks[load_curve > peaks] = 0
    is_significant = compute_z_score(peaks, len(operand)) > MIN_Z_SCORE
    is_strong = is_significant & (peaks > MIN_PEAK_RATIO * peaks.max())
    return get_peak_window(int(is_strong.argmax() if is_strong.any() else peaks.argmax()))
