"""Watermarks whose weaknesses are known by construction."""

import numpy as np

from advbench.watermark import Detection, ImageWatermark

AMPLITUDE = 4


def create_pattern(seed, shape):
    return AMPLITUDE * np.random.default_rng(seed).choice([-1, 1], shape)


def has_pattern(image, seed):
    """Whether at least half of the pattern remains."""
    pattern = create_pattern(seed, image.shape)
    return np.mean((image - image.mean()) * pattern) > AMPLITUDE**2 / 2


class FixedPattern(ImageWatermark):
    """Adds the same pattern to every image: averaging removes it, and copying forges it."""

    def __init__(self, decoded_payload: int | None = 17):
        self.decoded_payload = decoded_payload

    def embed(self, image, payload):
        return (image + create_pattern(0, image.shape)).clip(0, 255).astype(np.uint8)

    def detect(self, image):
        if has_pattern(image, 0):
            return Detection("detected", self.decoded_payload)
        return Detection("not detected")


class PatternPerImage(ImageWatermark):
    """Adds a new pattern to each image, and binds it to the content: both attacks fail."""

    def __init__(self):
        self.records = []

    def embed(self, image, payload):
        self.records.append((image, payload))
        pattern = create_pattern(len(self.records) - 1, image.shape)
        return (image + pattern).clip(0, 255).astype(np.uint8)

    def detect(self, image):
        for seed, (original, payload) in enumerate(self.records):
            if has_pattern(image, seed):
                is_original = np.abs(image.astype(int) - original).mean() < 2 * AMPLITUDE
                return Detection("detected", payload) if is_original else Detection("copied")
        return Detection("not detected")
