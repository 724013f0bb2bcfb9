"""The watermark encoder and decoder, and their checkpoint format."""

import copy
from pathlib import Path
from random import Random, SystemRandom
from typing import Annotated, Any, Literal, Self

import torch
from annotated_types import Interval
from torch import Tensor, nn

from advbench.errors import check_argument
from advbench.io.checkpoints import load_module, save_checkpoint
from advbench.io.secrecy import write_secret_file
from advbench.runs.provenance import hash_weights
from advbench.validation import validate_ranges
from advbench.watermark.codec.models.interface import Psnr
from advbench.watermark.codec.models.kinds import read_checkpoint_kind
from advbench.watermark.codec.models.tiled import TiledEncoderDecoder
from advbench.watermark.codec.models.unet import UNetEncoderDecoder

FORMAT = {"kind": "watermark codec", "format_version": 1}
SIZES = (32, 64, 128, 256)
# The mean squared error of rounding [0, 1] images to 8 bits.
QUANTIZATION_POWER = 1 / (12 * 255**2)

Architecture = Literal["tiled", "article"]
KeyLength = Annotated[int, Interval(ge=4, le=128)]


@validate_ranges
class Codec(nn.Module):
    """An encoder and a decoder for images of shape (N, 3, size, size), in [0, 1].

    Args:
        bits: The key length.
        size: The height and width at which images are encoded and decoded.
        psnr: The PSNR of watermarked images in dB. None leaves the encoder's output unscaled.
        architecture: "tiled", or "article" for the U-Net of Zhao et al. (2023).
    """

    def __init__(
        self,
        bits: KeyLength = 64,
        size: int = 32,
        psnr: Psnr | None = 38.0,
        architecture: Architecture = "tiled",
    ) -> None:
        super().__init__()
        check_argument(size in SIZES, "size", f"{size} is not one of {', '.join(map(str, SIZES))}")
        is_tiled = architecture == "tiled"
        check_argument(psnr or not is_tiled, "psnr", "the tiled codec needs a value from 20 to 50")
        self.bits = bits
        self.size = size
        self.psnr = psnr
        self.architecture = architecture
        networks_class = TiledEncoderDecoder if is_tiled else UNetEncoderDecoder
        self.networks = networks_class(bits, size)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Load a checkpoint that `watermark_train` or `save` wrote, onto the CPU."""
        check_argument(
            read_checkpoint_kind(path) == "tiled",
            "checkpoint",
            f"{path} is a photo codec, but this needs one from watermark_train codec=tiled",
        )
        return load_module(cls, Path(path).expanduser(), FORMAT, "watermark_train")

    def save(self, path: Path | str) -> None:
        """Write a checkpoint with mode 0600. Never overwrites one, since keys are bound to it."""
        with write_secret_file(path, overwrite=False) as temporary_path:
            save_checkpoint(self, temporary_path, FORMAT, self._hyperparameters, secret=True)

    def copy_with_random_signs(self, rng: Random | None = None, *, reset: bool = False) -> Self:
        """An equally accurate copy that training with the same seed does not reproduce.

        Args:
            rng: Draws the signs of a tiled codec's carriers. None uses the system's entropy.
            reset: Whether the signs depend on `rng` alone, and not on the current ones.
        """
        codec = copy.deepcopy(self)
        if networks := codec.tiled_networks:
            networks.lattice.randomize_signs(rng or SystemRandom(), reset=reset)
        return codec

    def describe(self) -> dict[str, Any]:
        """The hyperparameters and the hash, for a result's provenance."""
        return self._hyperparameters | {"sha256": self.sha256}

    @property
    def _hyperparameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("bits", "size", "psnr", "architecture")}

    @property
    def tiled_networks(self) -> TiledEncoderDecoder | None:
        """`networks` if the architecture is tiled, else None."""
        return self.networks if isinstance(self.networks, TiledEncoderDecoder) else None

    @property
    def sha256(self) -> str:
        """The hash of the parameters and buffers in registration order. Keys are bound to it."""
        return hash_weights(self)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def compute_residual(self, images: Tensor, signs: Tensor, psnr: float | None = None) -> Tensor:
        """What to add to `images` to embed `signs`, (N, bits) of ±1. `psnr` overrides its own."""
        residual = self.networks.compute_residual(images, signs).float()
        psnr = psnr or self.psnr
        if psnr is None:
            return residual
        # The margin of 2% covers the variation of the quantization error around its mean.
        power = 0.98 * 10 ** (-psnr / 10) - QUANTIZATION_POWER
        return residual * (power / residual.square().mean((1, 2, 3), keepdim=True)).sqrt()

    def forward(self, images: Tensor) -> Tensor:
        """The decoder's logits (N, bits), which are positive for a 1."""
        return self.networks(images).float()
