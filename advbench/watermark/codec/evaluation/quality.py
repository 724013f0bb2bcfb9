"""How much watermarked images differ from their originals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from advbench.images.metrics import compute_ciede2000, compute_psnr, compute_ssim
from advbench.results import Metric, Table
from advbench.results.statistics import estimate_bounded_mean
from advbench.watermark.codec.evaluation.metrics import summarize_psnr

# No two sRGB colors differ by more.
MAX_CIEDE2000 = 120


@dataclass(frozen=True)
class ImageQuality:
    """The measurements of one image. `psnr` is in dB."""

    psnr: float
    ssim: float
    ciede2000: float


def measure_quality(original: np.ndarray, watermarked: np.ndarray) -> ImageQuality:
    """Both images are uint8 (H, W, 3). Exact SSIM and CIEDE2000 would cost several embeddings."""
    batches = (original[None], watermarked[None])
    return ImageQuality(
        psnr=compute_psnr(*batches).item(),
        ssim=compute_ssim(*batches, is_coarse=True).item(),
        ciede2000=compute_ciede2000(*batches, is_coarse=True).item(),
    )


def compute_quality_metrics(qualities: Sequence[ImageQuality]) -> dict[str, Metric]:
    """The means, with distribution-free intervals."""
    return {
        "psnr": summarize_psnr([quality.psnr for quality in qualities]),
        "ssim": estimate_bounded_mean(
            [quality.ssim for quality in qualities], lower=-1, upper=1, better="higher"
        ),
        "ciede2000": estimate_bounded_mean(
            [quality.ciede2000 for quality in qualities],
            lower=0,
            upper=MAX_CIEDE2000,
            better="lower",
        ),
    }


def build_quality_table(qualities: Sequence[ImageQuality]) -> Table:
    return {
        "psnr": [round(quality.psnr, 2) for quality in qualities],
        "ssim": [round(quality.ssim, 4) for quality in qualities],
        "ciede2000": [round(quality.ciede2000, 3) for quality in qualities],
    }
