"""Compare a watermark with invisible-watermark.

Without a checkpoint, time the photo watermark against dwtDct, from Python and through the commands.
With a tiled checkpoint, compare PSNR, robustness and throughput with all three methods. Every
method gets the same 8-bit images, and the same binomial test at 1e-6.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from imwatermark import WatermarkDecoder, WatermarkEncoder
from PIL import Image

from advbench.images import InputPreprocessing, open_images
from advbench.images.distortions import parse_distortions
from advbench.images.metrics import compute_psnr
from advbench.runtime.devices import select_device
from advbench.watermark import Codec, Key, PhotoCodec, PhotoWatermark, Watermark
from advbench.watermark.codec.models.hypothesis_tests import compute_binomial_p_value

IMAGE_SIZE = 256
FALSE_ALARM_RATE = 1e-6
DISTORTIONS = ["noise:0.015", "brightness:1.5", "mask:0.5", "jpeg:50", "resize:0.5", "crop:0.8"]
BASELINE_KEY_LENGTHS = {"dwtDct": 64, "dwtDctSvd": 64, "rivaGan": 32}
# The image size and the batch size.
WORKLOADS = ((256, 1), (256, 32), (2048, 1))
SECONDS_PER_MEASUREMENT = 1.5
PHOTO_SIZES = [512, 2048, 4000]


@dataclass(frozen=True)
class Method:
    """Functions of uint8 (N, H, W, 3). `detect` returns each image's bit accuracy and p-value."""

    embed: Callable[[np.ndarray], np.ndarray]
    detect: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def load_advbench_method(checkpoint: str) -> Method:
    codec = Codec.load(checkpoint).to(select_device())
    watermark = Watermark(codec, Key.random(codec))

    def detect(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        detections = watermark.read(pixels)
        return detections.bit_acc, detections.p_value

    return Method(watermark.embed, detect)


def build_baseline_method(name: str, key_length: int) -> Method:
    key = np.random.default_rng(0).integers(0, 2, key_length).tolist()
    encoder = WatermarkEncoder()
    encoder.set_watermark("bits", key)
    decoder = WatermarkDecoder("bits", key_length)

    def embed(pixels: np.ndarray) -> np.ndarray:
        return np.stack([encoder.encode(to_bgr(image), name)[..., ::-1] for image in pixels])

    def detect(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The library rejects small images, so they are resized to the size at embedding.
        if pixels.shape[1] < IMAGE_SIZE:
            pixels = resize_images(pixels, IMAGE_SIZE)
        bits = np.array([decoder.decode(to_bgr(image), name) for image in pixels])
        match_count = (bits == key).sum(1)
        return match_count / key_length, compute_binomial_p_value(match_count, key_length)

    return Method(embed, detect)


def to_bgr(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image[..., ::-1])


def resize_images(pixels: np.ndarray, size: int) -> np.ndarray:
    return np.stack([np.asarray(Image.fromarray(image).resize((size, size))) for image in pixels])


def measure_throughput(function: Callable[[np.ndarray], object], pixels: np.ndarray) -> float:
    """Images per second in the fastest call within `SECONDS_PER_MEASUREMENT`, to three digits."""
    min_seconds = np.inf
    deadline = time.perf_counter() + SECONDS_PER_MEASUREMENT
    while (start_time := time.perf_counter()) < deadline:
        function(pixels)
        min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return float(f"{len(pixels) / min_seconds:.3g}")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_robustness(methods: dict[str, Method], originals: np.ndarray) -> None:
    print(f"{len(originals)} images. Bit accuracy / detection rate")
    print_row("method", "PSNR", "none", *DISTORTIONS)
    for name, method in methods.items():
        torch.manual_seed(0)
        watermarked = method.embed(originals)
        distorted = [distort(watermarked) for distort in parse_distortions(DISTORTIONS).values()]
        cells = [
            f"{bit_accuracy.mean():.3f} / {(p_value <= FALSE_ALARM_RATE).mean():.0%}"
            for bit_accuracy, p_value in map(method.detect, [watermarked, *distorted])
        ]
        print_row(name, f"{compute_psnr(originals, watermarked).mean():.1f}", *cells)


def print_throughput(methods: dict[str, Method], originals: np.ndarray) -> None:
    print("\nImages per second: embed / detect in watermarked / detect in unwatermarked")
    print_row("method", *(f"{batch_size} × {size} px" for size, batch_size in WORKLOADS))
    for name, method in methods.items():
        cells = []
        for size, batch_size in WORKLOADS:
            if name == "rivaGan" and size > 1024:  # Its activations would take many gigabytes.
                cells.append("not run")
                continue
            pixels = resize_images(originals[:batch_size], size)
            watermarked = method.embed(pixels)
            calls = ((method.embed, pixels), (method.detect, watermarked), (method.detect, pixels))
            cells.append(" / ".join(f"{measure_throughput(*call):g}" for call in calls))
        print_row(name, *cells)


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def load_photos(path: str, size: int, count: int, skip: int) -> np.ndarray:
    """`count` images after the first `skip`, resized and cropped to uint8 (N, size, size, 3)."""
    data = open_images(path, limit=skip + count, labels=False, split="all")
    if len(data) < skip + count:
        raise SystemExit(f"{path} holds {len(data)} images, but {skip + count} are needed")
    preprocessing = InputPreprocessing((size, size), interpolation="bicubic")
    return np.stack([*map(preprocessing.resize_and_crop, data.read(skip, skip + count))])


def time_photo_functions(photos: np.ndarray, directory: Path) -> list[str]:
    """Medians over `photos`. The methods alternate, so that both meet the same machine load."""
    codec = PhotoCodec.load().to(select_device())
    watermark = PhotoWatermark.create(directory / "key.json", codec=codec)
    encoder = WatermarkEncoder()
    encoder.set_watermark("bits", [0, 1] * 16)
    warm_up_image = np.ascontiguousarray(photos[0, :IMAGE_SIZE, :IMAGE_SIZE])
    watermark.embed(warm_up_image)
    watermark.detect(warm_up_image[::-1, ::-1] // 2)
    encoder.encode(warm_up_image, "dwtDct")
    durations = [
        (
            measure_seconds(watermark.detect, photo),
            measure_seconds(watermark.embed, photo),  # It includes storing the record.
            measure_seconds(encoder.encode, to_bgr(photo), "dwtDct"),
        )
        for photo in photos
    ]
    search_seconds, seconds, baseline_seconds = np.median(durations, axis=0)
    megapixels = photos.shape[1] * photos.shape[2] / 1e6
    values = (seconds, baseline_seconds, baseline_seconds / seconds, search_seconds / megapixels)
    return [f"{value:.3g}" for value in values]


def time_photo_commands(photos: np.ndarray, directory: Path) -> list[str]:
    """Seconds for one JPEG file and for all. invisible-watermark takes one file per command."""
    paths = [directory / "photos" / f"{index}.jpg" for index in range(len(photos))]
    paths[0].parent.mkdir()
    for path, photo in zip(paths, photos, strict=True):
        Image.fromarray(photo).save(path, quality=95)
    run_command = partial(subprocess.run, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    programs = Path(sys.executable).parent
    command = [programs / "advbench", "experiment=watermark_embed", "payload=17", "logger=none"]
    baseline_command = [programs / "invisible-watermark", "-a", "encode", "-m", "dwtDct"]
    baseline_command += ["-t", "bytes", "-w", "0017", "-o", "copy.jpg"]
    single_seconds = measure_seconds(run_command, [*command, f"data.path={paths[0]}"])
    baseline_seconds = [measure_seconds(run_command, [*baseline_command, path]) for path in paths]
    total_seconds = measure_seconds(run_command, [*command, f"data.path={paths[0].parent}"])
    values = (single_seconds, baseline_seconds[0], total_seconds, sum(baseline_seconds))
    return [f"{value:.3g}" for value in values]


def print_photo_speed(path: str, sizes: list[int], count: int, skip: int) -> None:
    function_titles = ["embed, s", "dwtDct, s", "speedup", "full search, s per megapixel"]
    command_titles = [
        f"{name}, {files}, s"
        for files in ("1 file", f"{count} files")
        for name in ("watermark_embed", "invisible-watermark")
    ]
    tables = {time_photo_functions: function_titles, time_photo_commands: command_titles}
    print(f"{count} square photos, {torch.get_num_threads()} threads")
    for measure, titles in tables.items():
        print()
        print_row("pixels per side", *titles)
        for size in sizes:
            with TemporaryDirectory() as directory:
                print_row(size, *measure(load_photos(path, size, count, skip), Path(directory)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", help="a tiled codec")
    parser.add_argument("images")
    parser.add_argument("--skip", type=int, default=0, help="the number of leading images to omit")
    parser.add_argument("--sizes", type=int, nargs="+", default=PHOTO_SIZES, help="of the photos")
    parser.add_argument("--count", type=int, default=5, help="the number of photos per size")
    options = parser.parse_args()
    if options.checkpoint is None:
        print_photo_speed(options.images, options.sizes, options.count, options.skip)
        return
    preprocessing = InputPreprocessing((IMAGE_SIZE, IMAGE_SIZE), interpolation="bicubic")
    batches = open_images(options.images).iter_batches(preprocessing)
    originals = np.concatenate([pixels for _, pixels in batches])[options.skip :]
    WatermarkEncoder.loadModel()
    methods = {"advbench": load_advbench_method(options.checkpoint)}
    for name, key_length in BASELINE_KEY_LENGTHS.items():
        methods[name] = build_baseline_method(name, key_length)
    print_robustness(methods, originals)
    print_throughput(methods, originals)


if __name__ == "__main__":
    main()
