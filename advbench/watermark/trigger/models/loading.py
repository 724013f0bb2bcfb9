"""Load Stable Diffusion from the Hub or a directory. Only configs and tensors are read."""

import logging
from typing import Any

import diffusers
import torch
import transformers
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker

from advbench.errors import check_argument
from advbench.watermark.common.model_loading import resolve_model_source
from advbench.watermark.common.unused_settings import reject_unused
from advbench.watermark.trigger.data.domain import Domain
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

PIPELINE_CLASS_NAMES = ("StableDiffusionPipeline", "StableDiffusionXLPipeline")
# The classes are fixed here, so that a directory cannot name code of its own.
NETWORK_CLASSES: dict[str, Any] = {
    "text_encoder": transformers.CLIPTextModel,
    "text_encoder_2": transformers.CLIPTextModelWithProjection,
    "vae": diffusers.AutoencoderKL,
    "unet": diffusers.UNet2DConditionModel,
    "safety_checker": StableDiffusionSafetyChecker,
    "image_encoder": transformers.CLIPVisionModelWithProjection,
}
PREPROCESSOR_CLASSES: dict[str, Any] = {
    "tokenizer": transformers.CLIPTokenizer,
    "tokenizer_2": transformers.CLIPTokenizer,
    "feature_extractor": transformers.CLIPImageProcessor,
}
PIPELINE_OPTIONS = ("requires_safety_checker", "force_zeros_for_empty_prompt")

for _library in (diffusers, transformers):
    _library.utils.logging.disable_progress_bar()
# The pipelines would log the truncated part of a long prompt each time that it is encoded.
for _class_name in PIPELINE_CLASS_NAMES:
    logging.getLogger(getattr(diffusers, _class_name).__module__).setLevel(logging.ERROR)


def load_pipeline(name: str, *, variant: str | None = None) -> TextToImageModel:
    """Load Stable Diffusion 1, 2 or XL in float32.

    Args:
        name: A Hub name or a diffusers directory.
        variant: Selects weight files, such as "fp16".
    """
    with resolve_model_source(name, "diffusers", "pipeline") as source:
        index = diffusers.DiffusionPipeline.load_config(source)
        class_name = index["_class_name"]
        problem = f"{name} is a {class_name}, not a {' or '.join(PIPELINE_CLASS_NAMES)}"
        check_argument(class_name in PIPELINE_CLASS_NAMES, "name", problem)
        # A component's entry in model_index.json is [library, class name].
        components = {
            key: _load_component(source, key, entry[1], variant)
            for key, entry in index.items()
            if isinstance(entry, list)
        }
        for suffix in ("", "_2"):
            if encoder := components.get(f"text_encoder{suffix}"):
                check_vocabulary(name, components[f"tokenizer{suffix}"], encoder.config)
        options = {key: index[key] for key in PIPELINE_OPTIONS if key in index}
        pipeline = getattr(diffusers, class_name)(**components, **options)
        unet = pipeline.unet.config
        check_argument(
            unet.in_channels == pipeline.vae.config.latent_channels and not unet.time_cond_proj_dim,
            "name",
            f"{name} needs inputs besides a prompt, as inpainting and consistency models do",
        )
        return TextToImageModel(pipeline, name, _select_domain(pipeline))


def load_optional_pipeline(
    *, name: str | None = None, variant: str | None = None
) -> TextToImageModel | None:
    """`load_pipeline`, or None if there is no `name`."""
    if name is None:
        reject_unused("variant", variant, None, "without model.name")
        return None
    return load_pipeline(name, variant=variant)


def load_network(network_class: Any, source: str, **options: Any) -> Any:
    """Load in float32, and reject missing weights, which both libraries would randomize."""
    if issubclass(network_class, transformers.PreTrainedModel):
        # A config could otherwise name an attention kernel to download and run.
        options["attn_implementation"] = "eager"
    # Without `dtype`, transformers rounds the weights to the type that their config names.
    network, loading_info = network_class.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, **options
    )
    missing_count = len(loading_info["missing_keys"])
    problem = f"{source} lacks {missing_count} weights of its {network_class.__name__}"
    check_argument(not missing_count, "name", problem)
    return network


def check_vocabulary(name: str, tokenizer: Any, text_config: Any) -> None:
    """Without its files, a tokenizer loads with two tokens, and encodes all prompts alike."""
    size = text_config.vocab_size
    problem = f"{name} has a tokenizer of {len(tokenizer)} tokens for a text encoder of {size}"
    check_argument(size / 2 < len(tokenizer), "name", f"{problem}; is its vocabulary missing?")


def _load_component(source: str, key: str, class_name: str | None, variant: str | None) -> Any:
    if not class_name:
        return None
    if key in NETWORK_CLASSES:
        return load_network(NETWORK_CLASSES[key], source, subfolder=key, variant=variant)
    if key != "scheduler":
        return PREPROCESSOR_CLASSES[key].from_pretrained(source, subfolder=key)
    karras_names = diffusers.schedulers.KarrasDiffusionSchedulers.__members__.keys()
    supported_names = karras_names - {"EDMEulerScheduler"} | {"DPMSolverSDEScheduler"}
    problem = f"{source} has a {class_name}, which does not use Stable Diffusion's noise schedule"
    check_argument(class_name in supported_names, "name", problem)
    return getattr(diffusers, class_name).from_pretrained(source, subfolder=key)


def _select_domain(pipeline: Any) -> Domain | None:
    """The stored key `advbench_world` names the domain. It survives saving and fine-tuning."""
    if getattr(pipeline.text_encoder.config, "advbench_world", None) != "shapes":
        return None
    from advbench.watermark.trigger.data.synthetic import SHAPES_DOMAIN

    return SHAPES_DOMAIN
