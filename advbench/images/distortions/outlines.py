"""The visible part of an original in a distorted image, as a convex polygon (K, 2) of (x, y)."""

import numpy as np


def create_outline(height: int, width: int) -> np.ndarray:
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], dtype=float)


def warp_outline(outline: np.ndarray, transform: np.ndarray, height: int, width: int) -> np.ndarray:
    """Apply the affine `transform` (2, 3), and clip to a canvas of `height` × `width` pixels."""
    outline = outline @ transform[:, :2].T + transform[:, 2]
    for axis, length in enumerate((width, height)):
        outline = _clip_to_half_plane(outline, outline[:, axis])
        outline = _clip_to_half_plane(outline, length - outline[:, axis])
    return outline


def compute_bounding_box(outline: np.ndarray) -> np.ndarray:
    """The left, top, right and bottom in whole pixels. All are 0 for an empty `outline`."""
    if not len(outline):
        return np.zeros(4, int)
    return np.concatenate([outline.min(0), outline.max(0)]).round().astype(int)


def _clip_to_half_plane(outline: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """One step of Sutherland–Hodgman: keep the part whose signed `distances` (K,) are positive."""
    vertices = []
    for index, (vertex, distance) in enumerate(zip(outline, distances, strict=True)):
        previous_distance = distances[index - 1]
        if (distance >= 0) != (previous_distance >= 0):
            fraction = distance / (distance - previous_distance)
            vertices.append(vertex + fraction * (outline[index - 1] - vertex))
        if distance >= 0:
            vertices.append(vertex)
    return np.array(vertices).reshape(-1, 2)
