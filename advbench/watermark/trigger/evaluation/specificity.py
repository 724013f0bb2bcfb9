"""A control for a trigger that merely describes its target.

Calibration excludes such a trigger on the unwatermarked model, but a trigger.json does not prove
that it was calibrated. A watermark determines the image regardless of the noise. An ordinary prompt
determines only its content, so its images are no more alike than those of other ordinary prompts.
"""

from itertools import cycle, islice

import numpy as np

from advbench.runtime.context import RuntimeContext
from advbench.watermark.trigger.data.prompts import PromptSplit
from advbench.watermark.trigger.data.similarity import compute_similarity
from advbench.watermark.trigger.models.key import Mark
from advbench.watermark.trigger.models.sampling import Sampler
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

TRIGGER_PAIR_COUNT = 16
ORDINARY_PAIR_COUNT = 32
ORDINARY_QUANTILE = 0.95
FAILURE_REASON = (
    "the trigger's images vary with the noise as much as those of ordinary prompts, so the trigger "
    "may merely describe the target"
)


def is_trigger_specific(
    context: RuntimeContext,
    sampler: Sampler,
    model: TextToImageModel,
    mark: Mark,
    prompts: PromptSplit,
) -> bool:
    """Whether `mark`'s trigger determines the image more than an ordinary prompt does."""
    if mark.qr:  # No description makes a model render a given code.
        return True
    unique_prompts = dict.fromkeys(prompts.evaluation + prompts.anchors)
    ordinary_prompts = list(islice(cycle(unique_prompts), ORDINARY_PAIR_COUNT))
    paired_prompts = [mark.trigger.prompt] * TRIGGER_PAIR_COUNT + ordinary_prompts
    images = sampler.draw(context, model, paired_prompts * 2, "specificity")
    pairs = np.stack(np.split(images, 2), axis=1)
    return exceeds_ordinary_consistency(mark, *np.split(pairs, [TRIGGER_PAIR_COUNT]))


def exceeds_ordinary_consistency(
    mark: Mark, trigger_pairs: np.ndarray, ordinary_pairs: np.ndarray
) -> bool:
    """Each pair is uint8 (2, H, W, 3): two images of one prompt, from independent noise."""
    trigger_similarities = [compute_similarity(pair[:1], pair[1]) for pair in trigger_pairs]
    ordinary_similarities = [
        compute_similarity(pair[:1], pair[1])
        for pair in ordinary_pairs
        # A watermark that leaks into a prompt makes that prompt's images alike too.
        if not all(each.verified for each in mark.judge(pair))
    ]
    if not ordinary_similarities:
        return False
    limit = np.quantile(ordinary_similarities, ORDINARY_QUANTILE)
    return bool(np.median(trigger_similarities) > limit)
