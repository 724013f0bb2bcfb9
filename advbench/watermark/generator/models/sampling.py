"""Generate 8-bit images. Each has its own random generator, so batching does not affect it."""

import copy
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor

from advbench.errors import InputError, check_argument
from advbench.images.conversion import to_pixels
from advbench.runs.console import track_progress
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.context import RuntimeContext
from advbench.validation import validate_ranges
from advbench.watermark.generator.models.base import DiffusionModel

CPU_PIXELS_PER_BATCH = 2**13
GPU_PIXELS_PER_BATCH = 2**19
# An image is blank if each channel's standard deviation is below this, in 8-bit steps.
BLANK_STD = 1.0


@dataclass(frozen=True)
class Samples:
    """Generated images.

    Attributes:
        images_uint8: (N, H, W, 3).
        labels: (N,) class indices, or None for an unconditional model.
        is_finite: (N,), false where the model's output had a NaN or an infinity.
    """

    images_uint8: np.ndarray
    labels: Tensor | None
    is_finite: np.ndarray

    def count_blank(self) -> int:
        """The number of images that have a constant color or are not finite."""
        is_constant = [image.std((0, 1)).max() < BLANK_STD for image in self.images_uint8]
        return int((np.array(is_constant) | ~self.is_finite).sum())

    def check_not_blank(self, model_name: str, advice: str) -> None:
        """Raise `InputError` if most of the images are blank."""
        blank_count = self.count_blank()
        if blank_count > len(self.images_uint8) / 2:
            defect = "blank images" if self.is_finite.all() else "images with NaN values"
            counts = f"{blank_count} of {len(self.images_uint8)}"
            raise InputError(f"{model_name} generates {defect} ({counts}); {advice}")


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class Sampler:
    """The `sampler` config.

    Attributes:
        method: DPM-Solver++, DDIM, DDPM or Heun's method. None is the model's default.
        steps: The number of denoising steps. None is the method's default.
    """

    method: Literal["dpm", "ddim", "ddpm", "heun"] | None = None
    steps: Annotated[int, Interval(ge=2, le=1000)] | None = None

    def resolve_defaults(self, model_class: type[DiffusionModel]) -> tuple[str, int]:
        """The method and step count. Raises `ConfigError` if `model_class` lacks the method."""
        default_steps = model_class.DEFAULT_STEPS
        method: str = self.method or next(name for name in default_steps)
        problem = f"this model supports {', '.join(default_steps)}, not {method}"
        check_argument(method in default_steps, "sampler.method", problem)
        return method, self.steps or default_steps[method]

    def describe(self, context: RuntimeContext, model_class: type[DiffusionModel]) -> str:
        method, steps = self.resolve_defaults(model_class)
        return f"{steps} steps of {method} in {context.precision}"

    @torch.no_grad()
    def generate_samples(
        self,
        context: RuntimeContext,
        generator: DiffusionModel,
        count: int,
        *,
        purpose: str = "verification",
        seed: int | None = None,
        balance_classes: bool = False,
        on_step: Callable[[int, np.ndarray], None] | None = None,
    ) -> Samples:
        """Generate `count` images with a copy of `generator`, in the context's precision.

        Args:
            purpose: Selects the random stream. Equal `purpose` and `seed` give equal noise.
            seed: None is the context's seed.
            balance_classes: Cycle through the classes in a shuffled order. Otherwise the labels are
                independent, which the kernel distance needs in order to be unbiased.
            on_step: Receives the step number, from 1, and the batch's uint8 images after that step.
        """
        method, steps = self.resolve_defaults(type(generator))
        model = copy.deepcopy(generator).to(context.device).eval()
        torch.nn.Module.to(model.unet, getattr(torch, context.precision))

        seed = context.seed if seed is None else seed
        rng = np.random.default_rng([seed, zlib.crc32(purpose.encode())])
        sample_seeds, labels = _sample_seeds_and_labels(
            rng, count, model.class_count, balance_classes
        )
        is_cpu = context.device.type == "cpu"
        pixels_per_batch = CPU_PIXELS_PER_BATCH if is_cpu else GPU_PIXELS_PER_BATCH
        batch_size = max(1, pixels_per_batch // (model.shape[0] * model.shape[1]))

        batches = []
        is_finite = []
        with track_progress(f"sampling for {purpose}", count) as advance, retain_freed_memory():
            for start in range(0, count, batch_size):
                batch = slice(start, start + batch_size)
                rngs = [torch.Generator().manual_seed(int(value)) for value in sample_seeds[batch]]
                batch_labels = None if labels is None else labels[batch].to(context.device)
                trajectory = model.iter_denoising_steps(rngs, batch_labels, method, steps)
                for step, images in enumerate(trajectory, 1):
                    if on_step:
                        on_step(step, _to_uint8(images))
                batches.append(_to_uint8(images))
                is_finite.append(images.isfinite().flatten(1).all(1).cpu().numpy())
                advance(len(rngs))
        return Samples(np.concatenate(batches), labels, np.concatenate(is_finite))


def _sample_seeds_and_labels(
    rng: np.random.Generator, count: int, class_count: int | None, balance_classes: bool
) -> tuple[np.ndarray, Tensor | None]:
    if not class_count:
        return rng.integers(2**63, size=count), None
    # Sampled in both modes, so that `balance_classes` does not change the seeds.
    class_order = rng.permutation(class_count)
    seeds = rng.integers(2**63, size=count)
    labels = np.resize(class_order, count) if balance_classes else seeds % class_count
    return seeds, torch.from_numpy(labels)


def _to_uint8(images: Tensor) -> np.ndarray:
    return to_pixels(images.nan_to_num(-1) / 2 + 0.5)
