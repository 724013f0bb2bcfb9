"""Checkpoints that version 0.2.0 wrote open with all of their content."""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest
import torch

from advbench.images.decoding import read_image
from advbench.models.classifier import fingerprint_source
from advbench.models.loading import load_classifier
from advbench.watermark import Codec, Key, Watermark

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"
# Its 5 MB of weights repeat 251 random values in each tensor, so that they compress.
UNET_DIRECTORY = STORED_DIRECTORY / "watermark-article-format-1"
CLASSIFIER_DIRECTORY = STORED_DIRECTORY / "classifier-trained-on-format-1"


def test_stored_unet_codec_reproduces_pixels_and_logits():
    Path("model.ckpt").write_bytes(lzma.decompress((UNET_DIRECTORY / "model.ckpt.xz").read_bytes()))
    codec = Codec.load("model.ckpt")
    assert (codec.architecture, codec.bits, codec.size, codec.psnr) == ("article", 24, 32, None)

    watermark = Watermark(codec, Key.load(UNET_DIRECTORY / "key.json"))
    stored_image = read_image(UNET_DIRECTORY / "marked.png")[None]
    embedded_image = watermark.embed(read_image(UNET_DIRECTORY / "original.png")[None])
    assert np.abs(embedded_image.astype(int) - stored_image).max() <= 1

    expected = json.loads((UNET_DIRECTORY / "expected.json").read_text())
    detections = watermark.read(stored_image)
    logits = detections.signed_logits[0] * watermark.signs.numpy()
    assert logits == pytest.approx(expected["logits"], abs=1e-4)
    assert detections.match_count.tolist() == [expected["matches"]]


def test_stored_classifier_identifies_its_training_data():
    model = load_classifier(checkpoint=CLASSIFIER_DIRECTORY / "model.ckpt")
    assert model.trained_on == "2b966f340b8f9d2e" == fingerprint_source("drawn shapes")
    assert list(model.classes) == ["disc", "square", "ring", "cross"]

    expected = json.loads((CLASSIFIER_DIRECTORY / "expected.json").read_text())
    logits = model.eval()(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))
    assert logits[0].tolist() == pytest.approx(expected["logits"], abs=1e-4)
