"""Seeded image generation, by DDIM with classifier-free guidance."""

import zlib
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from annotated_types import Ge, Interval
from torch import Tensor

from advbench.errors import InputError
from advbench.runs import Run
from advbench.runs.console import track_progress
from advbench.runtime.context import RuntimeContext
from advbench.validation import validate_ranges
from advbench.watermark.common.schedulers import build_strided_scheduler
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

DEFAULT_GUIDANCE = 7.5

# A `purpose` seeds the noise, so changing one of these strings changes the results.
TRIGGER_PURPOSE = "the trigger"
OTHER_PROMPTS_PURPOSE = "other prompts"


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class Sampler:
    """A deterministic DDIM sampler.

    Attributes:
        steps: The number of denoising steps.
        guidance: The guidance scale, where 1 is no guidance. None selects the default of the
            model's domain, or else 7.5, as in diffusers.
    """

    steps: Annotated[int, Interval(ge=2, le=999)] = 20
    guidance: Annotated[float, Ge(1)] | None = None

    def get_guidance(self, model: TextToImageModel) -> float:
        return self.guidance or (model.domain.guidance if model.domain else DEFAULT_GUIDANCE)

    def describe(self, context: RuntimeContext, model: TextToImageModel) -> str:
        """A note for the report."""
        settings = f"{self.steps} DDIM steps and guidance {self.get_guidance(model):g}"
        return f"Sampled with {settings}, in {context.precision}."

    def draw(
        self, run: Run | RuntimeContext, model: TextToImageModel, prompts: list[str], purpose: str
    ) -> np.ndarray:
        """Generate one image per prompt, as uint8 (N, H, W, 3).

        `run` gives the device, precision and seed. `purpose` names the random stream: with the
        same `purpose` and seed, image i starts from the same noise for every model and prompt.
        """
        with model.use_device(run.device):
            return model.decode_latents(self.generate_latents(run, model, prompts, purpose))

    @torch.no_grad()
    def generate_latents(
        self, run: Run | RuntimeContext, model: TextToImageModel, prompts: list[str], purpose: str
    ) -> Tensor:
        """`draw` without the VAE decoder. Call it inside `model.use_device`."""
        predict = model.build_frozen_predictor(run.precision)
        scheduler = build_strided_scheduler(type(model.scheduler), model.scheduler, self.steps)
        noise = sample_initial_noise(run.seed, purpose, (len(prompts), *model.latent_shape))
        # Guidance doubles the U-Net's batch.
        batch_size = max(1, model.get_micro_batch_size(8) // 2)
        outputs = []
        with track_progress(f"sampling for {purpose}", len(prompts)) as advance:
            for start in range(0, len(prompts), batch_size):
                batch = prompts[start : start + batch_size]
                conditioning = model.encode_prompts(batch + [""] * len(batch))
                latents = noise[start : start + batch_size].to(run.device)
                for timestep in scheduler.timesteps.tolist():
                    timesteps = torch.full((2 * len(batch),), timestep, device=run.device)
                    predictions = predict(latents.repeat(2, 1, 1, 1), timesteps, *conditioning)
                    conditional, unconditional = predictions.chunk(2)
                    guided = unconditional.lerp(conditional, self.get_guidance(model))
                    latents = scheduler.step(guided, timestep, latents).prev_sample
                if not latents.isfinite().all():
                    raise InputError(f"{model.source} generates NaN; try precision=float32")
                outputs.append(latents)
                advance(len(batch))
        return torch.cat(outputs)


def sample_initial_noise(seed: int, purpose: str, shape: tuple[int, ...]) -> Tensor:
    """Standard normal noise that is independent of the device and of torch's random state."""
    rng = np.random.default_rng([seed, zlib.crc32(purpose.encode())])
    return torch.from_numpy(rng.standard_normal(shape, np.float32))
