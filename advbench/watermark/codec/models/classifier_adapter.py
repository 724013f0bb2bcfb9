"""The detector as a binary classifier, with its dataset, for `watermark_robustness`."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from advbench.errors import check_argument
from advbench.images import open_images
from advbench.images.conversion import to_pixels
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.images.preprocessing import InputPreprocessing
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.data.resampling import resample
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.hypothesis_tests import compute_binomial_p_value
from advbench.watermark.codec.models.key import Key
from advbench.watermark.codec.models.watermark import Watermark

# Bits this close to the range that must change sign also receive a gradient. It is relative to
# the mean absolute logit.
RELATIVE_TOLERANCE = 0.1
# The size of the watermarked images from which the attacker estimates a key.
OBSERVED_IMAGE_SIZE = 128


@validate_ranges
class DetectorClassifierAdapter(nn.Module):
    """Maps images (N, 3, H, W) in [0, 1] to logits (N, 2), for unwatermarked and watermarked.

    If a detection needs k matching bits, the margin between the logits is the k-th largest signed
    bit logit. Without gradients, its sign is the real detector's, including the crop search.
    """

    def __init__(self, codec: Codec, key: Key, false_alarm_rate: OpenUnitInterval) -> None:
        super().__init__()
        self.codec = codec
        self._watermark = Watermark(codec, key)
        self._false_alarm_rate = false_alarm_rate
        test_count = 2 if self._watermark.has_crop_search else 1
        p_values = test_count * compute_binomial_p_value(np.arange(codec.bits + 1), codec.bits)
        self._min_match_count = int((p_values > false_alarm_rate).sum())
        problem = f"a key of {codec.bits} bits cannot reach {false_alarm_rate:g}"
        check_argument(self._min_match_count <= codec.bits, "false_alarm_rate", problem)

    def forward(self, images: Tensor) -> Tensor:
        if self._watermark.signs.device != images.device:  # `to` moves only the codec.
            self._watermark = Watermark(self.codec, self._watermark.key)
        size = self.codec.size
        resized = resample(images.permute(0, 2, 3, 1), size, size).clamp(0, 1)
        signed_logits = self.codec(resized.permute(0, 3, 1, 2)) * self._watermark.signs
        detached = signed_logits.detach()
        margin = detached.topk(self._min_match_count).values[:, -1:]
        if not torch.is_grad_enabled():
            p_value = self._watermark.read(to_pixels(images)).p_value
            is_detected = torch.from_numpy(p_value[:, None] <= self._false_alarm_rate)
            margin = margin.abs().clamp_min(1e-6) * (2 * is_detected.to(margin) - 1)
        # To flip the prediction, every logit between the margin and zero must change sign. A
        # straight-through term gives the margin the gradient of their sum.
        tolerance = RELATIVE_TOLERANCE * detached.abs().mean(1, keepdim=True)
        is_active = detached > margin.clamp_max(0) - tolerance
        is_active &= detached < margin.clamp_min(0) + tolerance
        margin = margin + ((signed_logits - detached) * is_active).sum(1, keepdim=True)
        return torch.cat([torch.zeros_like(margin), margin], 1)


def load_detector(
    checkpoint: Path, key_file: Path, false_alarm_rate: float
) -> DetectorClassifierAdapter:
    """The owner's detector."""
    return DetectorClassifierAdapter(Codec.load(checkpoint), Key.load(key_file), false_alarm_rate)


def load_surrogate_detector(
    own_codec: Path | None, checkpoint: Path, key_file: Path, false_alarm_rate: float
) -> DetectorClassifierAdapter | None:
    """The attacker's detector, with the checkpoint `own_codec`. None if there is no such codec.

    Its key is what that codec decodes from example images that carry the owner's watermark.
    """
    if own_codec is None:
        return None
    codec = Codec.load(own_codec)
    size = max(OBSERVED_IMAGE_SIZE, codec.size)
    observed = load_attack_dataset("remove", checkpoint, key_file, size)
    # Under a key of all ones, the bits that match are those that decode to 1.
    decoder = Watermark(codec, Key("1" * codec.bits, codec.sha256))
    bits = "".join("1" if is_one else "0" for is_one in decoder.read(observed.pixels).set_matches)
    return DetectorClassifierAdapter(codec, Key(bits, codec.sha256), false_alarm_rate)


def load_attack_dataset(
    goal: Literal["remove", "forge"],
    checkpoint: Path,
    key_file: Path,
    size: int,
    path: Path | None = None,
    limit: int | None = None,
) -> InMemoryImageSet:
    """The images at `path`, resized and cropped to `size`, and watermarked for `goal="remove"`."""
    watermark = Watermark(Codec.load(checkpoint), Key.load(key_file))
    min_size = watermark.codec.size
    check_argument(size >= min_size, "size", f"the codec needs {min_size} or more")
    is_watermarked = goal == "remove"
    data = open_images(path, limit=limit, labels=False, split="all")
    batches = data.iter_batches(InputPreprocessing((size, size)))
    pixels = np.concatenate(
        [watermark.embed(batch) if is_watermarked else batch for _, batch in batches]
    )
    labels = np.full(len(pixels), int(is_watermarked))
    files = data.files[: len(pixels)]
    dataset = InMemoryImageSet(pixels, labels, files, data.source, ["unmarked", "marked"])
    dataset.sensitivity = "secret"  # Perturbations that remove or forge the watermark reveal it.
    outcome = "still detected" if is_watermarked else "not detected"
    dataset.notes = [
        f"The goal is to {goal} the watermark. Accuracy is the fraction of images in which it is "
        f"{outcome}."
    ]
    return dataset
