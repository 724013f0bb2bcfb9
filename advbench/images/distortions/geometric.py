"""Distortions that resample, crop or reorient uint8 (N, H, W, C) images."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from advbench.images.conversion import to_images, to_pixels
from advbench.images.distortions.photometric import map_images

# The distorted images, and the affine maps (2, 3) or (N, 2, 3) from input to output coordinates.
# Coordinates are (x, y), with (0, 0) at the top left corner of the first pixel.
Warped = tuple[np.ndarray, np.ndarray]


def resize_images(pixels: np.ndarray, factor: float) -> Warped:
    height, width = scale_size(pixels, factor)
    channels = [
        to_pixels(F.interpolate(to_images(plane), (height, width), mode="bilinear", antialias=True))
        for plane in np.split(pixels, pixels.shape[3], axis=3)  # A third of the float memory.
    ]
    transform = create_transform(0, 0, width / pixels.shape[2], height / pixels.shape[1])
    return np.concatenate(channels, axis=3), transform


def crop_images(pixels: np.ndarray, fraction: float) -> Warped:
    """Keep `fraction` of the height and of the width, at a random offset in each image."""
    height, width = scale_size(pixels, fraction)
    tops = torch.randint(pixels.shape[1] - height + 1, (len(pixels),)).tolist()
    lefts = torch.randint(pixels.shape[2] - width + 1, (len(pixels),)).tolist()
    crops = [
        image[top : top + height, left : left + width]
        for image, top, left in zip(pixels, tops, lefts, strict=True)
    ]
    transforms = [create_transform(-left, -top) for top, left in zip(tops, lefts, strict=True)]
    return np.stack(crops), np.stack(transforms)


def crop_area(pixels: np.ndarray, fraction: float) -> Warped:
    """Keep `fraction` of the area with the same aspect ratio, at a random offset in each image."""
    return crop_images(pixels, math.sqrt(fraction))


def mirror_images(pixels: np.ndarray) -> Warped:
    """Swap left and right."""
    mirrored = map_images(pixels, lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    return mirrored, create_transform(pixels.shape[2], 0, x_scale=-1)


def rotate_images(pixels: np.ndarray, degrees: float) -> Warped:
    """Rotate counterclockwise on the same canvas, which cuts off the corners."""
    from torchvision.transforms.v2 import InterpolationMode, functional

    rotated = to_pixels(functional.rotate(to_images(pixels), degrees, InterpolationMode.BILINEAR))
    return rotated, _create_rotation(degrees, pixels, rotated)


def rotate_and_expand(pixels: np.ndarray, degrees: float) -> Warped:
    """Rotate counterclockwise on a black canvas that holds the entire image."""
    rotated = map_images(
        pixels, lambda image: image.rotate(degrees, Image.Resampling.BILINEAR, expand=True)
    )
    return rotated, _create_rotation(degrees, pixels, rotated)


def turn_images(pixels: np.ndarray, turn_count: float) -> Warped:
    """Rotate counterclockwise by `turn_count` times 90°, without interpolation."""
    return rotate_and_expand(pixels, 90 * turn_count)


def scale_size(pixels: np.ndarray, factor: float) -> tuple[int, int]:
    """The height and the width of `pixels` times `factor`, each at least 1."""
    height, width = pixels.shape[1:3]
    return max(1, round(height * factor)), max(1, round(width * factor))


def create_transform(left: float, top: float, x_scale: float = 1, y_scale: float = 1) -> np.ndarray:
    """The affine map (2, 3) that scales, and then moves the origin to (`left`, `top`)."""
    return np.array([[x_scale, 0, left], [0, y_scale, top]], dtype=float)


def _create_rotation(degrees: float, pixels: np.ndarray, rotated: np.ndarray) -> np.ndarray:
    """The affine map (2, 3) that rotates, and takes the center of `pixels` to that of `rotated`."""
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    matrix = np.array([[cosine, sine], [-sine, cosine]])
    input_center = np.array(pixels.shape[2:0:-1]) / 2
    output_center = np.array(rotated.shape[2:0:-1]) / 2
    return np.column_stack([matrix, output_center - matrix @ input_center])
