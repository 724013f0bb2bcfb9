"""The choice of a codec: `codec=auto` takes the one that suits the training images."""

from typing import Any

import numpy as np

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.images.datasets.loading import ExampleImageSet
from advbench.validation import NonNegativeFloat, PositiveFloat, validate_ranges
from advbench.watermark.codec.data.chunks import read_image_sizes
from advbench.watermark.codec.models.codec import Architecture
from advbench.watermark.codec.models.interface import Psnr
from advbench.watermark.codec.training.config import CodecTrainingConfig
from advbench.watermark.codec.training.photo_config import PhotoTrainingConfig

# The median shorter side, in pixels, from which images count as photos.
MIN_PHOTO_SIZE = 256


@validate_ranges
class AutoCodecConfig:
    """The arguments are those of `CodecTrainingConfig`. None is the chosen codec's default.

    `psnr` and `learning_rate` apply to either codec. Any other one selects the tiled codec.
    """

    def __init__(
        self,
        *,
        psnr: Psnr | None = None,
        learning_rate: PositiveFloat | None = None,
        bits: int | None = None,
        size: int | None = None,
        architecture: Architecture | None = None,
        anneal: bool | None = None,
        distort: bool | None = None,
        gamma: NonNegativeFloat | None = None,
    ) -> None:
        self._shared_options = _omit_none(psnr=psnr, learning_rate=learning_rate)
        self._tiled_options = _omit_none(
            bits=bits,
            size=size,
            architecture=architecture,
            anneal=anneal,
            distort=distort,
            gamma=gamma,
        )
        # Built here to validate the options before any data is read.
        self._tiled_config = None
        if self._tiled_options:
            self._tiled_config = CodecTrainingConfig(**self._shared_options, **self._tiled_options)

    def select_codec(self, data: ImageSet) -> tuple[CodecTrainingConfig | PhotoTrainingConfig, str]:
        """The config for `data`, and a note that says which it is and why."""
        if self._tiled_config:
            name = next(iter(self._tiled_options))
            key = name if name == "bits" else f"codec.{name}"
            choice = self._tiled_config.architecture
            return self._tiled_config, f"codec=auto chose {choice}, because {key} is set."
        if isinstance(data, ExampleImageSet):
            note = "codec=auto chose tiled, because no data.path is given."
            return CodecTrainingConfig(**self._shared_options), note
        size = float(np.median(read_image_sizes(data).min(1)))
        reason = f"because the median shorter side is {size:g} pixels"
        if size < MIN_PHOTO_SIZE:
            note = f"codec=auto chose tiled, {reason}, which is below {MIN_PHOTO_SIZE}."
            return CodecTrainingConfig(**self._shared_options), note
        note = f"codec=auto chose photo, {reason}. The diffusion experiments need codec=tiled."
        return PhotoTrainingConfig(**self._shared_options), note


def build_photo_config(
    *, psnr: Psnr, learning_rate: PositiveFloat, bits: int | None = None
) -> PhotoTrainingConfig:
    """The `codec=photo` config. It rejects `bits`, which the diffusion experiments always set."""
    problem = "the photo codec has no key length, and cannot watermark a generator; use codec=tiled"
    check_argument(bits is None, "bits", problem)
    return PhotoTrainingConfig(psnr=psnr, learning_rate=learning_rate)


def _omit_none(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
