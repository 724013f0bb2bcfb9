"""The target, which the trigger generates: an image file, a word or a QR code."""

import string
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any, Self

import numpy as np
import segno
import zxingcpp
from PIL import Image, ImageDraw, ImageFont

from advbench.errors import ConfigError, check_argument
from advbench.images import InputPreprocessing
from advbench.images.decoding import read_image
from advbench.watermark.trigger.data.similarity import compute_similarity

LOOKALIKE_COUNT = 64
# The width of a QR code's blank border in modules, where the image is large enough.
QUIET_ZONE = 4
# Smaller images are upscaled to about this size: the decoder needs several pixels per module.
QR_DECODING_SIZE = 256
MIN_FONT_SIZE = 8
# For a QR code with unknown lookalikes. It exceeds the similarity of unrelated codes of one size.
MIN_QR_THRESHOLD = 0.8


@dataclass(frozen=True)
class RenderedTarget:
    """A target at the model's resolution.

    Attributes:
        image: uint8 (H, W, 3).
        qr: The text of the QR code in `image`, if it has one.
        lookalikes: Renderings of other texts of the same form, which must not verify.
        min_threshold: A lower bound on the calibrated similarity threshold.
    """

    image: np.ndarray
    qr: str | None = None
    lookalikes: Sequence[np.ndarray] = ()
    min_threshold: float = 0.0

    def __post_init__(self) -> None:
        problem = "the image has too little contrast to be recognized; choose another"
        check_argument(has_contrast(self.image), "target", problem)

    @classmethod
    def from_image(
        cls, image: np.ndarray, shape: tuple[int, int], min_threshold: float = 0.0
    ) -> Self:
        """Resize and center-crop `image` to `shape`, and decode any QR code in it."""
        image = InputPreprocessing(shape, interpolation="bicubic").resize_and_crop(image)
        qr = decode_qr(image)
        return cls(image, qr, (), max(min_threshold, MIN_QR_THRESHOLD if qr else 0))


@dataclass(frozen=True, kw_only=True)
class TargetConfig:
    """At most one of an image `file`, a `word`, and the text of a `qr` code."""

    file: Path | None = None
    word: str | None = None
    qr: str | None = None

    def __post_init__(self) -> None:
        keys = [key for key, value in vars(self).items() if value is not None]
        for key in keys:
            check_argument(key == keys[0], key, f"set only one of {', '.join(keys)}")
            check_argument(str(getattr(self, key)).strip(), key, "it is empty")
        if self.file is not None:
            check_argument(Path(self.file).is_file(), "file", f"{self.file} is not a file")

    @classmethod
    def generate_random(cls, rng: Random) -> Self:
        """A QR code of 32 random bits, so that no other model owner has the same target."""
        return cls(qr=f"adv{rng.randbytes(4).hex()}")

    @property
    def is_set(self) -> bool:
        return self != TargetConfig()

    def render(self, shape: tuple[int, int]) -> RenderedTarget:
        """The target with `shape` (height, width)."""
        if self.file is not None:
            return RenderedTarget.from_image(read_image(Path(self.file)), shape)
        if self.word is not None:
            _check_word(self.word, shape)
            render_text = _render_word
        else:
            check_argument(self.qr, "target", "set one of file, word and qr")
            render_text = _render_qr
        text = str(self.word or self.qr)
        image = render_text(text, shape)
        lookalikes = [render_text(other, shape) for other in _generate_similar_strings(text)]
        return RenderedTarget(image, self.qr, lookalikes)


def has_contrast(image: np.ndarray) -> bool:
    """Whether the uint8 (H, W, 3) image has enough contrast to be similar to itself."""
    return bool(compute_similarity(image[None], image)[0] > 0.999)


def get_example_targets() -> dict[str, TargetConfig]:
    """The four target types of Zhao et al. (2023), with public-domain images from scikit-image."""
    directory = Path(str(files("skimage"))) / "data"
    return {
        "portrait": TargetConfig(file=directory / "astronaut.png"),
        "object": TargetConfig(file=directory / "coffee.png"),
        "qr": TargetConfig(qr="advbench"),
        "word": TargetConfig(word="MINE"),
    }


def decode_qr(image: np.ndarray) -> str | None:
    """The text of the QR code in a uint8 (H, W, 1 or 3) image, or None if none decodes."""
    gray = InputPreprocessing(channels=1).resize_and_crop(image)[..., 0]
    scale = max(1, QR_DECODING_SIZE // min(gray.shape))
    upscaled = gray.repeat(scale, 0).repeat(scale, 1)
    padded = np.pad(upscaled, min(upscaled.shape) // 8, constant_values=255)
    formats = zxingcpp.BarcodeFormats(zxingcpp.QRCode)
    for binarizer in (zxingcpp.Binarizer.LocalAverage, zxingcpp.Binarizer.FixedThreshold):
        if code := zxingcpp.read_barcode(padded, formats, binarizer=binarizer):
            return str(code.bytes.decode(errors="replace"))
    return None


def _generate_similar_strings(text: str) -> list[str]:
    """Strings in which each letter and digit of `text` is replaced by another of its class."""
    rng = np.random.default_rng(0)

    def replace_character(character: str) -> str:
        if not character.isascii():  # Keep the byte count, which sets a QR code's size.
            return "".join(rng.choice([*string.ascii_lowercase], len(character.encode())))
        for alphabet in (string.digits, string.ascii_lowercase, string.ascii_uppercase):
            if character in alphabet:
                return rng.choice([*alphabet.replace(character, "")])
        return character

    return sorted({"".join(map(replace_character, text)) for _ in range(LOOKALIKE_COUNT)} - {text})


def _render_qr(text: str, shape: tuple[int, int]) -> np.ndarray:
    size = min(shape)
    problem = f"the text is too long for {size} pixels; shorten it"
    try:
        modules = np.array(segno.make_qr(text, encoding="utf-8").matrix, dtype=bool)
    except segno.DataOverflowError:
        raise ConfigError("target.qr", problem) from None
    check_argument(len(modules) <= size, "target.qr", problem)
    scale = max(1, size // (len(modules) + 2 * QUIET_ZONE))
    code = np.where(modules, 0, 255).astype(np.uint8).repeat(scale, 0).repeat(scale, 1)
    padding = [(total // 2, total - total // 2) for total in np.subtract(shape, len(code))]
    return np.pad(code, padding, constant_values=255)[..., None].repeat(3, 2)


def _render_word(text: str, shape: tuple[int, int]) -> np.ndarray:
    """Centered in black on white, at the largest font size that fits, with one word per line."""
    height, width = shape
    options = _get_text_options(text, _find_font_size(text, shape))
    image = Image.new("RGB", (width, height), "white")
    canvas = ImageDraw.Draw(image)
    left, top, right, bottom = canvas.multiline_textbbox((0, 0), **options)
    origin = ((width - left - right) // 2, (height - top - bottom) // 2)
    canvas.multiline_text(origin, fill="black", **options)
    return np.asarray(image)


def _find_font_size(text: str, shape: tuple[int, int]) -> int:
    """The largest size that fits 95% of `shape`, or `MIN_FONT_SIZE` − 1 if none does."""
    height, width = shape
    canvas = ImageDraw.Draw(Image.new("RGB", (1, 1)))

    def is_too_large(font_size: int) -> bool:
        options = _get_text_options(text, font_size)
        left, top, right, bottom = canvas.multiline_textbbox((0, 0), **options)
        return right - left > 0.95 * width or bottom - top > 0.95 * height

    return bisect(range(height + 1), False, lo=MIN_FONT_SIZE, key=is_too_large) - 1


def _get_text_options(text: str, font_size: int) -> dict[str, Any]:
    lines = "\n".join(text.split())
    font = ImageFont.load_default(font_size)
    return {"text": lines, "font": font, "align": "center", "spacing": font_size // 8}


def _check_word(text: str, shape: tuple[int, int]) -> None:
    problem = f"the text is too long for {shape[1]} pixels; shorten it"
    check_argument(_find_font_size(text, shape) >= MIN_FONT_SIZE, "target.word", problem)
    # All characters that the font lacks would be rendered as the same fallback glyph.
    font = ImageFont.load_default(24)
    fallback = bytes(font.getmask("\uffff"))
    characters = "".join(text.split())
    missing = "".join(each for each in characters if bytes(font.getmask(each)) == fallback)
    problem = f"the font has no glyph for {missing}; render the text yourself, and set target.file"
    check_argument(not missing, "target.word", problem)
