import colorsys

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter

from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.models.input_features import append_hsv, compute_local_contrast
from advbench.images.conversion import to_images


def test_local_contrast_matches_a_box_filter():
    images = to_images(generate_synthetic_faces(32, 40).images)
    log_images = np.log(images.numpy() + 0.04)
    expected = np.tanh(20 * (log_images - uniform_filter(log_images, (1, 1, 3, 3), mode="nearest")))
    assert compute_local_contrast(images).numpy() == pytest.approx(expected, abs=1e-4)


def test_hsv_matches_colorsys():
    colors = torch.cat([torch.rand(50, 3), torch.eye(3), torch.zeros(1, 3), torch.ones(1, 3)])
    actual = append_hsv(colors[..., None, None])[:, 3:, 0, 0] / 2 + 0.5
    expected = torch.tensor([colorsys.rgb_to_hsv(*color) for color in colors.tolist()])
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
