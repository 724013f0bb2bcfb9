"""Distortions that place uint8 (N, H, W, C) images among other content."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import product
from random import Random
from string import ascii_lowercase

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from advbench.images.distortions.geometric import Warped, create_transform, scale_size
from advbench.images.distortions.photometric import to_pillow

# Photos that scikit-image ships, other than those that advbench uses as its example images.
COLLAGE_FILES = (
    *("motorcycle_left.png", "ihc.png", "hubble_deep_field.jpg"),
    *("retina.jpg", "gravel.png", "coins.png"),
)
# A photo whose thumbnail has a higher correlation with the input's counts as the same image.
MAX_COLLAGE_CORRELATION = 0.8
THUMBNAIL_SIZE = (16, 16)
# The text of a page has at least this size in pixels, and grows with the image.
MIN_PAGE_FONT_SIZE = 12

# A new canvas, and the left and top of the image on it.
Layout = tuple[Image.Image, int, int]


def add_border(pixels: np.ndarray, fraction: float) -> Warped:
    """Add white: `fraction` of the height above and below, and of the width on either side."""
    top, left = scale_size(pixels, fraction)

    def draw_border(image: Image.Image, _: Random) -> Layout:
        size = (image.width + 2 * left, image.height + 2 * top)
        return Image.new("RGB", size, "white"), left, top

    return _paste_images(pixels, draw_border)


def add_caption(pixels: np.ndarray, fraction: float) -> Warped:
    """Add a black bar with white text below the image, `fraction` of its height tall."""
    bar_height, _ = scale_size(pixels, fraction)

    def draw_caption(image: Image.Image, rng: Random) -> Layout:
        canvas = Image.new("RGB", (image.width, image.height + bar_height))
        font_size = max(1, round(0.6 * bar_height))
        position = (font_size // 2, image.height + bar_height // 2)
        _draw_text_line(canvas, position, font_size, "white", rng)
        return canvas, 0, 0

    return _paste_images(pixels, draw_caption)


def take_screenshot(pixels: np.ndarray, factor: float) -> Warped:
    """Scale by `factor`, and place at a random offset in a browser window with a page of text."""
    return _paste_images(pixels, _draw_browser_window, factor)


def build_collage(pixels: np.ndarray, grid_size: float) -> Warped:
    """Place at full size in a random cell of a square grid of crops from unrelated photos."""
    cells = list(product(range(int(grid_size)), repeat=2))

    def draw_collage(image: Image.Image, rng: Random) -> Layout:
        width, height = image.size
        canvas = Image.new("RGB", (int(grid_size) * width, int(grid_size) * height))
        photos = _select_unrelated_photos(image)
        rng.shuffle(photos)
        (image_column, image_row), *other_cells = rng.sample(cells, len(cells))
        for index, (column, row) in enumerate(other_cells):
            tile = _crop_to_size(photos[index % len(photos)], width, height, rng)
            canvas.paste(tile, (column * width, row * height))
        return canvas, image_column * width, image_row * height

    return _paste_images(pixels, draw_collage)


def _paste_images(
    pixels: np.ndarray, draw_layout: Callable[[Image.Image, Random], Layout], factor: float = 1
) -> Warped:
    """Scale each image by `factor`, and paste it on its own canvas from `draw_layout`."""
    height, width = scale_size(pixels, factor)
    x_scale = width / pixels.shape[2]
    y_scale = height / pixels.shape[1]
    outputs = []
    transforms = []
    for original in pixels:
        image = to_pillow(original).resize((width, height), Image.Resampling.BICUBIC)
        canvas, left, top = draw_layout(image, Random(int(torch.randint(2**62, ()))))
        canvas.paste(image, (left, top))
        outputs.append(np.asarray(canvas))
        transforms.append(create_transform(left, top, x_scale, y_scale))
    return np.stack(outputs), np.stack(transforms)


def _draw_browser_window(image: Image.Image, rng: Random) -> Layout:
    """A toolbar, a sidebar and lines of text. All lengths are multiples of the font size."""
    unit = max(MIN_PAGE_FONT_SIZE, max(image.size) // 60)
    width = image.width + 24 * unit
    height = image.height + 16 * unit
    canvas = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(canvas)
    draw.rectangle((0, 0, 8 * unit, height), "#e8edf4")
    for line_y in range(6 * unit, height, 3 * unit // 2):
        _draw_text_line(canvas, (9 * unit, line_y), unit, "#202124", rng)
        _draw_text_line(canvas, (unit, line_y), unit, "#1a55c4", rng, word_count=1)

    draw.rectangle((0, 0, width, 4 * unit), "#d5d8dd")
    for index, color in enumerate(("#ee5f57", "#f5bd30", "#30c048")):
        draw.circle(((1.5 + 1.5 * index) * unit, 2 * unit), unit / 2, color)
    draw.rounded_rectangle((7 * unit, unit, width - 2 * unit, 3 * unit), unit, "white")
    _draw_text_line(canvas, (8 * unit, 2 * unit), unit, "#5f6368", rng, word_count=2)

    left = rng.randrange(10 * unit, 22 * unit)
    top = rng.randrange(6 * unit, 14 * unit)
    margin = (left - unit, top - unit, left + image.width + unit, top + image.height + unit)
    draw.rectangle(margin, "white")
    return canvas, left, top


def _draw_text_line(
    canvas: Image.Image,
    position: tuple[int, int],
    font_size: int,
    color: str,
    rng: Random,
    word_count: int | None = None,
) -> None:
    """Draw random words from the left middle `position`. By default, they fill the width."""
    word_count = word_count or 1 + canvas.width // (3 * font_size)
    words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 9))) for _ in range(word_count)]
    font = ImageFont.load_default(font_size)
    ImageDraw.Draw(canvas).text(position, " ".join(words), color, font, "lm")


def _select_unrelated_photos(image: Image.Image) -> list[Image.Image]:
    thumbnail = _compute_normalized_thumbnail(image)
    return [
        photo
        for photo, photo_thumbnail in _load_collage_photos()
        if thumbnail @ photo_thumbnail < MAX_COLLAGE_CORRELATION
    ]


@cache
def _load_collage_photos() -> list[tuple[Image.Image, np.ndarray]]:
    """Each photo with its normalized thumbnail."""
    paths = [str(files("skimage") / "data" / name) for name in COLLAGE_FILES]
    photos = [Image.open(path).convert("RGB") for path in paths]
    return [(photo, _compute_normalized_thumbnail(photo)) for photo in photos]


def _compute_normalized_thumbnail(image: Image.Image) -> np.ndarray:
    """The flattened luma at `THUMBNAIL_SIZE`, with zero mean and at most unit norm."""
    luma = np.asarray(image.resize(THUMBNAIL_SIZE, Image.Resampling.BOX).convert("L"), float)
    centered = (luma - luma.mean()).ravel()
    return centered / max(1.0, float(np.linalg.norm(centered)))


def _crop_to_size(photo: Image.Image, width: int, height: int, rng: Random) -> Image.Image:
    """A random crop with 70% to 99% of the largest possible extent, scaled to the given size."""
    scale = rng.uniform(0.7, 0.99) * min(photo.width / width, photo.height / height)
    left = rng.uniform(0, photo.width - scale * width)
    top = rng.uniform(0, photo.height - scale * height)
    box = (left, top, left + scale * width, top + scale * height)
    return photo.resize((width, height), Image.Resampling.BICUBIC, box)
