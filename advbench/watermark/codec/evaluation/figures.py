"""Robustness plots, and an illustration of the watermark's strength that holds no secret."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from random import Random

import numpy as np

from advbench.images.datasets.loading import ExampleImageSet
from advbench.images.distortions import DistortionChain
from advbench.images.metrics import compute_psnr
from advbench.images.preprocessing import InputPreprocessing
from advbench.results import CaptionedImage, Gallery, Lines, Metric
from advbench.results.metric_plots import plot_metric_curves
from advbench.watermark.codec.evaluation.metrics import (
    compute_detection_metrics,
    compute_payload_metrics,
)
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadRecords
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.key import Key
from advbench.watermark.codec.models.photo.codec import PhotoCodec
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.registry import Registry
from advbench.watermark.codec.models.photo.watermark import PhotoWatermark
from advbench.watermark.codec.models.watermark import Watermark

DECOY_TITLE = "Decoy watermark"
# The color example images with the most texture and with the largest uniform area.
DECOY_IMAGE_INDICES = (0, 2)
DECOY_PREPROCESSING = InputPreprocessing((256, 256))
RESIDUAL_GAIN = 10


def plot_metrics(x_label: str, y_label: str, points: Mapping[float, Mapping[str, Metric]]) -> Lines:
    """One curve for each metric that has a value at every x. `points` maps x to its metrics."""
    x_values = sorted(points)
    names = [name for name in points[x_values[0]] if all(name in points[x] for x in x_values)]
    metrics = {name: [points[x][name] for x in x_values] for name in names}
    return plot_metric_curves(x_label, y_label, x_values, metrics)


def plot_distortions(records: DetectionRecords) -> dict[str, Lines]:
    """By title, a plot for each type of distortion that was applied at several strengths."""
    distorted = records.distorted
    return _plot_by_type({name: compute_detection_metrics(distorted[name]) for name in distorted})


def plot_payload_distortions(records: PayloadRecords) -> dict[str, Lines]:
    """`plot_distortions`, for any `ImageWatermark`."""
    distorted = records.distorted
    return _plot_by_type({name: compute_payload_metrics(distorted[name]) for name in distorted})


def _plot_by_type(metrics_by_distortion: Mapping[str, dict[str, Metric]]) -> dict[str, Lines]:
    points_by_type: dict[str, dict[float, dict[str, Metric]]] = defaultdict(dict)
    for name, metrics in metrics_by_distortion.items():
        if curve_point := DistortionChain(name).curve_point:
            distortion, strength = curve_point
            points_by_type[distortion][strength] = metrics
    return {
        f"The watermark after {distortion}": plot_metrics(distortion, "fraction", points)
        for distortion, points in points_by_type.items()
        if len(points) > 1
    }


def render_decoy_figures(codec: Codec, psnr: float | None) -> dict[str, Gallery]:
    """Example images with a watermark at `psnr` that is independent of the key and carrier signs.

    The user's images are never shown: a watermarked one reveals the watermark, and so does the
    original of a copy that is published later. The article codec has no decoy.
    """
    if codec.architecture != "tiled":
        return {}
    public_rng = Random(0)
    decoy_codec = codec.copy_with_random_signs(public_rng, reset=True)
    decoy = Watermark(decoy_codec, Key.random(decoy_codec, public_rng), psnr=psnr)
    return _render_examples(lambda original: decoy.embed(original[None])[0])


def render_photo_decoy(codec: PhotoCodec, psnr: float) -> dict[str, Gallery]:
    """`render_decoy_figures` for the photo watermark, under a public key."""
    public_key = PhotoKey.random(Random(0))
    decoy = PhotoWatermark(public_key, Registry.in_memory(public_key), codec, psnr=psnr)
    return _render_examples(decoy.embed)


def _render_examples(embed: Callable[[np.ndarray], np.ndarray]) -> dict[str, Gallery]:
    """`embed` watermarks one uint8 image (H, W, 3)."""
    examples = ExampleImageSet()
    gallery = Gallery()
    for index in DECOY_IMAGE_INDICES:
        (pixels,) = examples.read(index, index + 1)
        original = DECOY_PREPROCESSING.resize_and_crop(pixels)
        watermarked = embed(original)
        (measured_psnr,) = compute_psnr(original[None], watermarked[None])
        residual = watermarked.astype(np.int16) - original
        amplified = (128 + RESIDUAL_GAIN * residual).clip(0, 255).astype(np.uint8)
        caption = f"amplified ×{RESIDUAL_GAIN}; as strong as your watermark, but independent of it"
        gallery[f"Example image {examples.files[index]}"] = [
            CaptionedImage(original, "original", ""),
            CaptionedImage(watermarked, "with the decoy", f"{measured_psnr:.1f} dB"),
            CaptionedImage(amplified, "decoy", caption),
        ]
    return {DECOY_TITLE: gallery}
