"""Small generators, and the overrides that make the generator experiments fast."""

from advbench.watermark.common.removal import add_weight_noise
from advbench.watermark.generator import EdmConfig

TINY_EDM = EdmConfig(size=32, channels=[8, 16], blocks=1, attention=[])

EMBED_EXPERIMENT = "experiment=diffusion_watermark"
SAMPLING_OVERRIDES = ("samples=4", "sampler.steps=3", "logger=none")
EVALUATION_OVERRIDES = (*SAMPLING_OVERRIDES, "quality.name=resnet18.a1_in1k")
TRAINER_OVERRIDES = ("trainer.max_epochs=1", "trainer.steps_per_epoch=2", "trainer.batch_size=4")
CODEC_TRAINER_OVERRIDES = ("codec_trainer.max_epochs=1", "codec_trainer.steps_per_epoch=2")


def build_random_edm(class_count=None, weight_std=0.05):
    """The noise replaces the zero initialization, so that the U-Net's output is not zero."""
    return add_weight_noise(TINY_EDM.build_model(class_count), weight_std)
