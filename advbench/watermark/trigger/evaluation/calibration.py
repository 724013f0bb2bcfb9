"""Choose the similarity threshold before the watermark is embedded."""

import numpy as np

from advbench.errors import check_argument
from advbench.watermark.trigger.data.similarity import compute_similarity
from advbench.watermark.trigger.data.targets import RenderedTarget, decode_qr
from advbench.watermark.trigger.data.triggers import Trigger
from advbench.watermark.trigger.models.key import Mark
from advbench.watermark.trigger.models.validation import MIN_THRESHOLD

MAX_THRESHOLD = 0.92
LOOKALIKE_MARGIN = 0.05
# A QR code whose lookalikes need this threshold verifies, in effect, only by being decoded.
MAX_QR_THRESHOLD = 0.999


def calibrate_mark(trigger: Trigger, target: RenderedTarget, baseline_images: np.ndarray) -> Mark:
    """Set the threshold halfway between 1 and the highest similarity of `baseline_images`.

    These are uint8 (N, H, W, 3) images of the unwatermarked model. The threshold also exceeds the
    similarity of the target's lookalikes.
    """
    max_similarity = float(compute_similarity(baseline_images, target.image).max())
    threshold = max(MIN_THRESHOLD, (1 + max_similarity) / 2)
    has_same_code = target.qr and target.qr in map(decode_qr, baseline_images)
    check_argument(
        threshold <= MAX_THRESHOLD and not has_same_code,
        "target",
        f"the unwatermarked model already generates it (similarity {max_similarity:.2f}), so it "
        "would prove nothing",
    )
    if target.lookalikes:
        similarities = compute_similarity(np.stack(target.lookalikes), target.image)
        lookalike_threshold = float(similarities.max() + LOOKALIKE_MARGIN)
        problem = "other texts of its length are too similar to it; choose another"
        check_argument(lookalike_threshold <= MAX_THRESHOLD or target.qr, "target", problem)
        threshold = min(max(threshold, lookalike_threshold), MAX_QR_THRESHOLD)
    return Mark(trigger, target.image, target.qr, max(threshold, target.min_threshold))
