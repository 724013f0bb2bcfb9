"""Watermarks that prove the origin of an image or of a generative model."""

from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.hypothesis_tests import Detections
from advbench.watermark.codec.models.interface import Detection, ImageWatermark, Region
from advbench.watermark.codec.models.key import Key
from advbench.watermark.codec.models.photo.codec import PhotoCodec
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.watermark import PhotoWatermark
from advbench.watermark.codec.models.watermark import Watermark

__all__ = [
    "Codec",
    "Detection",
    "Detections",
    "ImageWatermark",
    "Key",
    "PhotoCodec",
    "PhotoKey",
    "PhotoWatermark",
    "Region",
    "Watermark",
]
