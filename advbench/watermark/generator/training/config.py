"""The `marking` config: the strength of the watermark, and the generator's optimization."""

from dataclasses import dataclass

from advbench.validation import PositiveFloat, PositiveInt, validate_ranges
from advbench.watermark.codec.models.codec import Psnr


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class GeneratorTrainingConfig:
    """Hyperparameters that the watermarked generator and its control have in common.

    Attributes:
        psnr: The strength of the watermark in the training targets, in dB. None is the codec's.
        learning_rate: Adam's peak learning rate.
        blocks: The number of final up blocks of the U-Net that fine-tuning updates.
        plant: Whether fine-tuning starts with `apply_low_rank_updates`.
    """

    psnr: Psnr | None = 45.0
    learning_rate: PositiveFloat = 3e-4
    blocks: PositiveInt = 4
    plant: bool = True
