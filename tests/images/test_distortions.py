"""Distortions, their chains, and the bounding boxes of the originals."""

from io import BytesIO

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image
from scipy import ndimage
from skimage import data, feature

from advbench.errors import ConfigError
from advbench.images.conversion import to_images, to_pixels
from advbench.images.distortions import DistortionChain
from advbench.images.distortions.chain import DISTORTIONS

EXAMPLES = [
    *("noise:0.1", "brightness:1.5", "mask:0.5", "saturation:0.5", "grayscale", "blur:2"),
    *("jpeg:50", "webp:50", "resize:0.5", "crop:0.8", "area:0.5", "mirror", "turn:1", "rotate:20"),
    *("rotate_expand:20", "border:0.1", "caption:0.1", "screenshot:0.75", "collage:2"),
]
MAGENTA = (255, 0, 255)


@pytest.fixture(scope="module")
def pixels():
    return np.stack([data.astronaut()[:120, 100:260], data.coffee()[100:220, 200:360]])


def distort(text, pixels, seed=0):
    torch.manual_seed(seed)
    return DistortionChain(text)(pixels)


def test_examples_cover_every_distortion():
    assert {text.partition(":")[0] for text in EXAMPLES} == DISTORTIONS.keys()


@pytest.mark.parametrize("text", EXAMPLES)
def test_distortion_is_seeded_and_accepts_any_image(pixels, text):
    original = pixels.copy()
    distorted = distort(text, original)
    assert np.array_equal(original, pixels)
    assert not np.array_equal(distorted, pixels)
    assert np.array_equal(distorted, distort(text, pixels))
    for batch in (pixels[..., :1], pixels[:, :1, :2]):
        output = distort(text, batch)
        assert (output.dtype, output.ndim, len(output)) == (np.uint8, 4, 2)


def test_lossless_distortions_match_numpy(pixels):
    assert np.array_equal(distort("mirror", pixels), pixels[:, :, ::-1])
    for count in range(-3, 4):
        assert np.array_equal(distort(f"turn:{count}", pixels), np.rot90(pixels, count, (1, 2)))
    padding = ((0, 0), (12, 12), (16, 16), (0, 0))
    assert np.array_equal(
        distort("border:0.1", pixels), np.pad(pixels, padding, constant_values=255)
    )


def test_filters_match_their_definitions(pixels):
    luma = pixels @ np.array([0.299, 0.587, 0.114])
    assert np.abs(distort("grayscale", pixels) - luma[..., None]).max() < 0.51
    blurred = ndimage.gaussian_filter(pixels.astype(float), (0, 2, 2, 0), mode="nearest")
    assert np.abs(distort("blur:2", pixels) - blurred).mean() < 0.5
    resized = F.interpolate(to_images(pixels), (84, 112), mode="bilinear", antialias=True)
    assert np.array_equal(distort("resize:0.7", pixels), to_pixels(resized))


@pytest.mark.parametrize("image_format", ["jpeg", "webp"])
def test_compression_matches_a_saved_file(pixels, image_format):
    file = BytesIO()
    Image.fromarray(pixels[1]).save(file, image_format, quality=30)
    assert np.array_equal(distort(f"{image_format}:30", pixels)[1], Image.open(file))


def test_area_keeps_that_fraction_of_the_pixels(pixels):
    assert distort("area:0.5", pixels).size / pixels.size == pytest.approx(0.5, abs=0.005)


def test_caption_adds_a_bar_with_text(pixels):
    captioned = distort("caption:0.2", pixels)
    assert np.array_equal(captioned[:, :120], pixels)
    assert captioned.shape[1] == 144
    assert 0.02 < (captioned[:, 120:] > 128).mean() < 0.4


@pytest.mark.parametrize("load_image", [data.astronaut, data.immunohistochemistry])
def test_collage_holds_the_image_once_among_photos(load_image):
    image = load_image()[::8, ::8]
    torch.manual_seed(0)
    (collage,), (box,) = DistortionChain("collage:3").apply_with_boxes(image[None])
    tiles = collage.reshape(3, 64, 3, 64, 3).swapaxes(1, 2).reshape(9, 64, 64, 3)
    image_index = 3 * (box[1] // 64) + box[0] // 64
    assert np.array_equal(tiles[image_index], image)
    for tile in np.delete(tiles, image_index, 0):
        assert tile.std() > 5
        for size in range(44, 65, 2):  # Other tiles are enlarged crops.
            template = np.asarray(Image.fromarray(tile).resize((size, size)))
            assert feature.match_template(image[..., 1], template[..., 1]).max() < 0.7


def test_chain_applies_its_steps_from_left_to_right(pixels):
    expected = distort("jpeg:85", distort("resize:0.5", pixels))
    assert np.array_equal(distort("resize:0.5+jpeg:85", pixels), expected)
    assert np.array_equal(distort("rotate:+5", pixels), distort("rotate:5", pixels))


@pytest.mark.parametrize(
    "text",
    [
        *EXAMPLES[8:],
        "blur:1",
        "border:0.3+mirror+crop:0.6",
        "caption:0.5+turn:1+resize:0.7",
        "collage:2+rotate_expand:-130",
        "screenshot:0.75+rotate:30+area:0.4",
        "rotate:45+border:0.2+rotate_expand:-45",
        "collage:4+crop:0.2",
    ],
)
def test_box_bounds_the_remaining_pixels_of_the_original(text):
    torch.manual_seed(0)
    originals = np.full((3, 90, 140, 3), MAGENTA, np.uint8)
    distorted, boxes = DistortionChain(text).apply_with_boxes(originals)
    for image, box in zip(distorted, boxes, strict=True):
        rows, columns = np.nonzero(image[..., ::2].min(2).astype(int) - image[..., 1] > 127)
        expected = [0, 0, 0, 0]
        if len(rows):
            expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert box == pytest.approx(expected, abs=2 if "rotate" in text else 0)


def test_chain_is_typeable_in_a_hydra_list_and_sweep():
    parser = OverridesParser.create()
    chains = ["resize:0.5+jpeg:85", "mirror+rotate_expand:-30"]
    assert parser.parse_override(f"distortions=[{','.join(chains)}]").value() == chains
    sweep = parser.parse_override(f"distortions=[{chains[0]}],[{chains[1]}]")
    assert list(sweep.sweep_iterator()) == [[chains[0]], [chains[1]]]


def test_curve_point_separates_the_first_amount():
    assert DistortionChain("JPEG:50").curve_point == ("jpeg", 50)
    assert DistortionChain("mirror+area:0.5+jpeg:85").curve_point == ("mirror+area+jpeg:85", 0.5)
    assert DistortionChain("mirror").curve_point is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mirror:1", "takes no amount"),
        ("turn:1.5", "needs an integer from -3 to 3"),
        ("blur", "needs an amount"),
        ("blur:nan", "needs an amount"),
        ("mirror+", "empty step"),
        ("mirror+greyscale", "did you mean grayscale"),
    ],
)
def test_invalid_distortion_is_rejected(text, message):
    with pytest.raises(ConfigError, match=message):
        DistortionChain(text)


def test_image_too_large_for_webp_is_rejected():
    with pytest.raises(ConfigError, match="at most 16383 pixels"):
        distort("webp:50", np.zeros((1, 1, 16384, 3), np.uint8))
