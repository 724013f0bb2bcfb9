"""`watermark_train` chooses the codec that suits the images."""

from pathlib import Path

import pytest
from hydra.utils import instantiate
from PIL import Image

from advbench.images import open_images
from advbench.watermark import PhotoCodec
from advbench.watermark.codec.training.config import CodecTrainingConfig
from advbench.watermark.codec.training.photo_config import PhotoTrainingConfig
from tests.helpers import read_metrics, read_table
from tests.launch.test_config_targets import compose_config

TRAIN = "experiment=watermark_train"


def build_config(*overrides):
    return instantiate(compose_config([TRAIN, *overrides])["codec"])


@pytest.mark.parametrize(
    ("heights", "overrides", "expected_name", "reason"),
    [
        ([40, 256, 256], [], "photo", "256 pixels"),
        ([255, 255, 900], [], "tiled", "255 pixels"),
        ([256], ["codec.psnr=41", "codec.learning_rate=0.1"], "photo", "256 pixels"),
        ([256], ["bits=64"], "tiled", "bits is set"),
        ([256], ["codec.size=32"], "tiled", "codec.size is set"),
        ([256], ["codec.distort=false"], "tiled", "codec.distort is set"),
        ([], ["codec.psnr=41"], "tiled", "no data.path"),
    ],
)
def test_auto_equals_the_explicit_choice(heights, overrides, expected_name, reason):
    for index, height in enumerate(heights):
        Image.new("RGB", (300, height)).save(f"{index}.png")
    data = open_images("." if heights else None, labels=False)
    config, note = build_config(*overrides).select_codec(data)
    assert (
        type(config) is {"photo": PhotoTrainingConfig, "tiled": CodecTrainingConfig}[expected_name]
    )
    assert config == build_config(f"codec={expected_name}", *overrides)
    assert f"chose {expected_name}" in note
    assert reason in note


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["bits=64"], "bits: the photo codec"), (["data.path=photos"], "use codec=tiled")],
)
def test_photo_codec_rejects_tiled_inputs(advbench, photos, overrides, message):
    code, _, errors = advbench(TRAIN, "codec=photo", *overrides, "logger=none")
    assert code == 1
    assert message in errors


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["photo", "auto"])
def test_generators_need_a_tiled_codec(advbench, codec):
    overrides = (f"codec={codec}", "model=edm_tiny", "quality.name=resnet18.a1_in1k", "logger=none")
    code, _, errors = advbench("experiment=diffusion_watermark", *overrides)
    assert code == 1
    assert "codec=tiled" in errors


@pytest.mark.slow
def test_photos_give_a_photo_checkpoint_that_detection_does_not_need(advbench, example_images):
    Path("images").mkdir()
    for index, image in enumerate([*example_images[:3], example_images[3, :40]]):
        Image.fromarray(image).save(f"images/{index}.png")
    overrides = ("trainer.max_epochs=1", "trainer.steps_per_epoch=2", "codec.psnr=41")
    arguments = ("data.path=images", "distortions=[]", "logger=none", "hydra.run.dir=codec")
    _, output, _ = advbench(TRAIN, *overrides, *arguments)
    assert "left out: 1." in output
    assert "Training images: 2. Test images: 1" in output
    metrics = read_metrics("codec")
    assert (metrics["payload_accuracy"], metrics["unmarked_detection_rate"]) == (1, 0)
    assert PhotoCodec.load("codec/model.ckpt").psnr == 41
    assert not [*Path("codec").glob("key.json"), *Path("codec").glob("*.registry")]

    arguments = ("checkpoint=codec/model.ckpt", "data.path=images/0.png", "payload=9")
    advbench("experiment=watermark_embed", *arguments, "logger=none", "hydra.run.dir=run")
    assert 41 <= read_metrics("run")["psnr"] < 43
    arguments = ("key_file=run/key.json", "data.path=run/marked", "hydra.run.dir=detected")
    advbench("experiment=watermark_detect", *arguments, "logger=none")
    assert read_table("detected/predictions.csv")[0]["payload"] == "9"
