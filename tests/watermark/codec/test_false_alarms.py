"""Simulated false-alarm rates over random keys, for single images and for sets."""

import numpy as np
import pytest
from scipy import stats

from advbench.watermark import Detections, Key, Watermark

IMAGE_COUNT = 200
KEY_COUNT = 2000
RATES = (0.2, 0.05, 0.01)
# Half of the rate is reserved for the crop search.
P_VALUES = np.minimum(2 * stats.binom.sf(np.arange(65) - 1, 64, 0.5), 1)


@pytest.fixture(scope="module")
def image_sets(watermark, example_images):
    """Sets without the tested keys. In all but the first, the decoded bits are correlated."""
    rng = np.random.default_rng(0)
    tiles = example_images.reshape(4, 8, 32, 8, 32, 3).swapaxes(2, 3).reshape(-1, 32, 32, 3)
    tiles = rng.permutation(tiles)[:IMAGE_COUNT]
    images_by_name = {
        "natural": tiles,
        "duplicates": tiles[[0] * IMAGE_COUNT],
        "near duplicates": tiles[0] + rng.normal(0, 1, tiles.shape),
        "sepia": tiles.mean(3, keepdims=True) * [1.35, 1.2, 0.94],
        "flat": np.broadcast_to(rng.uniform(0, 255, (IMAGE_COUNT, 1, 1, 3)), tiles.shape),
        "another key": watermark.embed(tiles),
    }
    return {
        name: images.round().clip(0, 255).astype(np.uint8)
        for name, images in images_by_name.items()
    }


@pytest.mark.parametrize(
    "name", ["natural", "duplicates", "near duplicates", "sepia", "flat", "another key"]
)
def test_false_alarm_rate_holds_at_any_set_size(watermark, image_sets, name):
    key_signs = np.random.default_rng(1).choice([-1, 1], (KEY_COUNT, 64))
    first_key = Key("".join(str(int(sign > 0)) for sign in key_signs[0]), watermark.codec.sha256)
    detections = Watermark(watermark.codec, first_key).read(image_sets[name])
    # The logits do not depend on the key, so one pass of the decoder serves all keys.
    signed_logits = detections.signed_logits * key_signs[0] * key_signs[:, None]
    match_count = (signed_logits > 0).sum(2)
    p_values = P_VALUES[match_count]
    assert detections.p_value == pytest.approx(p_values[0])
    for rate in RATES:
        assert (p_values <= rate).mean() <= rate

    for count in (1, 2, 8, 32, IMAGE_COUNT):
        cropped = np.zeros(count, bool)
        columns = zip(
            signed_logits[:, :count], match_count[:, :count], p_values[:, :count], strict=True
        )
        set_p_values = np.array([Detections(*row, cropped, True).set_p_value for row in columns])
        for rate in RATES:
            assert (set_p_values <= rate).mean() <= rate


def test_false_alarm_rate_holds_with_crop_search(watermark, image_sets):
    rng = np.random.default_rng(2)
    images = np.concatenate([images[:2] for images in image_sets.values()])
    alarm_count = 0
    for bits in rng.choice(["0", "1"], (50, 64)):
        key = Key("".join(bits), watermark.codec.sha256)
        detections = Watermark(watermark.codec, key).read(images)
        alarm_count += int((detections.p_value <= 1e-3).sum())
    assert alarm_count <= 1e-3 * 50 * len(images)
