"""Distortions by name, and chains of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from advbench.errors import check_argument, suggest_name
from advbench.images.conversion import to_images, to_pixels
from advbench.images.distortions import geometric, layouts, photometric
from advbench.images.distortions.outlines import compute_bounding_box, create_outline, warp_outline

# A plus sign that is not part of a number, as it is in "rotate:+5".
STEP_SEPARATOR = re.compile(r"\+(?![\d.])")


@dataclass(frozen=True)
class Distortion:
    """A function of uint8 (N, H, W, C) images and of its amount, if it has one.

    Attributes:
        apply: Returns the images, or `geometric.Warped` if it moves pixels.
        bounds: The minimum and the maximum of the amount. None means that there is no amount.
        is_integer: Whether the amount is a count.
    """

    apply: Callable[..., np.ndarray | geometric.Warped]
    bounds: tuple[float, float] | None = None
    is_integer: bool = False


def _apply_to_floats(
    distort: Callable[[Tensor, float], Tensor], pixels: np.ndarray, amount: float
) -> np.ndarray:
    return to_pixels(distort(to_images(pixels), amount))


DISTORTIONS = {
    "noise": Distortion(partial(_apply_to_floats, photometric.noise), (0, 1)),
    "brightness": Distortion(partial(_apply_to_floats, photometric.brightness), (0, 10)),
    "mask": Distortion(partial(_apply_to_floats, photometric.mask), (0, 1)),
    "saturation": Distortion(partial(_apply_to_floats, photometric.adjust_saturation), (0, 10)),
    "grayscale": Distortion(photometric.convert_to_grayscale),
    "blur": Distortion(photometric.blur_images, (0, 20)),
    "jpeg": Distortion(photometric.compress_jpeg, (1, 100)),
    "webp": Distortion(photometric.compress_webp, (1, 100)),
    "resize": Distortion(geometric.resize_images, (0.01, 4)),
    "crop": Distortion(geometric.crop_images, (0.01, 1)),
    "area": Distortion(geometric.crop_area, (0.01, 1)),
    "mirror": Distortion(geometric.mirror_images),
    "turn": Distortion(geometric.turn_images, (-3, 3), is_integer=True),
    "rotate": Distortion(geometric.rotate_images, (-360, 360)),
    "rotate_expand": Distortion(geometric.rotate_and_expand, (-360, 360)),
    "border": Distortion(layouts.add_border, (0.001, 1)),
    "caption": Distortion(layouts.add_caption, (0.001, 1)),
    "screenshot": Distortion(layouts.take_screenshot, (0.01, 4)),
    "collage": Distortion(layouts.build_collage, (2, 8), is_integer=True),
}


class DistortionChain:
    """One or more distortions that are applied from left to right.

    Args:
        text: Such as "mirror", "jpeg:50" or "resize:0.5+jpeg:85".

    Attributes:
        curve_point: The chain without its first amount, and that amount, such as
            ("resize+jpeg:85", 0.5). Chains that share the former belong in one plot. None if no
            step has an amount.
    """

    def __init__(self, text: str) -> None:
        step_texts = [step.strip() for step in STEP_SEPARATOR.split(text.lower())]
        check_argument(all(step_texts), "distortions", f"{text!r} has an empty step")
        self._steps = [_parse_step(step) for step in step_texts]
        self.curve_point: tuple[str, float] | None = None
        for index, (name, amounts) in enumerate(self._steps):
            if amounts:
                label = "+".join([*step_texts[:index], name, *step_texts[index + 1 :]])
                self.curve_point = (label, amounts[0])
                break

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Distort uint8 `pixels` (N, H, W, 1 or 3). The height and the width may change."""
        return self.apply_with_boxes(pixels)[0]

    def apply_with_boxes(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Distort `pixels`, and locate what remains of each original.

        Returns:
            The distorted images, and integers (N, 4): the left, top, right and bottom of each
            original's bounding box in them. A box is all zeros if nothing remains.
        """
        outlines = [create_outline(*pixels.shape[1:3])] * len(pixels)
        for name, amounts in self._steps:
            output = DISTORTIONS[name].apply(pixels, *amounts)
            if isinstance(output, np.ndarray):
                pixels = output
                continue
            pixels, transform = output
            transforms = np.broadcast_to(transform, (len(pixels), 2, 3))
            outlines = [
                warp_outline(outline, matrix, *pixels.shape[1:3])
                for outline, matrix in zip(outlines, transforms, strict=True)
            ]
        return pixels, np.stack([compute_bounding_box(outline) for outline in outlines])


def parse_distortions(names: list[str]) -> dict[str, DistortionChain]:
    """Map each of `names`, such as "jpeg:50", to a function of uint8 (N, H, W, 3) images."""
    return {name: DistortionChain(name) for name in names}


def _parse_step(text: str) -> tuple[str, tuple[float, ...]]:
    """The name of a distortion, and its amount if it takes one."""
    name, colon, amount_text = text.partition(":")
    check_argument(
        name in DISTORTIONS, "distortions", f"there is no {name}; {suggest_name(name, DISTORTIONS)}"
    )
    distortion = DISTORTIONS[name]
    if distortion.bounds is None:
        check_argument(not colon, "distortions", f"{text} takes no amount; use {name}")
        return name, ()
    try:
        amount = float(amount_text)
    except ValueError:
        amount = np.nan
    low, high = distortion.bounds
    is_valid = low <= amount <= high and (amount.is_integer() or not distortion.is_integer)
    kind = "an integer" if distortion.is_integer else "an amount"
    problem = f"{text} needs {kind} from {low:g} to {high:g}, as in {name}:{(low + high) / 2:g}"
    check_argument(is_valid, "distortions", problem)
    return name, (amount,)
