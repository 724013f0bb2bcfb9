"""Writes watermarked copies, and measures them as their files decode."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from advbench.images.metrics import compute_psnr
from advbench.runtime.allocator import release_freed_memory
from advbench.runtime.threads import map_in_threads
from advbench.watermark.codec.data.chunks import MAX_CHUNK_PIXELS
from advbench.watermark.codec.data.spill import SpilledImage
from advbench.watermark.codec.data.writers import CopyWriter

# The fraction of the permitted squared error that the watermark leaves to a lossy encoder.
ENCODER_ERROR_FRACTION = 0.25
# The watermark is never weakened to less than this fraction, since it must stay detectable.
MIN_WATERMARK_FRACTION = 0.25
MAX_EMBEDDING_PSNR = 50
# Covers the change of the encoder's error when the watermark changes.
RETRY_MARGIN = 0.93

# Maps an image's index, the original and a minimum PSNR in dB (or None) to the watermarked image.
EmbedFunction = Callable[[int, np.ndarray, float | None], np.ndarray]


@dataclass(frozen=True)
class _Attempt:
    """The settings of one copy.

    Attributes:
        psnr: The minimum before encoding, in dB. None if the watermark has no such setting.
        qualities: The encoder quality, followed by the higher ones that remain to be tried.
        is_last: Whether the copy is kept even if it falls short.
    """

    psnr: float | None
    qualities: tuple[int, ...] = ()
    is_last: bool = False


def write_copies(
    writer: CopyWriter,
    originals: dict[int, np.ndarray],
    embed: EmbedFunction,
    min_psnr: float | None,
) -> dict[int, np.ndarray]:
    """Save a copy of each original, and return what each file decodes to, in the same order.

    A lossy file below `min_psnr` is saved again at a higher encoder quality, and then with a
    weaker watermark. It stays below if its format's own error leaves too little for a watermark.

    Args:
        writer: Is called from several threads.
        originals: uint8 (H, W, 3), by their index in the writer's dataset. A very large one is
            freed while its copy is encoded, unless the caller holds another reference to it.
        embed: Is called from this thread only.
        min_psnr: In dB. None saves each copy once, at the writer's default quality.
    """
    attempts = {index: _plan_first_attempt(writer, index, min_psnr) for index in originals}
    copies: dict[int, np.ndarray] = {}
    while attempts:
        copies |= _save_attempts(writer, originals, embed, attempts)
        retries = {}
        for index, attempt in attempts.items():
            if min_psnr is None or attempt.is_last:
                continue
            (saved_psnr,) = compute_psnr(originals[index][None], copies[index][None])
            if saved_psnr < min_psnr and (retry := _plan_retry(attempt, saved_psnr, min_psnr)):
                retries[index] = retry
                del copies[index]
        attempts = retries
    return {index: copies[index] for index in originals}


def _save_attempts(
    writer: CopyWriter,
    originals: dict[int, np.ndarray],
    embed: EmbedFunction,
    attempts: Mapping[int, _Attempt],
) -> dict[int, np.ndarray]:
    def save_copy(job: tuple[int, list[np.ndarray]]) -> np.ndarray:
        # The list holds the only reference, so the image is freed before its file is decoded.
        index, watermarked = job
        quality = next(iter(attempts[index].qualities), None)
        original: np.ndarray | SpilledImage = originals[index]
        if originals[index][..., 0].size > MAX_CHUNK_PIXELS:
            original = SpilledImage(originals[index])
            originals[index] = np.empty(0, np.uint8)
            release_freed_memory()
        copy = writer.write_image(index, original, watermarked.pop(), quality)
        if copy is None:
            copy = writer.read_image(index)
        if isinstance(original, SpilledImage):
            release_freed_memory()
            originals[index] = original.restore()
        return copy

    jobs = (
        (index, [embed(index, originals[index], attempt.psnr)])
        for index, attempt in attempts.items()
    )
    return dict(zip(attempts, map_in_threads(save_copy, jobs), strict=True))


def _plan_first_attempt(writer: CopyWriter, index: int, min_psnr: float | None) -> _Attempt:
    qualities = writer.list_qualities(index)
    if min_psnr is None or not qualities:
        return _Attempt(min_psnr, is_last=True)
    return _Attempt(_scale_error(min_psnr, 1 - ENCODER_ERROR_FRACTION), qualities)


def _plan_retry(attempt: _Attempt, saved_psnr: float, min_psnr: float) -> _Attempt | None:
    """The next settings for a copy that fell short, or None if none can reach `min_psnr`."""
    assert attempt.psnr is not None
    if len(attempt.qualities) > 1:
        return _Attempt(attempt.psnr, attempt.qualities[1:])
    # Squared errors, as fractions of the permitted one. The encoder's adds to the watermark's.
    saved_error = 10 ** ((min_psnr - saved_psnr) / 10)
    watermark_error = 10 ** ((min_psnr - attempt.psnr) / 10)
    fraction = RETRY_MARGIN * (watermark_error - (saved_error - 1))
    if fraction < MIN_WATERMARK_FRACTION or attempt.psnr >= MAX_EMBEDDING_PSNR:
        return None
    return _Attempt(_scale_error(min_psnr, fraction), attempt.qualities)


def _scale_error(psnr: float, factor: float) -> float:
    """The PSNR at `factor` times the squared error of `psnr`."""
    return min(psnr - 10 * math.log10(factor), MAX_EMBEDDING_PSNR)
