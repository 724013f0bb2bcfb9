"""Synthetic live faces, aligned like the detector's crops of real ones."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from advbench.antispoof.data.dataset import LIVE, MASK_SIZE, FaceDataset
from advbench.runtime.threads import map_in_threads

SUBJECT_COUNT = 90
FRAMES_PER_SUBJECT = 10
DARK_SKIN = np.array([95, 60, 42])
LIGHT_SKIN = np.array([245, 205, 180])


def generate_synthetic_faces(size: int, limit: int | None = None) -> FaceDataset:
    """Up to `limit` crops of `size` pixels, which do not depend on the run's seed."""
    indices = list(np.ndindex(FRAMES_PER_SUBJECT, SUBJECT_COUNT))[:limit]
    images = np.stack([*map_in_threads(lambda index: _render_frame(size, index), indices)])
    masks = np.zeros((len(images), MASK_SIZE, MASK_SIZE), np.uint8)
    # The file names identify the samples in stored runs.
    labels = [(f"drawn/{subject:02}/{i}", LIVE, f"{subject:02}", "") for i, subject in indices]
    return FaceDataset(*np.array(labels).T, images, masks)  # type: ignore[call-arg]


def _render_frame(size: int, index: tuple[int, ...]) -> np.ndarray:
    """A portrait with shading, skin texture, white balance and sensor noise."""
    frame_index, subject_index = index
    rng = np.random.default_rng([subject_index, frame_index, 1])
    portrait = _render_portrait(np.random.default_rng(subject_index), rng, 2 * size)
    albedo = np.asarray(portrait.reduce(2)) / 255
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    light_x, light_y = rng.uniform(-0.5, 0.5, 2)
    shading = rng.uniform(0.85, 1.2) * (1 - 0.22 * ((x - light_x) ** 2 + (y - light_y) ** 2 / 2))
    texture = 1 + 0.05 * gaussian_filter(rng.standard_normal((size, size)), 0.6)
    image = albedo * (shading * texture)[..., None] * rng.uniform(0.96, 1.04, 3)
    image += rng.normal(0, rng.uniform(0.003, 0.015), image.shape)
    return (255 * image).round().clip(0, 255).astype(np.uint8)


def _render_portrait(subject_rng: Generator, frame_rng: Generator, size: int) -> Image.Image:
    """`subject_rng` determines the identity, and `frame_rng` the pose and the background."""
    skin = DARK_SKIN + subject_rng.random() * (LIGHT_SKIN - DARK_SKIN)
    hair = subject_rng.uniform(10, 110) * np.array([1, 0.8, 0.55])
    iris = subject_rng.uniform(25, 110, 3)
    face_radius, eye_offset, eye_radius, lip_radius = subject_rng.uniform(
        (0.42, 0.17, 0.06, 0.11), (0.5, 0.21, 0.085, 0.17)
    )
    background = tuple((frame_rng.uniform(50, 220) + frame_rng.uniform(-25, 25, 3)).astype(int))
    shift_x, shift_y = frame_rng.uniform(-0.03, 0.03, 2)
    gaze = frame_rng.uniform(-0.015, 0.015)
    eye_opening = frame_rng.uniform(0.022, 0.038)
    image = Image.new("RGB", (size, size), background)
    canvas = ImageDraw.Draw(image)

    def fill_ellipse(x: float, y: float, x_radius: float, y_radius: float, rgb: np.ndarray) -> None:
        x += shift_x
        y += shift_y
        bounds = (x - x_radius, y - y_radius, x + x_radius, y + y_radius)
        canvas.ellipse([size * bound for bound in bounds], tuple(rgb.astype(int)))

    fill_ellipse(0.5, 0.15, face_radius + 0.07, 0.5, hair)
    fill_ellipse(0.5, 0.42, face_radius, 0.56, skin)
    for x in (0.5 - eye_offset, 0.5 + eye_offset):  # Eyebrow, eyelid, sclera, iris and pupil.
        fill_ellipse(x, 0.18, eye_radius + 0.025, 0.016, hair)
        fill_ellipse(x, 0.275, eye_radius + 0.008, eye_opening + 0.01, 0.55 * skin)
        fill_ellipse(x, 0.28, eye_radius, eye_opening, np.full(3, 225))
        fill_ellipse(x + gaze, 0.28, 0.03, min(0.03, eye_opening), iris)
        fill_ellipse(x + gaze, 0.28, 0.012, 0.012, np.zeros(3))
    # The nose and the nostrils.
    fill_ellipse(0.5, 0.52, 0.085, 0.04, 0.8 * skin)
    fill_ellipse(0.5, 0.46, 0.05, 0.08, 1.03 * skin)
    for x in (0.455, 0.545):
        fill_ellipse(x, 0.535, 0.018, 0.011, 0.4 * skin)
    # The lips and the mouth.
    fill_ellipse(0.5, 0.71, lip_radius, 0.045, skin * (0.85, 0.62, 0.65))
    fill_ellipse(0.5, 0.71, 0.9 * lip_radius, frame_rng.uniform(0.004, 0.02), 0.3 * skin)
    return image.rotate(frame_rng.uniform(-7, 7), Image.Resampling.BICUBIC, fillcolor=background)
