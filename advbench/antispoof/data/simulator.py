"""Simulated presentation attacks: spoofs and their masks, rendered from live face crops.

Each simulator takes a (size, size, 3) face in [0, 1], a second face and a random generator. It
returns the spoof and its (size, size) mask. The order of the random draws fixes seeded results.
"""

import zlib
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from advbench.antispoof.data.dataset import MASK_SIZE, FaceDataset
from advbench.runtime.threads import map_in_threads

Spoof = tuple[np.ndarray, np.ndarray]
Point = Sequence[float] | np.ndarray

SIMULATED_PREFIX = "simulated_"
# The maximum number of live faces per split from which spoofs are simulated.
MAX_SOURCE_FACES = 1200
# Blur widths are in pixels at this crop size.
REFERENCE_SIZE = 96
# (x, y) in the detector's bounding box, as fractions of its size.
EYE_CENTERS = ((0.31, 0.28), (0.69, 0.28))
MOUTH_CENTER = (0.5, 0.72)
FACE_CENTER = (0.5, 0.48)
# (left, right, top, bottom) of the eyes, the mouth, and the left and right half of the face.
PARTIAL_REGIONS = (
    (0.08, 0.92, 0.14, 0.42),
    (0.2, 0.8, 0.56, 0.9),
    (0.04, 0.5, 0.04, 0.96),
    (0.5, 0.96, 0.04, 0.96),
)


def _simulate_print(face: np.ndarray, _other_face: np.ndarray, rng: Generator) -> Spoof:
    """Blur, a reduced gamut, ink grain and glare.

    The grain is independent per channel, because luminance grain resembles skin texture.
    """
    image = _blur(face, rng.uniform(0.2, 1.1))
    image = _distort_colors(image, rng)
    grain = _blur(rng.standard_normal(face.shape), rng.uniform(0.3, 1.0))
    image += rng.uniform(0.003, 0.015) * grain / grain.std()
    image += rng.uniform(0, 0.15) * _render_glare(face, rng)
    return image, np.ones(face.shape[:2])


def _simulate_replay(face: np.ndarray, _other_face: np.ndarray, rng: Generator) -> Spoof:
    """A display's blur, gamma, blue cast, moiré pattern and reflection."""
    x, y = _build_grid(face)
    image = _blur(face, rng.uniform(0.3, 1.1)).clip(0) ** rng.uniform(0.6, 1.3)
    image *= 1 + rng.uniform(0.03, 0.2) * np.array([-1, 0, 1])
    angle = rng.uniform(0, np.pi)
    frequency = rng.uniform(8, 36)
    phase = frequency * (x * np.cos(angle) + y * np.sin(angle) + rng.uniform(-0.3, 0.3) * x * y)
    moire = np.sin(2 * np.pi * phase[..., None] + rng.uniform(0, 2) * np.arange(3))
    image *= 1 + rng.uniform(0.01, 0.08) * moire
    image += rng.uniform(0.03, 0.25) * _render_glare(face, rng)
    return image, np.ones(face.shape[:2])


def _simulate_mask(face: np.ndarray, _other_face: np.ndarray, rng: Generator) -> Spoof:
    """A smooth, uniformly colored, specular surface with holes for the eyes."""
    mask = _render_ellipse(face, FACE_CENTER, rng.uniform((0.38, 0.44), (0.5, 0.56)), 0.03)
    for center in EYE_CENTERS:
        mask *= 1 - _render_ellipse(face, center, rng.uniform((0.08, 0.04), (0.12, 0.07)), 0.1)
    surface = _blur(face, rng.uniform(1.2, 3))
    surface += rng.uniform(0.2, 0.6) * (surface.mean((0, 1)) - surface)
    surface = _distort_colors(surface, rng)
    surface += rng.uniform(0, 0.25) * _render_glare(face, rng) ** 4
    return _composite_with_shadow(face, surface, mask, rng), mask


def _simulate_makeup(face: np.ndarray, _other_face: np.ndarray, rng: Generator) -> Spoof:
    """Foundation, saturated color on the eyes and lips, and up to two patches of paint."""
    render_ellipse = partial(_render_ellipse, face)
    mask = render_ellipse(FACE_CENTER, (0.42, 0.5), 0.2)
    foundation = _blur(face, rng.uniform(0.8, 2)) * rng.uniform(0.9, 1.2, 3)
    image = face + rng.uniform(0.4, 0.9) * mask[..., None] * (foundation - face)
    eyes = sum(render_ellipse(c, rng.uniform((0.1, 0.05), (0.16, 0.1)), 0.4) for c in EYE_CENTERS)
    lips = render_ellipse(MOUTH_CENTER, rng.uniform((0.13, 0.05), (0.2, 0.09)), 0.25)
    patches = [
        render_ellipse(rng.uniform(0.2, 0.8, 2), rng.uniform(0.04, 0.2, 2), 0.3)
        for _ in range(rng.integers(3))
    ]
    for region in (eyes, lips, *patches):
        paint = 2 * rng.random(3) * face.mean(2, keepdims=True)
        image += rng.uniform(0.3, 0.8) * np.clip(region, 0, 1)[..., None] * (paint - image)
    return image, mask


def _simulate_partial(face: np.ndarray, other_face: np.ndarray, rng: Generator) -> Spoof:
    """One of `PARTIAL_REGIONS`, replaced with that of `other_face`.

    The region gets no print artifacts, which would leak that type when it is held out.
    """
    left, right, top, bottom = PARTIAL_REGIONS[rng.integers(4)] + rng.uniform(-0.05, 0.05, 4)
    x, y = _build_grid(face)
    is_inside = (left < x) & (x < right) & (top < y) & (y < bottom)
    mask = _blur(is_inside.astype(float), 0.5)
    return _composite_with_shadow(face, other_face * rng.uniform(0.8, 1.2), mask, rng), mask


# The keys seed the random streams.
SIMULATORS = {
    "print": _simulate_print,
    "replay": _simulate_replay,
    "mask": _simulate_mask,
    "makeup": _simulate_makeup,
    "partial": _simulate_partial,
}


def add_simulated_spoofs(faces: FaceDataset, spoof_types: Sequence[str], seed: int) -> FaceDataset:
    """Append one spoof of each type for each of up to `MAX_SOURCE_FACES` live faces."""
    live_indices = np.flatnonzero(~faces.is_spoof)
    if not spoof_types or not len(live_indices):
        return faces
    source_indices = np.random.default_rng(seed).permutation(live_indices)[:MAX_SOURCE_FACES]
    live = faces[np.sort(source_indices)]
    spoofs = [simulate_spoofs(live, name, seed) for name in dict.fromkeys(spoof_types)]
    return FaceDataset.concatenate([faces, *spoofs])


def simulate_spoofs(live: FaceDataset, spoof_type: str, seed: int) -> FaceDataset:
    """One spoof for each face. Second faces come from `live` too, so no other split leaks in."""

    def simulate_face(face: np.ndarray) -> Spoof:
        rng = np.random.default_rng([seed, *map(zlib.crc32, (spoof_type.encode(), face.tobytes()))])
        other_face = live.images[rng.integers(len(live))]
        image, mask = SIMULATORS[spoof_type](face / 255, other_face / 255, rng)
        # The camera that records the spoof adds sensor noise, which the blur has removed.
        image += rng.normal(0, rng.uniform(0, 0.012), image.shape)
        mask = cv2.resize(mask, (MASK_SIZE, MASK_SIZE), interpolation=cv2.INTER_AREA)
        image = (255 * image).round().clip(0, 255)
        return image.astype(np.uint8), (255 * mask.clip(0, 1)).astype(np.uint8)

    images, masks = map(np.stack, zip(*map_in_threads(simulate_face, live.images), strict=True))
    files = live.file + f" ({spoof_type})"
    categories = np.full(len(live), SIMULATED_PREFIX + spoof_type)
    return FaceDataset(
        files, categories, live.subject, live.split, images, masks, dataset=live.dataset
    )


def _build_grid(face: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The x and y of the pixel centers, in [0, 1], with shapes (1, size) and (size, 1)."""
    axis = (np.arange(len(face)) + 0.5) / len(face)
    return axis[None], axis[:, None]


def _render_ellipse(face: np.ndarray, center: Point, radii: Point, softness: float) -> np.ndarray:
    """A (size, size) alpha mask. `softness` is the width of its edge, relative to the radii."""
    x, y = _build_grid(face)
    distance = np.hypot((x - center[0]) / radii[0], (y - center[1]) / radii[1])
    return (0.5 + (1 - distance) / softness).clip(0, 1)


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma * len(image) / REFERENCE_SIZE)


def _render_glare(face: np.ndarray, rng: Generator) -> np.ndarray:
    return _render_ellipse(face, rng.random(2), rng.uniform(0.2, 0.8, 2), 1.6)[..., None]


def _distort_colors(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Random saturation, black and white points, gamma and white balance."""
    gray = image.mean(2, keepdims=True)
    image = (gray + rng.uniform(0.4, 1.15) * (image - gray)).clip(0, 1)
    black, white = rng.uniform((0.0, 0.55), (0.18, 1.0))
    image = black + (white - black) * image ** rng.uniform(0.7, 1.3)
    return image * rng.uniform(0.88, 1.12, 3)


def _composite_with_shadow(
    face: np.ndarray, layer: np.ndarray, mask: np.ndarray, rng: Generator
) -> np.ndarray:
    shaded = face * (1 - rng.uniform(0.1, 0.7) * _blur(mask, 1.5)[..., None])
    return shaded + mask[..., None] * (layer - shaded)
