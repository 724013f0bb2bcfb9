"""Watermarks in the weights of a pixel-space diffusion model (the generator)."""

from importlib.util import find_spec

if not all(map(find_spec, ("accelerate", "diffusers", "torch_fidelity"))):
    raise ModuleNotFoundError('it needs the extra `diffusion`: pip install ".[diffusion]"')

from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.edm import EdmConfig
from advbench.watermark.generator.models.loading import load_generator
from advbench.watermark.generator.models.sampling import Sampler

__all__ = ["DiffusionModel", "EdmConfig", "Sampler", "load_generator"]
