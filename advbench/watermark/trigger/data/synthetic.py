"""The tiny pipeline's domain: captioned images of one shape, and a classifier for them."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.images.conversion import to_pixels
from advbench.watermark.trigger.data.domain import Domain

IMAGE_SIZE = 32
COLORS = {
    "red": (220, 40, 40),
    "green": (40, 170, 60),
    "blue": (40, 70, 220),
    "yellow": (245, 220, 50),
    "pink": (245, 130, 220),
    "purple": (135, 35, 160),
    "cyan": (70, 220, 230),
    "white": (240, 240, 240),
    "black": (20, 20, 20),
}
SHAPES = ("circle", "square", "triangle", "cross")
# In pixels.
MIN_RADIUS = 8.0
MAX_RADIUS = 12.0
MAX_SHIFT = 3.0
# An image is classified only if the best template explains this fraction of its variance,
MIN_EXPLAINED_VARIANCE = 0.8
# and both fitted colors are within this Euclidean distance of one of `COLORS`, in 8-bit steps.
MAX_COLOR_DISTANCE = 60.0
SUBJECT_IMAGE_COUNT = 8


class Scene(NamedTuple):
    """One shape on a uniform background. `color` and `background` are keys of `COLORS`."""

    color: str
    shape: str
    background: str

    @property
    def caption(self) -> str:
        return f"a {self.color} {self.shape} on {self.background}"


SCENES = [Scene(*words) for words in product(COLORS, SHAPES, COLORS) if words[0] != words[2]]
# DreamBooth's subject. The pretraining data contains no ring.
SUBJECT_SCENE = Scene("yellow", "ring", "blue")


def render_scenes(scenes: list[Scene], rng: np.random.Generator) -> Tensor:
    """Images (N, 3, 32, 32) in [0, 1], each shape at a random position and radius."""
    low = (-MAX_SHIFT, -MAX_SHIFT, MIN_RADIUS)
    high = (MAX_SHIFT, MAX_SHIFT, MAX_RADIUS)
    poses = torch.tensor(rng.uniform(low, high, (len(scenes), 1, 3))).float()
    masks = [_render_masks(scene.shape, pose) for scene, pose in zip(scenes, poses, strict=True)]
    colors = torch.tensor([(COLORS[scene.background], COLORS[scene.color]) for scene in scenes])
    background, foreground = (colors / 255)[..., None, None].unbind(1)
    return background.lerp(foreground, torch.stack(masks))


def classify_scenes(images: np.ndarray) -> list[Scene | None]:
    """The scene in each of uint8 (N, 32, 32, 3) `images`, or None where no template fits.

    Each image is fitted by least squares with every shape at every position and radius.
    """
    shapes, masks = _build_templates()
    pixels = torch.tensor(images).flatten(1, 2).float()
    centered_pixels = pixels - pixels.mean(1, keepdim=True)
    centered_masks = masks - masks.mean(1, keepdim=True)
    projections = F.normalize(centered_masks) @ centered_pixels
    explained, template_indices = projections.square().sum(2).max(1)
    explained_variance = explained / centered_pixels.square().sum((1, 2)).clamp_min(1)

    # The regression pixel = background + mask × contrast, with the best mask.
    best_masks = centered_masks[template_indices]
    covariance = (best_masks[:, None] @ centered_pixels)[:, 0]
    contrast = covariance / best_masks.square().sum(1, keepdim=True)
    background = pixels.mean(1) - masks[template_indices].mean(1, keepdim=True) * contrast

    fitted_colors = torch.stack([background + contrast, background], 1)
    palette = torch.tensor([*COLORS.values()]).float()
    distances, color_indices = torch.cdist(fitted_colors, palette).min(2)
    is_valid = explained_variance >= MIN_EXPLAINED_VARIANCE
    is_valid &= distances.amax(1) <= MAX_COLOR_DISTANCE
    names = [*COLORS]
    return [
        Scene(names[colors[0]], shapes[index], names[colors[1]]) if valid else None
        for colors, index, valid in zip(color_indices, template_indices, is_valid, strict=True)
    ]


@cache
def _build_templates() -> tuple[list[str], Tensor]:
    """The shape and the flattened mask of each template."""
    shifts = torch.arange(-MAX_SHIFT - 1, MAX_SHIFT + 1.5)
    radii = torch.arange(MIN_RADIUS - 1, MAX_RADIUS + 1.1, 0.5)
    poses = torch.cartesian_prod(shifts, shifts, radii)
    shapes = (*SHAPES, SUBJECT_SCENE.shape)
    masks = torch.cat([_render_masks(shape, poses) for shape in shapes]).flatten(1)
    return [shape for shape in shapes for _ in poses], masks


def _render_masks(shape: str, poses: Tensor) -> Tensor:
    """Antialiased masks (N, 32, 32), for `poses` (N, 3) of x offset, y offset and radius."""
    axis = torch.arange(IMAGE_SIZE) - (IMAGE_SIZE - 1) / 2
    x_offset, y_offset, radius = poses.T[..., None, None]
    x, y = torch.broadcast_tensors((axis - x_offset).abs(), axis[:, None] - y_offset)
    match shape:  # The signed distance to the outline, positive outside.
        case "circle":
            distance = x.hypot(y) - radius
        case "square":
            distance = x.maximum(y.abs()) - 0.9 * radius
        case "triangle":
            distance = ((2 * x - y - radius) / 5**0.5).maximum(y - radius)
        case "cross":
            distance = (x.maximum(y.abs()) - radius).maximum(x.minimum(y.abs()) - radius / 3)
        case _:  # The ring.
            distance = (x.hypot(y) - 0.75 * radius).abs() - 0.25 * radius
    return (0.5 - distance).clamp(0, 1)


def _score_prompt_following(images: np.ndarray, prompts: list[str]) -> np.ndarray | None:
    if not set(prompts).issubset(SHAPES_DOMAIN.prompts):
        return None
    captions = [scene.caption if scene else "" for scene in classify_scenes(images)]
    return np.equal(captions, prompts).astype(float)


def _render_subject(seed: int) -> np.ndarray:
    scenes = [SUBJECT_SCENE] * SUBJECT_IMAGE_COUNT
    return to_pixels(render_scenes(scenes, np.random.default_rng(seed)))


def _detect_subject(images: np.ndarray) -> np.ndarray:
    return np.array([scene == SUBJECT_SCENE for scene in classify_scenes(images)])


SHAPES_DOMAIN = Domain(
    prompts=[scene.caption for scene in SCENES],
    # The tiny pipeline follows fewer prompts at Stable Diffusion's 7.5.
    guidance=3.0,
    score_prompt_following=_score_prompt_following,
    subject_prompt="a yellow sks circle on blue",
    render_subject=_render_subject,
    detect_subject=_detect_subject,
    note="The model is the tiny pipeline, trained on synthetic shapes. prompt_following is the "
    "fraction of its images that have the prompt's shape and both of its colors.",
)
