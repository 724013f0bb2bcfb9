"""The operations on a Stable Diffusion pipeline that sampling and fine-tuning need."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from diffusers.models.attention_processor import AttnProcessor
from torch import Tensor, nn

from advbench.errors import check_argument
from advbench.images.conversion import to_images, to_pixels
from advbench.runs.provenance import hash_weights
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.devices import move_to_device
from advbench.watermark.common.publishing import save_pipeline
from advbench.watermark.common.schedulers import convert_scheduler
from advbench.watermark.trigger.data.domain import Domain
from advbench.watermark.trigger.data.triggers import Trigger

# The U-Net's conditioning on N prompts: the token embeddings (N, tokens, width), and for SDXL also
# the pooled embeddings (N, width) and the size conditioning (N, 6).
Conditioning = tuple[Tensor, ...]
# Up to this latent area, unfused attention is faster on a CPU, especially in the backward pass.
MAX_UNFUSED_ATTENTION_AREA = 32 * 32
# The latent area of one 512-pixel image, which is also the total for a micro-batch on a CPU.
REFERENCE_LATENT_AREA = 64 * 64
LARGE_GPU_BYTES = 44 * 2**30
TEXT_BATCH_SIZE = 64


class TextToImageModel(nn.Module):
    """A `StableDiffusionPipeline` or `StableDiffusionXLPipeline`, with frozen float32 weights.

    Args:
        pipeline: The diffusers pipeline, whose networks this module shares.
        source: Identifies the model in errors and in the provenance.
        domain: None for a model of natural images.
    """

    def __init__(self, pipeline: Any, source: str, domain: Domain | None = None) -> None:
        super().__init__()
        self.pipeline = pipeline
        self.source = source
        self.domain = domain
        self._is_xl = isinstance(pipeline, diffusers.StableDiffusionXLPipeline)
        # The registration order of these three determines the hash of the weights.
        self.unet = pipeline.unet
        self.vae = pipeline.vae
        encoders = pipeline.text_encoder, getattr(pipeline, "text_encoder_2", None)
        self.text_encoders = nn.ModuleList(filter(None, encoders))
        self.scheduler = convert_scheduler(
            diffusers.DDIMScheduler, pipeline.scheduler, clip_sample=False
        )
        # ᾱ: the fraction of a noisy latent's variance that is signal, for each timestep.
        self.alphas_cumprod = nn.Buffer(self.scheduler.alphas_cumprod, persistent=False)
        self.eval().requires_grad_(False)
        self._set_memory_format(torch.channels_last)

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        """(channels, height, width)."""
        size = self.unet.config.sample_size
        height, width = (size, size) if isinstance(size, int) else size
        return self.unet.config.in_channels, height, width

    @property
    def image_shape(self) -> tuple[int, int]:
        """(height, width) in pixels."""
        _, height, width = self.latent_shape
        return height * self.pipeline.vae_scale_factor, width * self.pipeline.vae_scale_factor

    @property
    def device(self) -> torch.device:
        return self.alphas_cumprod.device

    def get_micro_batch_size(self, reference_size: int) -> int:
        """The samples per forward pass, if `reference_size` 512-pixel samples fit a 24 GB GPU."""
        total_area = REFERENCE_LATENT_AREA
        if self.device.type == "cuda":
            is_large = torch.cuda.get_device_properties(self.device).total_memory > LARGE_GPU_BYTES
            total_area *= reference_size * (4 if is_large else 1)
        _, height, width = self.latent_shape
        return max(1, total_area // (height * width))

    def check_trigger(self, trigger: Trigger) -> None:
        """Reject a trigger that is too long: diffusers would truncate it, and log the excess."""
        tokenizer = self.pipeline.tokenizer
        token_count = len(tokenizer(trigger.prompt, verbose=False).input_ids)
        problem = f"the trigger is longer than the model's {tokenizer.model_max_length} tokens"
        check_argument(token_count <= tokenizer.model_max_length, "trigger_file", problem)

    def encode_prompts(self, prompts: list[str]) -> Conditioning:
        """The empty prompt gives the unconditional input of classifier-free guidance."""
        embeddings = self.pipeline.encode_prompt(
            prompts, device=self.device, num_images_per_prompt=1, do_classifier_free_guidance=False
        )
        if not self._is_xl:
            return (embeddings[0],)
        tokens, _, pooled, _ = embeddings
        if self.pipeline.config.force_zeros_for_empty_prompt:
            mask = tokens.new_tensor([bool(prompt) for prompt in prompts])
            tokens = tokens * mask[:, None, None]
            pooled = pooled * mask[:, None]
        # The original size, the crop's top left corner, and the target size.
        size = tokens.new_tensor([*self.image_shape, 0, 0, *self.image_shape])
        return tokens, pooled, size.expand(len(prompts), -1)

    @torch.no_grad()
    def precompute_conditioning(self, prompts: list[str]) -> Conditioning:
        """`encode_prompts` for any number of prompts, without gradients."""
        batches = batched(prompts, TEXT_BATCH_SIZE, strict=False)
        outputs = (self.encode_prompts([*batch]) for batch in batches)
        return tuple(map(torch.cat, zip(*outputs, strict=True)))

    def predict(self, noisy_latents: Tensor, timesteps: Tensor, *conditioning: Tensor) -> Tensor:
        """The U-Net's float32 output, with the shape of `noisy_latents`."""
        return _call_unet(self.unet, noisy_latents, timesteps, *conditioning)

    def build_frozen_predictor(self, precision: str) -> Callable[..., Tensor]:
        """A faster `predict` for inference, on a copy of the current weights in `precision`."""
        unet = nn.Module.to(copy.deepcopy(self.unet), getattr(torch, precision))
        return partial(_call_unet, unet)

    def add_noise(self, latents: Tensor, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """The forward diffusion: the noisy latents, and the U-Net's regression target for them."""
        alpha = self.alphas_cumprod[timesteps].view(-1, 1, 1, 1)
        signal_scale = alpha.sqrt()
        noise_scale = (1 - alpha).sqrt()
        noise = torch.randn_like(latents)
        targets = {
            "epsilon": noise,
            "sample": latents,
            "v_prediction": signal_scale * noise - noise_scale * latents,
        }
        noisy_latents = signal_scale * latents + noise_scale * noise
        return noisy_latents, targets[self.scheduler.config.prediction_type]

    @torch.no_grad()
    def encode_images(self, images: np.ndarray) -> Tensor:
        """The scaled posterior means of the VAE for uint8 (N, H, W, 3) `images`."""
        batches = (2 * to_images(images) - 1).split(self.get_micro_batch_size(1))
        means = [self.vae.encode(batch.to(self.device)).latent_dist.mean for batch in batches]
        return torch.cat(means) * self.vae.config.scaling_factor

    @torch.no_grad()
    def decode_latents(self, latents: Tensor) -> np.ndarray:
        """uint8 (N, H, W, 3) images."""
        batches = (latents / self.vae.config.scaling_factor).split(self.get_micro_batch_size(1))
        outputs = (self.vae.decode(batch).sample for batch in batches)
        return np.concatenate([to_pixels(output / 2 + 0.5) for output in outputs])

    @contextmanager
    def use_device(self, device: torch.device) -> Iterator[None]:
        """Keep the model on `device` inside the block, and free that memory afterwards."""
        _, height, width = self.latent_shape
        processors = self.unet.attn_processors
        if device.type == "cpu" and height * width <= MAX_UNFUSED_ATTENTION_AREA:
            self.unet.set_attn_processor(AttnProcessor())
        try:
            with move_to_device(device, self), retain_freed_memory():
                yield
        finally:
            self.unet.set_attn_processor(processors)

    def copy(self) -> TextToImageModel:
        """A deep copy, except for the components that fine-tuning never changes."""
        shared = (self.vae, self.pipeline.tokenizer, getattr(self.pipeline, "safety_checker", None))
        return copy.deepcopy(self, {id(each): each for each in shared if each is not None})

    def save(self, directory: Path | str) -> None:
        """Write a standard diffusers pipeline to `directory`, which must be new or empty."""
        self._set_memory_format(torch.contiguous_format)  # safetensors stores no other format.
        try:
            save_pipeline(self.pipeline, directory)
        finally:
            self._set_memory_format(torch.channels_last)

    def describe(self) -> dict[str, Any]:
        """The model's entry in the provenance."""
        return {
            "source": self.source,
            "parameters": sum(parameter.numel() for parameter in self.parameters()),
            "sha256": hash_weights(self),
            **{package: version(package) for package in ("diffusers", "transformers")},
        }

    def _set_memory_format(self, memory_format: torch.memory_format) -> None:
        for network in (self.unet, self.vae):
            nn.Module.to(network, memory_format=memory_format)


def _call_unet(
    unet: Any, latents: Tensor, timesteps: Tensor, tokens: Tensor, *xl_inputs: Tensor
) -> Tensor:
    dtype = unet.conv_in.weight.dtype
    latents = latents.to(dtype, memory_format=torch.channels_last)
    added = {"text_embeds": xl_inputs[0].to(dtype), "time_ids": xl_inputs[1]} if xl_inputs else None
    return unet(latents, timesteps, tokens.to(dtype), added_cond_kwargs=added).sample.float()
