"""Regeneration: encoding and decoding an image with a diffusion model's VAE."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from advbench.errors import ConfigError, check_argument
from advbench.images.conversion import to_images, to_pixels
from advbench.runs.provenance import hash_weights
from advbench.runtime.devices import use_exact_float32
from advbench.validation import PositiveInt, validate_ranges
from advbench.watermark.common.model_loading import resolve_model_source

# In pixels. A larger image is processed in overlapping tiles, which bounds the activations.
TILE_SIZE = 512


@validate_ranges
@dataclass(frozen=True)
class RegenerationConfig:
    """The settings of the attack `regeneration`.

    Attributes:
        name: A Hub id or a directory of a diffusers `AutoencoderKL`, with safetensors weights.
        limit: The maximum number of images that are regenerated. None means all.
    """

    name: str = "stabilityai/sd-vae-ft-mse"
    limit: PositiveInt | None = 8


class Regenerator:
    """Loads the VAE of `config` onto `device`, in float32.

    Attributes:
        sha256: The hash of its weights.
    """

    def __init__(self, config: RegenerationConfig, device: torch.device) -> None:
        check_argument(
            all(map(find_spec, ("accelerate", "diffusers"))),
            "attacks",
            'regeneration needs the extra `diffusion`: pip install ".[diffusion]", or set '
            "attacks=[averaging,copying]",
        )
        try:
            vae = _load_vae(config.name)
        except ConfigError as error:
            raise ConfigError(f"regeneration.{error.key}", error.problem) from error
        self.config = config
        self.sha256 = hash_weights(vae)
        self._device = device
        self._stride = 2 ** (len(vae.config.block_out_channels) - 1)
        # By default, tiles have the VAE's training size, which would split a 512-pixel image.
        vae.enable_tiling()
        vae.tile_sample_min_size = TILE_SIZE
        vae.tile_latent_min_size = TILE_SIZE // self._stride
        self._vae = vae.to(device)

    @torch.inference_mode()
    def regenerate_image(self, image: np.ndarray) -> np.ndarray:
        """Decode the mean of the latent distribution of uint8 `image` (H, W, 3)."""
        height, width = image.shape[:2]
        padding = ((0, -height % self._stride), (0, -width % self._stride), (0, 0))
        inputs = 2 * to_images(np.pad(image, padding, "edge")[None]).to(self._device) - 1
        with use_exact_float32(self._device):
            latents = self._vae.encode(inputs).latent_dist.mode()
            outputs = self._vae.decode(latents).sample
        problem = f"{self.config.name} gives NaN or infinite pixels"
        check_argument(outputs.isfinite().all(), "regeneration.name", problem)
        return to_pixels((outputs[:, :, :height, :width] + 1) / 2)[0]


def _load_vae(name: str) -> Any:
    from diffusers import AutoencoderKL

    with resolve_model_source(name, "AutoencoderKL (safetensors)") as source:
        vae, loading_info = AutoencoderKL.from_pretrained(
            source, use_safetensors=True, output_loading_info=True
        )
    # diffusers only warns of weights that the file lacks.
    missing_keys = sorted(loading_info["missing_keys"])
    check_argument(not missing_keys, "name", f"{name} lacks weights such as {missing_keys[:1]}")
    return vae.float().eval()
