"""Load a generator from the Hugging Face Hub or a directory. Only configs and tensors are read."""

from typing import Any

import diffusers

from advbench.errors import check_argument
from advbench.watermark.common.model_loading import resolve_model_source
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.ddpm import DdpmModel
from advbench.watermark.generator.models.edm import EdmModel

# By the name of the pipeline's scheduler class.
MODEL_CLASSES: dict[str, type[DiffusionModel]] = {
    "DDPMScheduler": DdpmModel,
    "DDIMScheduler": DdpmModel,
    "EDMEulerScheduler": EdmModel,
}


def load_generator(name: str) -> DiffusionModel:
    """Load the diffusers pipeline `name`: a `UNet2DModel` for RGB images, and its scheduler."""
    with resolve_model_source(name, "diffusers", "generator") as source:
        scheduler_name = _read_scheduler_name(name, source)
        scheduler_class = getattr(diffusers, scheduler_name)
        try:
            scheduler = scheduler_class.from_pretrained(source, subfolder="scheduler")
            unet_subdirectory = "unet"
        except OSError:  # Early pipelines have all their files in one directory.
            scheduler = scheduler_class.from_pretrained(source)
            unet_subdirectory = None
        unet = _load_unet(name, source, unet_subdirectory)
        return MODEL_CLASSES[scheduler_name](unet, scheduler, name).eval()


def _read_scheduler_name(name: str, source: str) -> str:
    """Raises `ConfigError` unless the pipeline's components are supported."""
    index = diffusers.DiffusionPipeline.load_config(source)
    components = {key: value[1] for key, value in index.items() if isinstance(value, list)}
    check_argument(
        components.keys() == {"unet", "scheduler"} and components["unet"] == "UNet2DModel",
        "name",
        f"{name} has {', '.join(components)}; only a pixel-space UNet2DModel is supported",
    )
    check_argument(
        components["scheduler"] in MODEL_CLASSES,
        "name",
        f"{name} has a {components['scheduler']}, and not one of {', '.join(MODEL_CLASSES)}",
    )
    return components["scheduler"]


def _load_unet(name: str, source: str, subdirectory: str | None) -> Any:
    unet, loading_info = diffusers.UNet2DModel.from_pretrained(
        source, subfolder=subdirectory, output_loading_info=True
    )
    missing_keys = loading_info["missing_keys"]
    check_argument(not missing_keys, "name", f"{name} lacks {len(missing_keys)} of its weights")
    config = unet.config
    check_argument(
        config.in_channels == config.out_channels == 3,
        "name",
        f"{name} maps {config.in_channels} channels to {config.out_channels}, not RGB to RGB",
    )
    check_argument(config.sample_size, "name", f"{name} has no sample_size in its config")
    problem = f"{name} is conditioned on something other than class labels"
    check_argument(not config.class_embed_type, "name", problem)
    return unet.float()
