"""Measure the photo watermark: its quality, its payloads and regions, and its false alarms.

All images share one key and one registry, and each gets a random payload. Every distortion is
followed by JPEG 85. `--false-alarms` searches the unwatermarked images instead, and also compares
the uncorrected p-value of each alignment and codeword with its nominal rate. `--removal` runs the
attack of someone who knows the design and has one copy, but no key.
"""

import argparse
import math
from collections import Counter
from collections.abc import Iterator
from random import Random

import numpy as np
import torch

from advbench.images import ImageSet, open_images
from advbench.images.distortions import DistortionChain
from advbench.images.metrics import compute_ciede2000, compute_psnr, compute_ssim
from advbench.watermark import PhotoCodec, PhotoKey, PhotoWatermark
from advbench.watermark.codec.models.photo.carriers import (
    CARRIER_COUNT,
    TILE_SIZE,
    Carriers,
    get_block_size,
    unpack_signs,
)
from advbench.watermark.codec.models.photo.decoding import MIN_Z_SCORE, compute_log_tail_bound
from advbench.watermark.codec.models.photo.embedding import add_residual
from advbench.watermark.codec.models.photo.filters import compute_luma
from advbench.watermark.codec.models.photo.registry import Registry
from advbench.watermark.codec.models.photo.synchronization import Synchronizer, fold_tiles

# "ANGLE", "TURNS" and "SCALE" are drawn for each image.
DISTORTIONS = [
    *("jpeg:50", "grayscale", "mirror", "turn:TURNS", "border:0.1", "caption:0.1"),
    *("resize:0.5", "area:0.5", "rotate:ANGLE", "screenshot:SCALE", "collage:2"),
]
MIN_REGION_OVERLAP = 0.5
NULL_CODEWORD_COUNT = 100_000
NOMINAL_RATES = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)


def iter_images(data: ImageSet) -> Iterator[np.ndarray]:
    for _, batch in data.iter_same_size_batches():
        yield from batch


def distort_image(name: str, image: np.ndarray, rng: Random) -> tuple[np.ndarray, np.ndarray]:
    """The distorted image, and the box of the original in it."""
    name = name.replace("ANGLE", f"{rng.uniform(0, 360):.2f}")
    name = name.replace("TURNS", str(rng.randint(1, 3)))
    name = name.replace("SCALE", f"{rng.uniform(0.5, 0.9):.3f}")
    images, boxes = DistortionChain(f"{name}+jpeg:85").apply_with_boxes(image[None])
    return images[0], boxes[0]


def compute_box_overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The intersection over the union of two boxes."""
    size = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    intersection = size.clip(0).prod()
    total = sum((box[2:] - box[:2]).prod() for box in (first, second))
    return float(intersection / (total - intersection))


def study_copies(watermark: PhotoWatermark, data: ImageSet, distortions: list[str]) -> None:
    rng = Random(0)
    quality_metrics = (compute_psnr, compute_ssim, compute_ciede2000)
    quality = []
    counts: dict[str, Counter[str]] = {name: Counter() for name in distortions}
    overlaps: dict[str, list[float]] = {name: [] for name in distortions}
    for image in iter_images(data):
        payload = rng.getrandbits(32)
        copy = watermark.embed(image, payload)
        quality.append([compute(image[None], copy[None])[0] for compute in quality_metrics])
        for name in distortions:
            suspect, box = distort_image(name, copy, rng)
            detection = watermark.detect(suspect)
            counts[name]["copied"] += detection.prediction == "copied"
            reported_payloads = {detection.payload, *detection.other_payloads}
            counts[name]["wrong"] += bool(reported_payloads - {None, payload})
            if detection.region and detection.payload == payload:
                overlaps[name].append(compute_box_overlap(np.array(detection.region.box), box))

    print(f"{len(data)} images\n| metric | minimum | mean | maximum |")
    for name, values in zip(("PSNR", "SSIM", "CIEDE2000"), np.transpose(quality), strict=True):
        print(f"| {name} | {values.min():.3f} | {values.mean():.3f} | {values.max():.3f} |")
    print("| distortion | exact payload | and region | mean overlap | copied | wrong payload |")
    for name, values in overlaps.items():
        region_count = sum(overlap >= MIN_REGION_OVERLAP for overlap in values)
        print(
            f"| `{name}` | {len(values)} | {region_count} | {np.mean(values or [0]):.2f} "
            f"| {counts[name]['copied']} | {counts[name]['wrong']} |"
        )


@torch.inference_mode()
def study_false_alarms(watermark: PhotoWatermark, data: ImageSet) -> None:
    """Each original is searched with its own record in the registry, which is the worst case."""
    carriers = Carriers(watermark.key)
    synchronizer = Synchronizer(carriers, watermark.codec)
    signs = unpack_signs(carriers.derive_codewords([*range(NULL_CODEWORD_COUNT)]))
    alarm_count = 0
    test_count = 0
    log_p_values = []
    for image in iter_images(data):
        watermark.embed(image)
        alarm_count += watermark.detect(image).prediction != "not detected"
        for alignment in synchronizer.search_alignments(compute_luma(image, 1)):
            bits = alignment.soft_bits
            candidates = signs[signs @ bits > MIN_Z_SCORE * np.linalg.norm(bits)]
            log_p_values += [compute_log_tail_bound(row * bits) for row in candidates]
            test_count += len(signs)

    print(f"{alarm_count} alarms in {len(data)} images; {test_count:,} uncorrected tests")
    print("| nominal rate | allowed | observed |")
    for rate in NOMINAL_RATES:
        observed_count = sum(value <= math.log(rate) for value in log_p_values)
        print(f"| {rate:g} | {rate * test_count:,.1f} | {observed_count:,} |")


@torch.inference_mode()
def remove_watermark(image: np.ndarray, codec: PhotoCodec) -> np.ndarray:
    """An attack with no key: subtract the strongest sinusoids that repeat with the tile."""
    block_size = get_block_size(image.shape[0], image.shape[1])
    luma = compute_luma(image, block_size)[None, None]
    spectrum = torch.fft.rfft2(fold_tiles(codec.suppressor(luma)[0, 0]))
    is_carrier = spectrum.abs() >= spectrum.abs().flatten().topk(CARRIER_COUNT).values[-1]
    tile = torch.fft.irfft2(spectrum.sgn() * is_carrier)
    height, width = luma.shape[2:]
    pattern = tile.tile(height // TILE_SIZE + 1, width // TILE_SIZE + 1)[:height, :width]
    residual = codec.mask(luma, -pattern[None, None] / tile.std(), codec.psnr)
    return add_residual(image, residual[0, 0], block_size)


def study_removal(watermark: PhotoWatermark, data: ImageSet) -> None:
    detected_count = 0
    psnr_values = []
    for image in iter_images(data):
        attacked = remove_watermark(watermark.embed(image), watermark.codec)
        psnr_values.append(compute_psnr(image[None], attacked[None])[0])
        suspect, _ = distort_image("jpeg:85", attacked, Random(0))
        detected_count += watermark.detect(suspect).prediction == "detected"
    print(f"{detected_count} of {len(data)} still detected, at {np.mean(psnr_values):.1f} dB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="unwatermarked photos")
    parser.add_argument("--limit", type=int, help="the maximum number of images")
    parser.add_argument("--checkpoint", help="by default, the weights that come with the package")
    parser.add_argument("--distortions", nargs="+", default=DISTORTIONS)
    parser.add_argument("--false-alarms", action="store_true")
    parser.add_argument("--removal", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    key = PhotoKey.random(Random(0))
    watermark = PhotoWatermark(key, Registry.in_memory(key), PhotoCodec.load(options.checkpoint))
    data = open_images(options.images, limit=options.limit, labels=False, split="all")
    if options.false_alarms:
        study_false_alarms(watermark, data)
    elif options.removal:
        study_removal(watermark, data)
    else:
        study_copies(watermark, data, options.distortions)


if __name__ == "__main__":
    main()
