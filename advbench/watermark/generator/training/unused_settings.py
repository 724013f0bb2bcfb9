"""Reject codec settings that have no effect because `checkpoint` gives a trained codec."""

from dataclasses import asdict
from typing import Any

from advbench.errors import check_argument
from advbench.training.trainer import Training
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.training.config import CodecTrainingConfig
from advbench.watermark.common.unused_settings import reject_unused

# A task receives values, not overrides, so it needs the presets to tell what the user changed.
# These are the values of diffusion_watermark, then of paper/diffusion_watermark.
CODEC_PRESETS: dict[str, tuple[Any, ...]] = {
    "bits": (64,),
    "size": (32,),
    "psnr": (38, None),
    "architecture": ("tiled",),
    "learning_rate": (0.005, 0.0001),
    "gamma": (0, 10),
}
CODEC_TRAINER_PRESETS = (
    Training(max_epochs=25, steps_per_epoch=100),
    Training(max_epochs=100, batch_size=64),
)


def check_codec_kind(config: object) -> None:
    """Reject `codec=photo` and `codec=auto`, since a generator cannot learn the photo watermark."""
    problem = "a generator's watermark needs codec=tiled or codec=article"
    check_argument(isinstance(config, CodecTrainingConfig), "codec", problem)


def reject_codec_setting(config: CodecTrainingConfig, name: str, reason: str) -> None:
    """Raise `ConfigError` unless the field `name` of `config` has a preset value."""
    value = getattr(config, name)
    if value not in CODEC_PRESETS[name]:
        key = name if name == "bits" else f"codec.{name}"
        reject_unused(key, value, CODEC_PRESETS[name][0], reason)


def reject_codec_training(config: CodecTrainingConfig, trainer: Training, codec: Codec) -> None:
    """Reject each setting that is neither a preset nor a property of the loaded `codec`."""
    reason = "with checkpoint, which gives a trained codec"
    for name, presets in CODEC_PRESETS.items():
        if getattr(config, name) != getattr(codec, name, presets[0]):
            reject_codec_setting(config, name, reason)
    if trainer not in CODEC_TRAINER_PRESETS:
        reject_unused("codec_trainer", asdict(trainer), asdict(CODEC_TRAINER_PRESETS[0]), reason)
