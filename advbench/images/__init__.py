"""Reading images and their labels, for every suite that works on images."""

from advbench.images.datasets.base import ImageSet
from advbench.images.datasets.loading import open_images, open_optional_images
from advbench.images.preprocessing import InputPreprocessing

__all__ = ["ImageSet", "InputPreprocessing", "open_images", "open_optional_images"]
