import diffusers
import pytest
import torch

from tests.watermark.generator.helpers import build_random_edm


@pytest.fixture
def pipeline():
    """The override for an untrained DDPM that diffusers saved in the directory `pretrained`."""
    unet = build_random_edm().unet
    unet.to(memory_format=torch.contiguous_format)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained("pretrained")
    return "model.name=pretrained"
