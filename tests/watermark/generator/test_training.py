"""The moving average of the weights, the low-rank initialization, and the presets."""

import copy

import diffusers
import numpy as np
import pytest
import torch
import yaml

from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.watermark.generator.training.low_rank_initialization import apply_low_rank_updates
from advbench.watermark.generator.training.module import DenoisingModule
from advbench.watermark.generator.training.recipes import DEFAULT_OWN_SAMPLES, FromScratchRecipe
from advbench.watermark.generator.training.unused_settings import (
    CODEC_PRESETS,
    CODEC_TRAINER_PRESETS,
)
from tests import helpers
from tests.watermark.generator.helpers import EMBED_EXPERIMENT, TINY_EDM


def compose_config(advbench, *overrides):
    _, output, _ = advbench(*overrides, "--cfg", "job")
    return yaml.safe_load(output)


def test_ema_half_life_matches_karras_et_al():
    generator = TINY_EDM.build_model()
    expected = generator.unet.conv_out.bias.detach().clone()
    biases = []

    def record_bias(_ema, _images_seen):
        biases.append(generator.unet.conv_out.bias.detach().clone())
        return {}

    module = DenoisingModule(
        generator, "test", record_bias, learning_rate=0.01, images_per_step=2, ema_images=2
    )
    trainer = Training(max_epochs=30, steps_per_epoch=1, batch_size=2)
    images_uint8 = torch.from_numpy(helpers.make_random_images(4, 32)).permute(0, 3, 1, 2)
    with Run("run", precision="float32", device="cpu") as run:
        trainer.fit(run, module, trainer.build_train_loader(images_uint8))
    for step, bias in enumerate(biases, 1):
        expected = bias.lerp(expected, 0.5 ** (2 / min(2, 0.05 * 2 * step)))
    assert len(biases) == 30
    assert torch.allclose(module.trained_generator.unet.conv_out.bias, expected, atol=1e-6)
    assert not torch.allclose(expected, biases[-1], atol=1e-5)


@pytest.mark.slow
def test_low_rank_updates_make_pattern_linearly_decodable(watermark):
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        32,
        block_out_channels=(32, 64, 64, 64),
        down_block_types=("DownBlock2D",) * 4,
        up_block_types=("UpBlock2D",) * 4,
        layers_per_block=1,
        norm_num_groups=8,
    )
    pattern = watermark.compute_residual(torch.full((1, 3, 32, 32), 0.5))[0]

    @torch.no_grad()
    def compute_explained_variance(model):
        outputs = []
        upsampler = model.up_blocks[-2].upsamplers[0]
        with upsampler.register_forward_hook(lambda _m, _x, output: outputs.append(output)):
            model(0.03 * torch.randn(8, 3, 32, 32), 10)
        features = outputs[0].flatten(2).mT.flatten(0, 1)
        target = pattern.flatten(1).T.repeat(8, 1)
        prediction = features @ torch.linalg.lstsq(features, target).solution
        return float(prediction.var() / target.var())

    updated = copy.deepcopy(unet)
    apply_low_rank_updates(updated, pattern, lambda: updated(0.03 * torch.randn(16, 3, 32, 32), 10))
    assert compute_explained_variance(updated) > 0.2
    assert compute_explained_variance(unet) < 0.02


@pytest.mark.parametrize(
    ("preset", "parameter_count", "image_count"),
    [
        ("cifar10", 56e6, 200e6),
        ("ffhq", 62e6, 200e6),
        ("afhqv2", 62e6, 200e6),
        ("imagenet64", 296e6, 2500e6),
    ],
)
def test_edm_presets_match_published_sizes(advbench, preset, parameter_count, image_count):
    config = compose_config(advbench, EMBED_EXPERIMENT, f"model=edm_{preset}")
    del config["model"]["_target_"]
    recipe = FromScratchRecipe(**config["model"])
    with torch.device("meta"):
        unet = recipe.build_unet(1000 if recipe.conditional else None)
    assert unet.num_parameters() == pytest.approx(parameter_count, rel=0.15)
    factors = [config["trainer"][key] for key in ("max_epochs", "steps_per_epoch", "batch_size")]
    assert np.prod(factors) == pytest.approx(image_count, rel=0.01)


def test_unused_setting_defaults_match_configs(advbench):
    default = compose_config(advbench, EMBED_EXPERIMENT, "--resolve")
    paper = compose_config(
        advbench, "experiment=paper/diffusion_watermark", "data.path=x", "--resolve"
    )
    assert default["own_samples"] == DEFAULT_OWN_SAMPLES
    for name, presets in CODEC_PRESETS.items():
        assert default["codec"][name] == presets[0]
        # The paper's architecture is accepted only with a checkpoint that has it.
        assert paper["codec"][name] == presets[-1] or name == "architecture"
    for config, expected in zip((default, paper), CODEC_TRAINER_PRESETS, strict=True):
        del config["codec_trainer"]["_target_"]
        assert Training(**config["codec_trainer"]) == expected
