"""CIELAB and the CIEDE2000 color difference, in float32."""

import numpy as np

_LEVELS = np.arange(256) / 255
SRGB_TO_LINEAR = np.where(
    _LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92
).astype(np.float32)
D65_WHITE = np.array([[0.95047], [1.0], [1.08883]])
RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
RGB_TO_RELATIVE_XYZ = (RGB_TO_XYZ / D65_WHITE).astype(np.float32)
DEGREE = np.pi / 180

# The arrays L*, a* and b*.
Lab = tuple[np.ndarray, np.ndarray, np.ndarray]


def convert_to_lab(pixels: np.ndarray) -> Lab:
    """Convert uint8 sRGB `pixels` (..., 1 or 3). Each returned array has the shape (...)."""
    shape = pixels.shape[:-1]
    linear = SRGB_TO_LINEAR.take(np.broadcast_to(pixels, (*shape, 3)))
    xyz = (RGB_TO_RELATIVE_XYZ @ linear.reshape(-1, 3).T).reshape(3, *shape)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def compute_delta_e(first: Lab, second: Lab) -> np.ndarray:
    """CIEDE2000 for each pair of colors, with the parametric factors k_L = k_C = k_H = 1."""
    lightness_1, a_1, b_1 = first
    lightness_2, a_2, b_2 = second
    # Stretch the a* axis near gray.
    lab_chroma = (np.sqrt(a_1 * a_1 + b_1 * b_1) + np.sqrt(a_2 * a_2 + b_2 * b_2)) / 2
    stretch = 1.5 - 0.5 * _compute_chroma_weight(lab_chroma)
    chroma_1, hue_1 = _convert_to_polar(stretch * a_1, b_1)
    chroma_2, hue_2 = _convert_to_polar(stretch * a_2, b_2)

    # The hue's difference and mean are taken along the shorter arc.
    hue_difference = hue_2 - hue_1
    hue_difference -= 2 * np.pi * np.rint(hue_difference / (2 * np.pi))
    hue = hue_1 + hue_difference / 2
    hue -= 2 * np.pi * np.floor(hue / (2 * np.pi))
    chroma = (chroma_1 + chroma_2) / 2
    squared_offset = ((lightness_1 + lightness_2) / 2 - 50) ** 2

    hue_weight = (
        1
        - 0.17 * np.cos(hue - 30 * DEGREE)
        + 0.24 * np.cos(2 * hue)
        + 0.32 * np.cos(3 * hue + 6 * DEGREE)
        - 0.20 * np.cos(4 * hue - 63 * DEGREE)
    )
    lightness_scale = 1 + 0.015 * squared_offset / np.sqrt(20 + squared_offset)
    lightness_term = (lightness_2 - lightness_1) / lightness_scale
    chroma_term = (chroma_2 - chroma_1) / (1 + 0.045 * chroma)
    hue_distance = 2 * np.sqrt(chroma_1 * chroma_2) * np.sin(hue_difference / 2)
    hue_term = hue_distance / (1 + 0.015 * chroma * hue_weight)

    # Chroma and hue interact in the blue region. The cap avoids slow subnormal numbers.
    blue_distance = np.minimum(((hue / DEGREE - 275) / 25) ** 2, 20)
    rotation = -2 * _compute_chroma_weight(chroma) * np.sin(60 * DEGREE * np.exp(-blue_distance))
    interaction = rotation * chroma_term * hue_term
    return np.sqrt(lightness_term**2 + chroma_term**2 + hue_term**2 + interaction)


def _convert_to_polar(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.sqrt(a * a + b * b), np.arctan2(b, a)


def _compute_chroma_weight(chroma: np.ndarray) -> np.ndarray:
    """The root of C⁷ / (C⁷ + 25⁷)."""
    ratio = chroma / 25
    power = np.square(ratio * ratio * ratio) * ratio
    return np.sqrt(power / (power + 1))
