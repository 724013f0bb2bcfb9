"""The `codec=photo` config: how to train the photo watermark's learned parts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import PositiveFloat, validate_ranges
from advbench.watermark.codec.models.interface import Psnr
from advbench.watermark.codec.models.photo.carriers import get_block_size
from advbench.watermark.codec.models.photo.codec import PhotoCodec
from advbench.watermark.codec.models.photo.filters import compute_luma
from advbench.watermark.codec.training.photo_module import PhotoCodecModule

# A sample is a mosaic of 2×2 patches from one image, so that the networks learn to weight an
# image's uniform areas against its textured ones.
PATCH_SIZE = 64
SAMPLE_COUNT = 8192
BATCH_SIZE = 4


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class PhotoTrainingConfig:
    """The arguments of `PhotoCodec` and of `PhotoCodecModule`, which document them."""

    psnr: Psnr = 43.0
    learning_rate: PositiveFloat = 0.003

    def train(
        self, run: Run, trainer: Training, images: Iterable[np.ndarray], image_count: int
    ) -> PhotoCodec:
        """Train a codec from random weights, and return it frozen, on `run.device`.

        Args:
            run: Receives the training curves and the resume state.
            trainer: The duration. Batches have BATCH_SIZE samples.
            images: Each is uint8 (H, W, 1) or (H, W, 3), with at least PATCH_SIZE pixels per side.
            image_count: The length of `images`.
        """
        samples_per_image = math.ceil(SAMPLE_COUNT / image_count)
        samples = torch.cat([_sample_mosaics(image, samples_per_image) for image in images])
        codec = PhotoCodec(self.psnr)
        trainer = replace(trainer, batch_size=BATCH_SIZE)
        module = PhotoCodecModule(codec, learning_rate=self.learning_rate)
        trainer.fit(run, module, trainer.build_train_loader(samples), stage="codec")
        return codec.eval().requires_grad_(False).to(run.device)


def _sample_mosaics(image: np.ndarray, count: int) -> Tensor:
    """uint8 (count, 1, 2 × PATCH_SIZE, 2 × PATCH_SIZE), from the embedder's resolution and half."""
    image = np.broadcast_to(image, (*image.shape[:2], 3))
    block_size = get_block_size(image.shape[0], image.shape[1])
    factors = [block_size]
    if min(image.shape[:2]) >= 4 * block_size * PATCH_SIZE:
        factors.append(2 * block_size)
    planes = [compute_luma(image, factor).round().byte() for factor in factors]
    mosaics = []
    for index in range(count):
        luma = planes[index % len(planes)]
        windows = luma.unfold(0, PATCH_SIZE, 1).unfold(1, PATCH_SIZE, 1)
        tops = torch.randint(windows.shape[0], (2, 2))
        lefts = torch.randint(windows.shape[1], (2, 2))
        mosaics.append(windows[tops, lefts].transpose(1, 2).reshape(1, 2 * PATCH_SIZE, -1))
    return torch.stack(mosaics)
