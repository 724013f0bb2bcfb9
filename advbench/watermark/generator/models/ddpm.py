"""Diffusion models with a discrete noise schedule, as in DDPM (Ho, Jain and Abbeel, 2020)."""

from collections.abc import Iterator
from typing import Any, ClassVar

import diffusers
import torch
from torch import Tensor

from advbench.watermark.common.schedulers import build_strided_scheduler, convert_scheduler
from advbench.watermark.generator.models.base import MAX_SIGMA, DiffusionModel


class DdpmModel(DiffusionModel):
    """A U-Net that predicts the noise, the clean image or v. `sigmas` has each timestep's σ."""

    DEFAULT_STEPS: ClassVar = {"dpm": 14, "ddim": 50, "ddpm": 1000}
    sigmas: Tensor

    def __init__(self, unet: Any, scheduler: Any, source: str) -> None:
        super().__init__(unet, scheduler, source)
        alphas_cumprod = scheduler.alphas_cumprod.double().clamp_min(1e-8)
        sigmas = ((1 - alphas_cumprod) / alphas_cumprod).sqrt().float()
        self.register_buffer("sigmas", sigmas, persistent=False)
        self._prediction_type = scheduler.config.get("prediction_type", "epsilon")

    def denoise(self, noisy_images: Tensor, sigma: Tensor, labels: Tensor | None) -> Tensor:
        alpha = (1 + sigma**2).rsqrt()
        output = self.run_unet(alpha * noisy_images, self._find_timestep(sigma), labels)
        if self._prediction_type == "epsilon":
            return noisy_images - sigma * output
        if self._prediction_type == "sample":
            return output
        return alpha * (alpha * noisy_images - sigma * output)

    def snap_sigma(self, sigma: Tensor) -> Tensor:
        return self.sigmas[self._find_timestep(sigma)]

    def sample_training_sigmas(self, count: int) -> Tensor:
        return self.sigmas[torch.randint(len(self.sigmas), (count, 1, 1, 1))]

    def compute_loss_weight(self, sigma: Tensor) -> Tensor:
        return sigma**-2 if self._prediction_type == "epsilon" else sigma**-2 + 1

    def iter_denoising_steps(
        self, rngs: list[torch.Generator], labels: Tensor | None, method: str, steps: int
    ) -> Iterator[Tensor]:
        scheduler = self._build_scheduler(method, steps)
        images = self.sample_initial_noise(rngs)
        for timestep in scheduler.timesteps:
            output = self.run_unet(images, timestep.to(self.device), labels)
            images = scheduler.step(output, timestep, images, generator=rngs).prev_sample
            yield images

    def to_pipeline(self) -> Any:
        if isinstance(self.scheduler, diffusers.DDIMScheduler):
            return diffusers.DDIMPipeline(self.unet, self.scheduler)
        return diffusers.DDPMPipeline(self.unet, self.scheduler)

    def _build_scheduler(self, method: str, steps: int) -> Any:
        if method != "dpm":
            scheduler_class = getattr(diffusers, f"{method.upper()}Scheduler")
            return build_strided_scheduler(scheduler_class, self.scheduler, steps)
        # Quadratic spacing is dense at low noise, where an image gets its detail.
        max_timestep = int((self.sigmas <= MAX_SIGMA).sum()) - 1
        timesteps = (max_timestep * torch.linspace(1, 0, steps + 1)[:-1] ** 2).round().long()
        scheduler = convert_scheduler(diffusers.DPMSolverMultistepScheduler, self.scheduler)
        scheduler.set_timesteps(timesteps=timesteps.unique().flip(0).tolist())
        return scheduler

    def _find_timestep(self, sigma: Tensor) -> Tensor:
        midpoints = (self.sigmas[1:] + self.sigmas[:-1]) / 2
        return torch.bucketize(sigma, midpoints)
