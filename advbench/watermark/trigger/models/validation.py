"""The invariants of a calibrated `Mark`, which are checked whenever one is constructed."""

import numpy as np

from advbench.errors import ConfigError, check_argument
from advbench.watermark.trigger.data.similarity import MAX_COMPARISON_SIZE, compute_similarity
from advbench.watermark.trigger.data.targets import (
    MIN_QR_THRESHOLD,
    RenderedTarget,
    TargetConfig,
    decode_qr,
    has_contrast,
)

MIN_THRESHOLD = 0.6
# Unrelated images correlate by chance if they are compared on fewer pixels per dimension.
MIN_COMPARISON_SIZE = 8
ERROR_KEY = "trigger_file"


def validate_mark(target: np.ndarray, qr: str | None, threshold: float) -> None:
    """Raise `ConfigError` if unrelated images could verify. No error quotes the `qr` text."""
    is_rgb = isinstance(target, np.ndarray) and target.shape[2:] == (3,)
    problem = "the target must be a uint8 (H, W, 3) array"
    check_argument(is_rgb and target.dtype == np.uint8, ERROR_KEY, problem)
    problem = f"the threshold must be in [{MIN_THRESHOLD}, 1), got {threshold}"
    check_argument(MIN_THRESHOLD <= threshold < 1, ERROR_KEY, problem)
    height, width = target.shape[:2]
    min_size = MIN_COMPARISON_SIZE * max(height, width, MAX_COMPARISON_SIZE) / MAX_COMPARISON_SIZE
    problem = f"the target of {width}×{height} pixels is too small or too narrow to be recognized"
    check_argument(min(height, width) >= min_size, ERROR_KEY, problem)
    check_argument(has_contrast(target), ERROR_KEY, "the target has too little contrast")

    decoded_text = decode_qr(target)
    if qr is not None and qr != decoded_text:
        rendered = _try_render_qr(qr, target)
        is_match = rendered is not None and np.array_equal(rendered.image, target)
        check_argument(is_match, ERROR_KEY, "the target is not a QR code of the text in qr")
    text = qr or decoded_text
    if text and threshold < MIN_QR_THRESHOLD:
        min_threshold = _compute_min_qr_threshold(target, text)
        problem = (
            f"the threshold for this QR code must be at least {min_threshold:.2f}, or other "
            f"codes would verify; got {threshold}"
        )
        check_argument(threshold >= min_threshold, ERROR_KEY, problem)


def _try_render_qr(text: str, target: np.ndarray) -> RenderedTarget | None:
    """The QR code of `text` at the size of `target`, or None if it does not fit."""
    try:
        return TargetConfig(qr=text).render(target.shape[:2])
    except ConfigError:
        return None


def _compute_min_qr_threshold(target: np.ndarray, text: str) -> float:
    """The highest similarity of a lookalike, provided that `target` has their layout."""
    rendered = _try_render_qr(text, target)
    if rendered is None:
        return MIN_QR_THRESHOLD
    images = np.stack([rendered.image, *rendered.lookalikes])
    rendered_similarity, *lookalike_similarities = compute_similarity(images, target)
    if rendered_similarity < MIN_THRESHOLD:
        return MIN_QR_THRESHOLD
    return min(float(max(lookalike_similarities, default=MIN_THRESHOLD)), MIN_QR_THRESHOLD)
