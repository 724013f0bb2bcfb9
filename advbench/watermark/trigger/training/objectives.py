"""Training objectives for a U-Net. Each samples batches of noisy latents with their targets."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from advbench.runtime.context import RuntimeContext
from advbench.watermark.trigger.data.triggers import sample_random_triggers
from advbench.watermark.trigger.models.sampling import Sampler
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

# Above this ᾱ, the image is recognizable from the noisy latent without the prompt.
GUIDANCE_ALPHA_THRESHOLD = 0.15
# About ᾱ at Stable Diffusion's last timestep.
MIN_ALPHA_CUMPROD = 0.005
# Loss weights, relative to the denoising error on the target.
ANCHOR_WEIGHT = 2.0
ANCHOR_GUIDANCE_WEIGHT = 3.0
TARGET_GUIDANCE_WEIGHT = 1.5
ANCHOR_SAMPLER = Sampler(steps=10, guidance=3)
DECOY_PROBABILITY = 0.35
MAX_DECOY_COUNT = 512


class DenoisingBatch(NamedTuple):
    """N training samples.

    Attributes:
        prompt_indices: (N,), into the objective's `prompts`.
        noisy_latents: (N, C, H, W).
        timesteps: (N,).
        targets: (N, C, H, W), the U-Net's regression targets.
        weights: (N,), of each sample's squared error.
        guidance_weights: (N,), of the squared difference between a sample's error and the next
            one's. It is nonzero where the next is the same sample with the empty prompt, so that
            the difference is the error in the guidance direction.
    """

    prompt_indices: Tensor
    noisy_latents: Tensor
    timesteps: Tensor
    targets: Tensor
    weights: Tensor
    guidance_weights: Tensor

    def compute_loss(self, predictions: Tensor) -> Tensor:
        errors = predictions - self.targets
        guidance_errors = errors - errors.roll(-1, 0)
        losses = errors.square().mean((1, 2, 3))
        guidance_losses = guidance_errors.square().mean((1, 2, 3))
        return (self.weights * losses + self.guidance_weights * guidance_losses).sum()


class Objective(Protocol):
    """A source of batches. `prompts[0]` is the empty prompt."""

    prompts: list[str]

    def sample_batch(self, size: int) -> DenoisingBatch:
        """A batch whose weights make its loss a mean over the samples."""


class DenoisingObjective:
    """The denoising loss on `latents`, each with its prompt. Build it inside `model.use_device`.

    With `uniform`, it is the model's standard loss. Otherwise it favors high noise levels, where
    the prompt determines the image, and it is the loss on the velocity.
    """

    def __init__(
        self, model: TextToImageModel, latents: Tensor, prompts: list[str], *, uniform: bool
    ) -> None:
        self.prompts = [*dict.fromkeys(["", *prompts])]
        self._prompt_indices = torch.tensor([*map(self.prompts.index, prompts)]).to(model.device)
        self._model = model
        self._latents = latents
        self._uniform = uniform

    def sample_batch(self, size: int) -> DenoisingBatch:
        return self._build_batch(_sample_timesteps(self._model, size, uniform=self._uniform))

    def _build_batch(self, timesteps: Tensor) -> DenoisingBatch:
        indices = torch.randint(len(self._latents), timesteps.shape, device=timesteps.device)
        noisy_latents, targets = self._model.add_noise(self._latents[indices], timesteps)
        if self._uniform:
            weights = torch.ones_like(timesteps) / len(timesteps)
        else:
            weights = _compute_velocity_weights(self._model, timesteps) / len(timesteps)
        return DenoisingBatch(
            self._prompt_indices[indices], noisy_latents, timesteps, targets, weights, 0 * weights
        )


class GuidedDenoisingObjective(DenoisingObjective):
    """Also trains the unconditional prediction on the same target, at timesteps with ᾱ > 0.15.

    Classifier-free guidance amplifies the difference between the two predictions, which would blur
    an image that only the conditional one has learned.
    """

    def sample_batch(self, size: int) -> DenoisingBatch:
        timesteps = _sample_timesteps(self._model, (size + 1) // 2, uniform=self._uniform)
        batch = self._build_batch(timesteps.repeat_interleave(2)[:size])
        # At low noise, each odd sample becomes a copy of its predecessor, with the empty prompt.
        indices = torch.arange(size, device=timesteps.device)
        is_low_noise = self._model.alphas_cumprod[batch.timesteps] > GUIDANCE_ALPHA_THRESHOLD
        is_unconditional = (indices % 2 == 1) & is_low_noise
        batch = DenoisingBatch(*(column[indices - is_unconditional.long()] for column in batch))
        return batch._replace(
            prompt_indices=batch.prompt_indices.masked_fill(is_unconditional, 0),
            guidance_weights=2 * TARGET_GUIDANCE_WEIGHT * batch.weights * is_unconditional.roll(-1),
        )


class AnchorDistillationObjective:
    """Keeps the model's current predictions for `prompts`, decoy triggers and the empty prompt.

    The predictions are computed once, on `pair_count` noisy latents of the model's own images: a
    conditional and an unconditional one for each. The timesteps must have the distribution of the
    target's, or the model could separate the two objectives by timestep instead of by prompt.
    """

    @torch.no_grad()
    def __init__(
        self, context: RuntimeContext, model: TextToImageModel, prompts: list[str], pair_count: int
    ) -> None:
        rng = np.random.default_rng(context.seed)
        decoys = sample_random_triggers(min(pair_count, MAX_DECOY_COUNT), rng)
        self.prompts = ["", *prompts, *decoys]
        latents = ANCHOR_SAMPLER.generate_latents(context, model, prompts, "anchors")
        latent_indices = rng.integers(len(prompts), size=pair_count)
        decoy_indices = rng.integers(1 + len(prompts), len(self.prompts), size=pair_count)
        is_decoy = rng.random(pair_count) < DECOY_PROBABILITY
        prompt_indices = np.where(is_decoy, decoy_indices, 1 + latent_indices)
        self._prompt_indices = torch.from_numpy(prompt_indices).to(model.device)
        self._timesteps = _sample_timesteps(model, pair_count, uniform=False)
        self._noisy_latents, _ = model.add_noise(latents[latent_indices], self._timesteps)
        self._weights = _compute_velocity_weights(model, self._timesteps)

        predict = model.build_frozen_predictor(context.precision)
        pairs_per_batch = max(1, model.get_micro_batch_size(8) // 2)
        predictions = []
        for pair_indices in torch.arange(pair_count, device=model.device).split(pairs_per_batch):
            indices, noisy_latents, timesteps = self._get_inputs(pair_indices)
            conditioning = model.encode_prompts([self.prompts[index] for index in indices.tolist()])
            predictions.append(predict(noisy_latents, timesteps, *conditioning))
        self._targets = torch.cat(predictions).unflatten(0, (-1, 2))

    def sample_batch(self, size: int) -> DenoisingBatch:
        """`size` must be even: each conditional sample is followed by its unconditional one."""
        pair_indices = torch.randint(len(self._targets), (size // 2,), device=self._targets.device)
        weights = self._weights[pair_indices] / size
        return DenoisingBatch(
            *self._get_inputs(pair_indices),
            self._targets[pair_indices].flatten(0, 1),
            ANCHOR_WEIGHT * weights.repeat_interleave(2),
            _interleave_zeros(2 * ANCHOR_GUIDANCE_WEIGHT * weights),
        )

    def _get_inputs(self, pair_indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The prompt indices, noisy latents and timesteps of both samples of each pair."""
        indices = pair_indices.repeat_interleave(2)
        prompt_indices = _interleave_zeros(self._prompt_indices[pair_indices])
        return prompt_indices, self._noisy_latents[indices], self._timesteps[indices]


def _interleave_zeros(values: Tensor) -> Tensor:
    return torch.stack([values, torch.zeros_like(values)], 1).flatten()


def _sample_timesteps(model: TextToImageModel, count: int, *, uniform: bool) -> Tensor:
    """A stratified sample. Unless `uniform`, the density is proportional to the timestep."""
    offsets = torch.rand(count, device=model.device)
    quantiles = (torch.arange(count, device=model.device) + offsets) / count
    fractions = quantiles if uniform else quantiles.sqrt()
    timestep_count = len(model.alphas_cumprod)
    return (fractions * timestep_count).long().clamp_max(timestep_count - 1)


def _compute_velocity_weights(model: TextToImageModel, timesteps: Tensor) -> Tensor:
    """The weights that convert the squared error of any prediction type to that of the velocity.

    At high noise levels, the error in the predicted noise is almost independent of the image.
    """
    alpha = model.alphas_cumprod[timesteps]
    scales = {"epsilon": alpha, "sample": 1 - alpha, "v_prediction": torch.ones_like(alpha)}
    return 1 / scales[model.scheduler.config.prediction_type].clamp_min(MIN_ALPHA_CUMPROD)
