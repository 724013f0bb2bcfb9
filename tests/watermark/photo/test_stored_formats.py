"""A key, registry, codec and copy of format 1 keep working. The fixture is never regenerated."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from advbench.watermark import PhotoCodec, PhotoWatermark

STORED_DIRECTORY = Path(__file__).parents[2] / "stored" / "photo-watermark-format-1"
COMMITMENT = "1325c77848fd0749c65b10aa1d04073665195bb916f1b6b2442e9eaa84e632d4"
PAYLOAD = 4_000_000_017


def test_stored_copy_is_detected_with_the_default_weights(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY, tmp_path / "stored")
    watermark = PhotoWatermark.load(directory / "key.json")
    assert watermark.key.commitment == COMMITMENT
    copy = np.asarray(Image.open(directory / "marked.png"))
    for suspect in (copy, np.rot90(copy)):
        detection = watermark.detect(suspect)
        assert (detection.payload, detection.source) == (PAYLOAD, "coffee.png")


def test_stored_codec_and_key_reproduce_the_copy(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY, tmp_path / "stored")
    codec = PhotoCodec.load(directory / "model.ckpt")
    watermark = PhotoWatermark.load(directory / "key.json", codec=codec)
    original = np.asarray(Image.fromarray(data.coffee()).resize((240, 160)))
    copy = watermark.embed(original, PAYLOAD, source="coffee.png")
    assert len(watermark.registry.list_ids()) == 1
    # Another CPU may round a few pixels differently.
    assert (copy == np.asarray(Image.open(directory / "marked.png"))).mean() > 0.999
