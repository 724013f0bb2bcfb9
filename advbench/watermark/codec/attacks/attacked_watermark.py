"""The watermark under attack. Nothing that it embeds is stored."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from advbench.errors import check_argument
from advbench.runtime.context import RuntimeContext
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.hypothesis_tests import compute_binomial_p_value
from advbench.watermark.codec.models.interface import Detection, ImageWatermark
from advbench.watermark.codec.models.key import Key
from advbench.watermark.codec.models.kinds import select_kind
from advbench.watermark.codec.models.photo.codec import PhotoCodec
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.registry import Registry
from advbench.watermark.codec.models.photo.watermark import PhotoWatermark
from advbench.watermark.codec.models.watermark import Watermark


@dataclass(frozen=True)
class AttackedWatermark:
    """An `ImageWatermark`, with what a result states about it.

    Attributes:
        provenance: JSON values that identify it.
        sha256: The hash of its codec. None for a user's class.
        has_payload: False if it is known to ignore the payload.
    """

    watermark: ImageWatermark
    provenance: dict[str, Any]
    sha256: str | None = None
    has_payload: bool = True


class TiledWatermarkAdapter(ImageWatermark):
    """A tiled or article codec with its key. It ignores the payload, and detects none."""

    def __init__(self, watermark: Watermark, false_alarm_rate: float) -> None:
        bits = watermark.codec.bits
        test_count = 2 if watermark.has_crop_search else 1
        min_p_value = test_count * compute_binomial_p_value(np.array(bits), bits)
        problem = f"a key of {bits} bits cannot reach {false_alarm_rate:g}"
        check_argument(min_p_value <= false_alarm_rate, "false_alarm_rate", problem)
        self._watermark = watermark
        self._false_alarm_rate = false_alarm_rate

    def embed(self, image: np.ndarray, payload: int) -> np.ndarray:
        return self._watermark.embed(image[None])[0]

    def detect(self, image: np.ndarray) -> Detection:
        p_value = float(self._watermark.read(image[None]).p_value[0])
        is_detected = p_value <= self._false_alarm_rate
        return Detection("detected" if is_detected else "not detected", p_value=p_value)


def load_attacked_watermark(
    context: RuntimeContext,
    key_file: Path | None,
    checkpoint: Path | None,
    psnr: float | None,
    false_alarm_rate: float,
) -> AttackedWatermark:
    """A built-in watermark. Without `key_file`, its key follows from the seed, and is no secret."""
    key_rng = Random(context.seed)
    if select_kind(key_file, checkpoint) == "photo":
        photo_key = PhotoKey.load(key_file) if key_file else PhotoKey.random(key_rng)
        photo_codec = PhotoCodec.load(checkpoint).to(context.device)
        registry = Registry.in_memory(photo_key)
        watermark = PhotoWatermark(
            photo_key, registry, photo_codec, psnr=psnr, false_alarm_rate=false_alarm_rate
        )
        return AttackedWatermark(watermark, {"codec": photo_codec.describe()}, photo_codec.sha256)
    assert checkpoint is not None
    codec = Codec.load(checkpoint).to(context.device)
    key = Key.load(key_file) if key_file else Key.random(codec, key_rng)
    adapter = TiledWatermarkAdapter(Watermark(codec, key, psnr=psnr), false_alarm_rate)
    return AttackedWatermark(adapter, {"codec": codec.describe()}, codec.sha256, has_payload=False)
