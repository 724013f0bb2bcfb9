"""Test images and transforms, which use Pillow and not advbench's own distortions."""

from io import BytesIO
from random import Random

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

from advbench.watermark import PhotoKey, PhotoWatermark
from advbench.watermark.codec.models.photo.registry import Registry


def create_watermark(seed=0, **options):
    key = PhotoKey.random(Random(seed))
    return PhotoWatermark(key, Registry.in_memory(key), **options)


def load_photo(name, size=(400, 320)):
    return np.asarray(Image.fromarray(getattr(data, name)()).convert("RGB").resize(size))


def compress(image, quality=85):
    file = BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def render_page(seed, line_count):
    """Random text. Pages with different seeds share their layout."""
    rng = Random(seed)
    page = Image.new("RGB", (400, 320), "white")
    for line in range(line_count):
        text = "".join(rng.choices("abcdefghi klmn opqrs tuv", k=48))
        ImageDraw.Draw(page).text((24, 24 + 22 * line), text, "black", font_size=14)
    return np.asarray(page)


def add_clipped(image, residual):
    return (image + residual).round().clip(0, 255).astype(np.uint8)
