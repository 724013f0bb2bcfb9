"""The interface of a pixel-space diffusion model, independent of its parameterization."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from advbench.runs.provenance import hash_weights
from advbench.watermark.common.publishing import save_pipeline

# Above this noise level, an image is pure noise. A cosine schedule continues to σ = 20,000, where
# the smallest error in the predicted noise would dominate the denoised estimate.
MAX_SIGMA = 160.0


class DiffusionModel(nn.Module, ABC):
    """A diffusers `UNet2DModel` with its scheduler.

    Images are (N, 3, H, W) in [−1, 1]. At noise level σ, an image x is x + σn with n ~ N(0, I).
    `sigma` has shape (N, 1, 1, 1). `labels` has shape (N,), or is None for an unconditional model.

    Attributes:
        source: The Hub id or directory that the model came from.
        DEFAULT_STEPS: The step count of each supported sampling method. The first is the default.
    """

    DEFAULT_STEPS: ClassVar[dict[str, int]]

    def __init__(self, unet: Any, scheduler: Any, source: str) -> None:
        super().__init__()
        self.unet = unet
        self.scheduler = scheduler
        self.source = source
        nn.Module.to(unet, memory_format=torch.channels_last)

    @abstractmethod
    def denoise(self, noisy_images: Tensor, sigma: Tensor, labels: Tensor | None) -> Tensor:
        """The estimate of the clean images."""

    def snap_sigma(self, sigma: Tensor) -> Tensor:
        """The nearest noise levels that the model was trained on."""
        return sigma

    @abstractmethod
    def sample_training_sigmas(self, count: int) -> Tensor:
        """Noise levels from the model's training distribution."""

    @abstractmethod
    def compute_loss_weight(self, sigma: Tensor) -> Tensor:
        """The weight of the squared error of `denoise` in the model's training loss."""

    @abstractmethod
    def iter_denoising_steps(
        self, rngs: list[torch.Generator], labels: Tensor | None, method: str, steps: int
    ) -> Iterator[Tensor]:
        """Generate one image per element of `rngs`, and yield the batch after each step."""

    @abstractmethod
    def to_pipeline(self) -> Any:
        """A diffusers pipeline that shares this model's weights."""

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the generated images."""
        size = self.unet.config.sample_size
        return (size, size) if isinstance(size, int) else (size[0], size[1])

    @property
    def class_count(self) -> int | None:
        """None for an unconditional model."""
        return self.unet.config.num_class_embeds

    @property
    def device(self) -> torch.device:
        return self.unet.device

    def run_unet(self, scaled_images: Tensor, timestep: Tensor, labels: Tensor | None) -> Tensor:
        """The U-Net's raw output, as float32 whatever the dtype of its weights."""
        inputs = scaled_images.to(self.unet.dtype, memory_format=torch.channels_last)
        return self.unet(inputs, timestep.flatten(), labels).sample.float()

    def sample_initial_noise(self, rngs: list[torch.Generator]) -> Tensor:
        """One standard normal image from each element of `rngs`."""
        noise = [torch.randn(3, *self.shape, generator=rng) for rng in rngs]
        return torch.stack(noise).to(self.device)

    def save(self, directory: Path | str) -> None:
        """Write a standard diffusers pipeline to `directory`, which must be new or empty."""
        # safetensors stores only contiguous tensors.
        nn.Module.to(self.unet, memory_format=torch.contiguous_format)
        try:
            save_pipeline(self.to_pipeline(), directory)
        finally:
            nn.Module.to(self.unet, memory_format=torch.channels_last)

    def describe(self) -> dict[str, Any]:
        """The model's entry in the provenance."""
        return {
            "source": self.source,
            "parameters": sum(parameter.numel() for parameter in self.parameters()),
            "sha256": hash_weights(self.unet),
            "diffusers": version("diffusers"),
        }
