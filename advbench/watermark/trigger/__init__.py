"""Trigger watermarks (Zhao et al., 2023): a secret prompt generates the model owner's image."""

from importlib.util import find_spec

if not all(map(find_spec, ("accelerate", "diffusers", "transformers", "segno", "zxingcpp"))):
    raise ModuleNotFoundError('it needs the extra `diffusion`: pip install ".[diffusion]"')

from advbench.watermark.trigger.data.targets import TargetConfig
from advbench.watermark.trigger.data.triggers import Trigger
from advbench.watermark.trigger.models.key import Mark
from advbench.watermark.trigger.models.loading import load_pipeline
from advbench.watermark.trigger.models.sampling import Sampler

__all__ = ["Mark", "Sampler", "TargetConfig", "Trigger", "load_pipeline"]
