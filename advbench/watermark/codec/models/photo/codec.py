"""The weights of the photo watermark, and their checkpoint format."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from advbench.io.checkpoints import load_module, save_checkpoint
from advbench.runs.provenance import hash_weights
from advbench.validation import validate_ranges
from advbench.watermark.codec.models.interface import Psnr
from advbench.watermark.codec.models.kinds import PHOTO_CHECKPOINT_KIND
from advbench.watermark.codec.models.photo.networks import HostSuppressor, PerceptualMask

FORMAT = {"kind": PHOTO_CHECKPOINT_KIND, "format_version": 1}
# Written by `watermark_train`; docs/photo-watermark.md has the command and the data's credit.
DEFAULT_CHECKPOINT = Path(__file__).with_name("default.ckpt")


@validate_ranges
class PhotoCodec(nn.Module):
    """The perceptual mask and the host suppressor. They hold no secret, and work with any key.

    Args:
        psnr: The default for the minimum PSNR of watermarked images, in dB.
    """

    def __init__(self, psnr: Psnr = 43.0) -> None:
        super().__init__()
        self.psnr = psnr
        self.mask = PerceptualMask()
        self.suppressor = HostSuppressor()

    @classmethod
    def load(cls, path: Path | str | None = None) -> Self:
        """Load a checkpoint onto the CPU. None loads the one that comes with the package."""
        path = Path(path or DEFAULT_CHECKPOINT).expanduser()
        return load_module(cls, path, FORMAT, "watermark_train codec=photo").requires_grad_(False)

    def save(self, path: Path | str) -> None:
        """Write a checkpoint that `load` reads."""
        save_checkpoint(self, path, FORMAT, {"psnr": self.psnr})

    def describe(self) -> dict[str, Any]:
        """The hyperparameters and the hash, for a result's provenance."""
        return {"architecture": "photo", "psnr": self.psnr, "sha256": self.sha256}

    @property
    def sha256(self) -> str:
        """The hash of the parameters."""
        return hash_weights(self)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
