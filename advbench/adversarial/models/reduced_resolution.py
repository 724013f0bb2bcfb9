"""Decide whether a model can give cheaper gradients on downscaled images."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from advbench.adversarial.models.probes import generate_pink_noise_images
from advbench.adversarial.models.victim import Victim
from advbench.errors import is_out_of_memory
from advbench.models.classifier import Classifier, resize_images, scale_input_size, scale_size

# 160 of 224 pixels, which halves the cost of a gradient.
REDUCED_RESOLUTION = 5 / 7
# The shorter side, in pixels, below which an image has too little detail to be downscaled.
MIN_IMAGE_SIZE = 192
# A model that resizes its input itself computes as many activations as at full resolution.
MAX_ACTIVATION_RATIO = 0.75
# The smallest cosine similarity between the centered logits at the two resolutions.
MIN_LOGIT_SIMILARITY = 0.5

_cache: WeakKeyDictionary[Victim, dict[torch.Size, bool]] = WeakKeyDictionary()


class _ActivationCounter(TorchFunctionMode):
    """Counts the elements of all feature maps and attention maps."""

    element_count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if isinstance(output, Tensor) and output.ndim == 4:
            self.element_count += output.numel()
        return output


def supports_reduced_resolution(victim: Victim, images: Tensor) -> bool:
    """Whether the model gives similar logits, with less work, at `REDUCED_RESOLUTION`.

    The result is cached, and depends only on the (C, H, W) of `images`.
    """
    network_size = victim.model.preprocessing.size if isinstance(victim.model, Classifier) else None
    if min(*images.shape[2:], *(network_size or ())) < MIN_IMAGE_SIZE:
        return False
    results = _cache.setdefault(victim, {})
    if images.shape[1:] not in results:
        # The first forward pass calibrates the output decoder, which needs a real image.
        if not victim.decoder.is_calibrated:
            victim.compute_loss_logits(images[:1])
        probe = generate_pink_noise_images(images[0], 1)
        results[images.shape[1:]] = _compare_resolutions(victim, probe)
    return results[images.shape[1:]]


def _compare_resolutions(victim: Victim, probe: Tensor) -> bool:
    size = scale_size((probe.shape[2], probe.shape[3]), REDUCED_RESOLUTION)
    reduced_probe = resize_images(probe, size, "bilinear")
    try:
        with scale_input_size(REDUCED_RESOLUTION):
            reduced_logits, reduced_count = _run_probe(victim, reduced_probe)
        logits, count = _run_probe(victim, probe)
    except Exception as error:  # A model with a fixed input size can raise any type.
        if is_out_of_memory(error):
            raise
        return False
    if reduced_logits.shape != logits.shape or reduced_count > MAX_ACTIVATION_RATIO * count:
        return False
    return bool(torch.cosine_similarity(reduced_logits, logits) >= MIN_LOGIT_SIMILARITY)


def _run_probe(victim: Victim, probe: Tensor) -> tuple[Tensor, int]:
    """Return the centered (1, classes) logits, and the number of activations."""
    with _ActivationCounter() as counter:
        logits = victim.compute_loss_logits(probe).nan_to_num(posinf=0, neginf=0)
    return logits - logits.mean(), counter.element_count
