"""EDM (Karras, Aittala, Aila and Laine, 2022), in the paper's symbols."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import diffusers
import torch
from annotated_types import Ge, Interval
from torch import Tensor

from advbench.errors import check_argument
from advbench.validation import PositiveInt, validate_ranges
from advbench.watermark.generator.models.base import DiffusionModel

# In training, ln σ ~ N(P_MEAN, P_STD²).
P_MEAN = -1.2
P_STD = 1.2


class EdmModel(DiffusionModel):
    """σ_data, σ_min, σ_max and ρ are those of its `EDMEulerScheduler`."""

    DEFAULT_STEPS: ClassVar = {"heun": 18}

    def denoise(self, noisy_images: Tensor, sigma: Tensor, labels: Tensor | None) -> Tensor:
        scaled_images = self.scheduler.precondition_inputs(noisy_images, sigma)
        output = self.run_unet(scaled_images, self.scheduler.precondition_noise(sigma), labels)
        return self.scheduler.precondition_outputs(noisy_images, output, sigma)

    def sample_training_sigmas(self, count: int) -> Tensor:
        return (P_MEAN + P_STD * torch.randn(count, 1, 1, 1, device=self.device)).exp()

    def compute_loss_weight(self, sigma: Tensor) -> Tensor:
        return sigma**-2 + self.scheduler.config.sigma_data**-2

    def iter_denoising_steps(
        self, rngs: list[torch.Generator], labels: Tensor | None, method: str, steps: int
    ) -> Iterator[Tensor]:
        """Heun's method on dx/dσ = (x − D(x; σ)) / σ."""
        scheduler = type(self.scheduler).from_config(self.scheduler.config)
        scheduler.set_timesteps(steps)
        sigmas = scheduler.sigmas.to(self.device).view(-1, 1, 1, 1, 1)
        x = sigmas[0] * self.sample_initial_noise(rngs)
        for step, (sigma, next_sigma) in enumerate(pairwise(sigmas), 1):
            slope = (x - self.denoise(x, sigma, labels)) / sigma
            # The second-order correction averages the slopes at both ends of an Euler step.
            if step < steps:  # The last step ends at σ = 0.
                x_euler = x + (next_sigma - sigma) * slope
                next_slope = (x_euler - self.denoise(x_euler, next_sigma, labels)) / next_sigma
                slope = (slope + next_slope) / 2
            x = x + (next_sigma - sigma) * slope
            yield x

    def to_pipeline(self) -> Any:
        # No other pixel-space pipeline of diffusers scales the input and passes class labels.
        return diffusers.ConsistencyModelPipeline(self.unet, self.scheduler)


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class EdmConfig:
    """The architecture of an EDM's U-Net.

    Attributes:
        size: The height and width of the images, in pixels.
        channels: The channel count at each resolution, from the highest to the lowest.
        blocks: Residual blocks per resolution.
        attention: The resolutions, in pixels, that have self-attention.
        head_channels: Channels per attention head. None is a single head.
        dropout: The dropout probability.
    """

    size: Annotated[int, Ge(32)]
    channels: list[int]
    blocks: PositiveInt
    attention: list[int]
    head_channels: int | None = None
    dropout: Annotated[float, Interval(ge=0, lt=1)] = 0.0

    def __post_init__(self) -> None:
        check_argument(
            self.channels and all(count > 0 and count % 8 == 0 for count in self.channels),
            "channels",
            "give a multiple of 8 for each resolution, as in [32,64,64]",
        )
        stride = 2 ** (len(self.channels) - 1)
        problem = f"{self.size} is not a multiple of {stride}, the U-Net's total stride"
        check_argument(self.size % stride == 0, "size", problem)

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    def build_model(self, class_count: int | None = None) -> EdmModel:
        """An untrained model, which is class-conditional if there is a `class_count`."""
        unet = self.build_unet(class_count)
        return EdmModel(unet, diffusers.EDMEulerScheduler(), "EDM, trained from scratch")

    def build_unet(self, class_count: int | None = None) -> Any:
        resolutions = [self.size >> index for index in range(len(self.channels))]
        prefixes = ["Attn" if resolution in self.attention else "" for resolution in resolutions]
        is_wide = all(count % 32 == 0 and count >= 128 for count in self.channels)
        unet: Any = diffusers.UNet2DModel(
            sample_size=self.size,
            block_out_channels=tuple(self.channels),
            down_block_types=tuple(f"{prefix}DownBlock2D" for prefix in prefixes),
            up_block_types=tuple(f"{prefix}UpBlock2D" for prefix in reversed(prefixes)),
            layers_per_block=self.blocks,
            attention_head_dim=self.head_channels,
            norm_num_groups=32 if is_wide else 8,
            dropout=self.dropout,
            num_class_embeds=class_count,
        )
        # Zero-initialize the output layer of each residual branch and of the network.
        for name, parameter in unet.named_parameters():
            if ".conv2." in name or ".to_out." in name or name.startswith("conv_out."):
                torch.nn.init.zeros_(parameter)
        return unet
