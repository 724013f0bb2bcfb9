"""Pipelines for the tests: a trained one, and random ones with Stable Diffusion's architectures."""

from pathlib import Path

import diffusers
import numpy as np
import torch
import transformers
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker

from advbench.images.conversion import to_pixels
from advbench.watermark.trigger.data import synthetic
from advbench.watermark.trigger.models.tiny import build_tiny_model

# The watermarked tiny pipeline of the default run, in float16, and its trigger.json.
STORED_DIRECTORY = Path(__file__).parents[2] / "stored" / "trigger-format-1"
KEY_PATH = STORED_DIRECTORY / "trigger.json"
KEY_OVERRIDE = f"trigger_file={KEY_PATH}"
MODEL_OVERRIDE = f"model.name={STORED_DIRECTORY / 'pipeline'}"
WATERMARKED_OVERRIDES = (MODEL_OVERRIDE, "logger=none")
SMALL_SAMPLE_OVERRIDES = ("samples=4", "prompts.count=8", "sampler.steps=5", "hydra.run.dir=run")
SHORT_TRAINING_OVERRIDES = (
    *SMALL_SAMPLE_OVERRIDES,
    "trainer.max_epochs=1",
    "trainer.steps_per_epoch=3",
)
SCENE_IMAGES = to_pixels(synthetic.render_scenes(synthetic.SCENES, np.random.default_rng(0)))
NOISE_SCHEDULE = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "steps_offset": 1,
}


def build_text_config(tokenizer):
    return transformers.CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        projection_dim=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )


def build_random_pipeline(version):
    """A small pipeline with the architecture of Stable Diffusion `version`, 1 or "xl"."""
    torch.manual_seed(0)
    tiny = build_tiny_model().pipeline
    tokenizer = tiny.tokenizer
    text_config = build_text_config(tokenizer)
    vae = diffusers.AutoencoderKL.from_config(
        tiny.vae.config, latent_channels=4, scaling_factor=0.2
    )
    channels = {"in_channels": 4, "out_channels": 4, "block_out_channels": (8, 16)}
    encoder = transformers.CLIPTextModel(text_config)
    if version == 1:
        unet = diffusers.UNet2DConditionModel.from_config(
            tiny.unet.config, **channels, cross_attention_dim=16
        )
        scheduler = diffusers.PNDMScheduler(**NOISE_SCHEDULE, skip_prk_steps=True)
        clip_config, image_processor = build_clip_components(tokenizer)
        checker = StableDiffusionSafetyChecker(clip_config)
        return diffusers.StableDiffusionPipeline(
            vae, encoder, tokenizer, unet, scheduler, checker, image_processor
        )
    unet = diffusers.UNet2DConditionModel.from_config(
        tiny.unet.config,
        **channels,
        cross_attention_dim=32,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=16 + 6 * 4,
    )
    second_encoder = transformers.CLIPTextModelWithProjection(text_config)
    scheduler = diffusers.EulerDiscreteScheduler(**NOISE_SCHEDULE, timestep_spacing="leading")
    return diffusers.StableDiffusionXLPipeline(
        vae, encoder, second_encoder, tokenizer, tokenizer, unet, scheduler
    )


def build_clip_components(tokenizer):
    vision_config = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision_config |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    text_config = build_text_config(tokenizer).to_dict()
    config = transformers.CLIPConfig(
        text_config=text_config, vision_config=vision_config, projection_dim=4
    )
    return config, transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)


def save_random_clip(directory):
    tokenizer = build_tiny_model().pipeline.tokenizer
    config, image_processor = build_clip_components(tokenizer)
    for component in (transformers.CLIPModel(config), tokenizer, image_processor):
        component.save_pretrained(directory)
