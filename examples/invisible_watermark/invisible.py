"""The library invisible-watermark as an `ImageWatermark`. See docs/watermark-bench.md."""

import hashlib
import math
from typing import Literal

import numpy as np
from imwatermark import WatermarkDecoder, WatermarkEncoder
from PIL import Image
from scipy import stats

from advbench.errors import InputError
from advbench.validation import OpenUnitInterval, PositiveFloat
from advbench.watermark import Detection, ImageWatermark

# The library's default quantization step, in the U channel.
DEFAULT_SCALE = 36
# The library rejects smaller images.
MIN_PIXELS = 256 * 256


class InvisibleWatermark(ImageWatermark):
    """Embeds a keyed hash of the payload, since the library decodes bits and decides nothing.

    `detect` selects the known payload whose hash matches the most bits. In an image that is
    independent of the key, each count is binomial, whatever the decoder's bias. The p-value has a
    Bonferroni correction for the number of known payloads.

    Args:
        method: rivaGan has 32 bits, and the others 64.
        strength: A multiple of the library's quantization step, or of rivaGan's residual.
        payloads: Those that earlier runs embedded. `embed` adds its own.
        false_alarm_rate: The largest p-value that counts as a detection.
        key: Determines the hashes. This one is public, as it serves only for measurements.
    """

    def __init__(
        self,
        method: Literal["dwtDct", "dwtDctSvd", "rivaGan"] = "dwtDct",
        strength: PositiveFloat = 1.0,
        payloads: list[int] | None = None,
        false_alarm_rate: OpenUnitInterval = 1e-6,
        key: int = 0,
    ) -> None:
        self.method = method
        self.strength = strength
        self.false_alarm_rate = false_alarm_rate
        self.key = key
        self.bit_count = 32 if method == "rivaGan" else 64
        self.codewords = {payload: self.compute_codeword(payload) for payload in payloads or []}
        self.options = {"scales": [0, DEFAULT_SCALE * strength, 0]}
        if method == "rivaGan":
            self.options = {}
            WatermarkEncoder.loadModel()

    def compute_codeword(self, payload: int) -> np.ndarray:
        digest = hashlib.sha256(f"{self.key} {payload}".encode()).digest()
        return np.unpackbits(np.frombuffer(digest, np.uint8))[: self.bit_count]

    def embed(self, image: np.ndarray, payload: int) -> np.ndarray:
        if image.shape[0] * image.shape[1] < MIN_PIXELS:
            raise InputError(f"invisible-watermark needs 256×256 pixels, got {image.shape[:2]}")
        self.codewords[payload] = self.compute_codeword(payload)
        encoder = WatermarkEncoder()
        encoder.set_watermark("bits", self.codewords[payload])
        watermarked = swap_channels(
            encoder.encode(swap_channels(image), self.method, **self.options)
        )
        if self.method != "rivaGan":
            return watermarked
        scaled = image + self.strength * (watermarked.astype(np.float32) - image)
        return scaled.round().clip(0, 255).astype(np.uint8)

    def detect(self, image: np.ndarray) -> Detection:
        if not self.codewords:
            raise InputError("no payload is known; add watermark.payloads=[...]")
        height, width = image.shape[:2]
        if (factor := math.sqrt(MIN_PIXELS / (height * width))) > 1:
            size = (math.ceil(factor * width), math.ceil(factor * height))
            image = np.asarray(Image.fromarray(image).resize(size))
        decoder = WatermarkDecoder("bits", self.bit_count)
        bits = decoder.decode(swap_channels(image), self.method, **self.options)
        match_counts = {payload: (bits == word).sum() for payload, word in self.codewords.items()}
        payload, match_count = max(match_counts.items(), key=lambda item: item[1])
        tail = stats.binom.sf(match_count - 1, self.bit_count, 0.5)
        p_value = min(1.0, len(self.codewords) * float(tail))
        if p_value > self.false_alarm_rate:
            return Detection("not detected", p_value=p_value)
        return Detection("detected", payload, p_value)


def swap_channels(image: np.ndarray) -> np.ndarray:
    """RGB to the library's BGR, or back."""
    return np.ascontiguousarray(image[..., ::-1])
