"""Writers for watermarked copies, in the layout and the file formats of their originals."""

import shutil
import threading
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image, ImageOps

from advbench.errors import InputError, get_first_line
from advbench.images import ImageSet
from advbench.images.datasets.directory import ImageFileSet
from advbench.images.decoding import PILLOW_ERRORS, iter_strips, open_image, read_image
from advbench.runtime.threads import map_in_threads
from advbench.watermark.codec.data.chunks import expand_to_rgb
from advbench.watermark.codec.data.metadata.files import read_metadata, save_image
from advbench.watermark.codec.data.spill import SpilledImage
from advbench.watermark.codec.data.validation import check_image_size

# Pillow's encoder options, by format.
LOSSLESS_OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 1},
    "WEBP": {"lossless": True, "method": 0},
    "TIFF": {"compression": "tiff_lzw"},
    "BMP": {},
    "PPM": {},
}
# Chroma is not subsampled, since it holds the tiled watermark, and would cost PSNR.
LOSSY_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"subsampling": "4:4:4"},
    "AVIF": {"subsampling": "4:4:4"},
    "HEIF": {},  # 4:2:0, the only subsampling that every HEIC viewer decodes
    "GIF": {},
}
# Below this size, the watermark is in the highest frequencies, which a lower quality discards.
SMALL_IMAGE_SIZE = 128
SMALL_IMAGE_OPTIONS = {"quality": 100, "subsampling": "4:4:4"}
# The encoder qualities that are tried until a copy reaches its PSNR. GIF ignores the quality.
QUALITIES = {"JPEG": (95, 98, 100), "AVIF": (95, 100), "HEIF": (95, 100), "GIF": (95,)}
GRAYSCALE_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")

type CopyWriter = ImageFileWriter | Hdf5Writer


def create_writer(
    data: ImageSet, directory: Path, min_size: int, *, is_luma_only: bool = False
) -> CopyWriter:
    """A writer into the new `directory`.

    Args:
        data: The originals.
        directory: Receives the copies.
        min_size: Image files must have this many pixels on both axes.
        is_luma_only: Whether the watermark adds no color, so that grayscale originals can have
            grayscale copies.
    """
    if isinstance(data, ImageFileSet):
        return ImageFileWriter(data, directory, min_size, is_luma_only)
    return Hdf5Writer(data, directory, is_luma_only)


class ImageFileWriter:
    """Writes one file per original, after checking that every original can have a copy."""

    def __init__(
        self, data: ImageFileSet, directory: Path, min_size: int, is_luma_only: bool
    ) -> None:
        self._data = data
        self._directory = directory
        self._is_luma_only = is_luma_only
        self._formats = []
        for file in data.files[: len(data)]:
            if not (directory / file).resolve().is_relative_to(directory.resolve()):
                raise InputError(
                    f"{file} is outside {data.root}, so its copy has no path in marked/"
                )
            self._formats.append(_check_source(data.root, file, min_size))
        directory.mkdir()
        if data.table and len(data) == len(data.files):
            shutil.copy(data.table, directory)

    def list_qualities(self, index: int) -> tuple[int, ...]:
        """The encoder qualities for the copy of image `index`, ascending. Empty if lossless."""
        return QUALITIES.get(self._formats[index], ())

    def write_batch(
        self, batch_slice: slice, originals: np.ndarray, watermarked: np.ndarray
    ) -> np.ndarray:
        """Save uint8 `watermarked` (N, H, W, 3), and return the pixels that the files decode to."""

        def write_copy(job: tuple[int, np.ndarray, np.ndarray]) -> np.ndarray:
            exact_copy = self.write_image(*job)
            return self.read_image(job[0]) if exact_copy is None else exact_copy

        indices = range(batch_slice.start, batch_slice.stop)
        jobs = zip(indices, originals, watermarked, strict=True)
        return np.stack([*map_in_threads(write_copy, jobs)])

    def write_image(
        self,
        index: int,
        original: np.ndarray | SpilledImage,
        watermarked: np.ndarray,
        quality: int | None = None,
    ) -> np.ndarray | None:
        """Save uint8 `watermarked` (H, W, 3). Returns it if the file decodes to it, else None.

        `quality` overrides the default of a lossy format.
        """
        file = self._data.files[index]
        file_format = self._formats[index]
        with open_image(self._data.root / file) as source:
            metadata = read_metadata(source, self._data.root / file)
            is_grayscale = self._is_luma_only and source.mode in GRAYSCALE_MODES
            options = _get_display_options(source, is_grayscale)
            has_alpha = source.has_transparency_data
            if has_alpha:
                image = _add_residual(source, original, watermarked)
                image = image.convert("LA") if is_grayscale else image
            else:
                image = Image.fromarray(watermarked[..., 0] if is_grayscale else watermarked)
            is_lossy = file_format in LOSSY_OPTIONS
            if is_lossy:
                is_small = min(image.size) < SMALL_IMAGE_SIZE
                options |= SMALL_IMAGE_OPTIONS if is_small else {"quality": quality or 95}
            options |= (LOSSLESS_OPTIONS | LOSSY_OPTIONS)[file_format]
            path = self._directory / file
            path.parent.mkdir(parents=True, exist_ok=True)
            save_image(image, path, file_format, metadata, options)
        return None if is_lossy or has_alpha else watermarked

    def read_image(self, index: int) -> np.ndarray:
        """The saved copy of image `index`, as uint8 (H, W, 3)."""
        return read_image(self._directory / self._data.files[index])


class Hdf5Writer:
    """Writes a dataset that has no image files as one HDF5 file, with its labels.

    Its methods are those of `ImageFileWriter`, and it is lossless.
    """

    def __init__(self, data: ImageSet, directory: Path, is_luma_only: bool) -> None:
        source = Path(data.source)
        directory.mkdir()
        self._path = directory / (source.name if source.is_file() else "images.h5")
        self._files = data.files
        self._image_count = len(data)
        self._lock = threading.Lock()
        self._channel_count = 3
        if is_luma_only:
            batches = data.iter_same_size_batches()
            self._channel_count = 3 if any(pixels.shape[3] == 3 for _, pixels in batches) else 1
        with h5py.File(self._path, "x") as file:
            for name, column in (("labels", data.stored_labels), ("targets", data.targets)):
                if column is not None:
                    file[name] = column[: len(data)]
            if data.class_names and "labels" in file:
                file["labels"].attrs["names"] = list(data.class_names)

    def list_qualities(self, _index: int) -> tuple[int, ...]:
        return ()

    def write_batch(
        self, batch_slice: slice, _originals: object, watermarked: np.ndarray
    ) -> np.ndarray:
        pixels = watermarked[..., : self._channel_count]
        shape = (self._image_count, *pixels.shape[1:])
        with self._lock, h5py.File(self._path, "r+") as file:
            if "images" in file and file["images"].shape != shape:
                raise InputError(
                    f"{self._files[batch_slice.start]} differs in size from the other images, so "
                    "the copies do not fit into one HDF5 file; save the originals as image files"
                )
            file.require_dataset("images", shape, np.uint8)[batch_slice] = pixels
        return watermarked

    def write_image(
        self, index: int, _original: object, watermarked: np.ndarray, _quality: int | None = None
    ) -> np.ndarray:
        return self.write_batch(slice(index, index + 1), None, watermarked[None])[0]

    def read_image(self, index: int) -> np.ndarray:
        with self._lock, h5py.File(self._path) as file:
            return expand_to_rgb(file["images"][index])


def _add_residual(
    source: Image.Image, original: np.ndarray | SpilledImage, watermarked: np.ndarray
) -> Image.Image:
    """`source` as upright RGBA, plus the residual, as `original` was composited on white.

    It modifies `source`, so that a large image is not copied.
    """
    ImageOps.exif_transpose(source, in_place=True)
    image = source if source.mode == "RGBA" else source.convert("RGBA")
    for rows, strip in iter_strips(image):
        rgba = np.array(strip, np.int16)
        rgba[..., :3] += watermarked[rows].astype(np.int16) - original[rows]
        image.paste(Image.fromarray(rgba.clip(0, 255).astype(np.uint8)), (0, rows.start))
    # A new image on the same buffer has none of the metadata, which encoders would copy.
    image = image._new(image.im)
    image.info = {}
    return image


def _check_source(root: Path, file: str, min_size: int) -> str:
    """The format of the copy. Raises an `InputError` if `file` is unreadable, animated or small."""
    with open_image(root / file) as image:
        file_format = "JPEG" if image.format == "MPO" else str(image.format)
        width, height = image.size
        try:
            frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            read_metadata(image, root / file)
        except PILLOW_ERRORS as error:  # They include the InputError for malformed XMP.
            raise InputError(f"cannot read {root / file}: {get_first_line(error)}") from error
    if frame_count > 1:
        raise InputError(f"{file} has {frame_count} frames; save each as a separate image")
    check_image_size(file, height, width, min_size)
    return file_format


def _get_display_options(source: Image.Image, is_grayscale: bool) -> dict[str, Any]:
    """The color profile and the resolution."""
    keys = ["dpi", "nclx_profile"]
    options = {key: source.info[key] for key in keys if key in source.info}
    has_same_color_space = is_grayscale or source.mode in ("RGB", "RGBA", "P")
    if has_same_color_space and source.info.get("icc_profile"):
        options["icc_profile"] = source.info["icc_profile"]
    return options
