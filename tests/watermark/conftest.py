from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from advbench.watermark import Codec, Key, Watermark
from tests import helpers
from tests.helpers import CODEC_PATH, KEY_PATH


@pytest.fixture(scope="session")
def watermark():
    """The stored 64-bit tiled codec with its key."""
    return Watermark(Codec.load(CODEC_PATH), Key.load(KEY_PATH))


@pytest.fixture(scope="session")
def example_images():
    """uint8 (4, 256, 256, 3). None of them is in the stored codec's training data."""
    images = (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())
    return np.stack([Image.fromarray(image).resize((256, 256)) for image in images])


@pytest.fixture
def image_directory_override():
    """The override for a directory of six random 32-pixel images in two classes."""
    names = [f"{label}/{index}.png" for label in ("a", "b") for index in range(3)]
    helpers.save_images(Path("labeled_images"), names, 32)
    return "data.path=labeled_images"
