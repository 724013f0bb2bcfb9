"""The photo watermark: embedding a payload, and detecting it after any similarity transform."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from advbench.errors import InputError, check_argument
from advbench.runtime.devices import use_exact_float32
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.data.validation import check_image_size
from advbench.watermark.codec.models.interface import (
    Detection,
    ImageWatermark,
    Psnr,
    Region,
)
from advbench.watermark.codec.models.payloads import parse_payload
from advbench.watermark.codec.models.photo.carriers import MIN_IMAGE_SIZE, Carriers, get_block_size
from advbench.watermark.codec.models.photo.codec import PhotoCodec
from advbench.watermark.codec.models.photo.content import compute_thumbnail, locate_content
from advbench.watermark.codec.models.photo.decoding import Decoder, Match
from advbench.watermark.codec.models.photo.embedding import add_residual
from advbench.watermark.codec.models.photo.filters import compute_luma
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.registry import Record, Registry
from advbench.watermark.codec.models.photo.synchronization import (
    OFFSETS_PER_CANDIDATE,
    Alignment,
    Synchronizer,
)

# A suspect with a shorter side is not searched.
MIN_SUSPECT_SIZE = 32
# A larger suspect is reduced by an integer factor before the search.
MAX_SEARCH_PIXELS = 9_000_000
# How many of a record's alignments are compared with its thumbnail.
MAX_COMPARISONS_PER_RECORD = 3


@validate_ranges
class PhotoWatermark(ImageWatermark):
    """Embeds the ID of a record that holds the payload and a thumbnail of the original.

    Args:
        key: Determines the watermark.
        registry: The records of `key`.
        codec: None uses the weights that come with the package.
        psnr: The minimum PSNR of watermarked images in dB. None uses `codec.psnr`.
        false_alarm_rate: The largest p-value that counts as a detection.
    """

    def __init__(
        self,
        key: PhotoKey,
        registry: Registry,
        codec: PhotoCodec | None = None,
        *,
        psnr: Psnr | None = None,
        false_alarm_rate: OpenUnitInterval = 1e-6,
    ) -> None:
        self.key = key
        self.registry = registry
        self.codec = codec or PhotoCodec.load()
        self.psnr = psnr or self.codec.psnr
        self.false_alarm_rate = false_alarm_rate
        self._carriers = Carriers(key)
        self._decoder = Decoder(self._carriers, Synchronizer.MAX_ALIGNMENTS + OFFSETS_PER_CANDIDATE)

    @classmethod
    def create(cls, key_file: Path | str, **options: Any) -> Self:
        """Save a new key as `key_file`, with an empty registry beside it. Never overwrites."""
        key = PhotoKey.random()
        watermark = cls(key, Registry.in_memory(key), **options)
        path = Path(key_file).expanduser()
        check_argument(not path.exists(), "key_file", f"{path} exists")
        check_argument(path.parent.is_dir(), "key_file", f"{path.parent} is not a directory")
        watermark.registry = Registry.create(key, key_file)
        key.save(key_file)
        return watermark

    @classmethod
    def load(cls, key_file: Path | str, **options: Any) -> Self:
        """Read `key_file`, and open the registry beside it."""
        key = PhotoKey.load(key_file)
        return cls(key, Registry.open(key, key_file), **options)

    @torch.inference_mode()
    @validate_ranges
    def embed(
        self,
        image: np.ndarray,
        payload: int = 0,
        *,
        source: str | None = None,
        psnr: Psnr | None = None,
    ) -> np.ndarray:
        """Add a record for uint8 `image` (H, W, 3), and return the watermarked copy.

        Args:
            image: At least MIN_IMAGE_SIZE pixels along both axes.
            payload: What `detect` returns for the copy.
            source: The image's name, which `detect` returns too.
            psnr: Overrides the watermark's own.
        """
        height, width = _check_image(image)
        check_image_size(source or "the image", height, width, MIN_IMAGE_SIZE)
        block_size = get_block_size(height, width)
        luma = compute_luma(image, block_size)
        record = Record(parse_payload(payload), height, width, compute_thumbnail(luma), source)
        pattern = self._carriers.render_pattern(self.registry.add(record), *luma.shape)
        device = self.codec.device
        with use_exact_float32(device):
            planes = (plane[None, None].to(device) for plane in (luma, torch.from_numpy(pattern)))
            residual = self.codec.mask(*planes, psnr or self.psnr)[0, 0].cpu()
        return add_residual(image, residual, block_size)

    @torch.inference_mode()
    def detect(self, image: np.ndarray) -> Detection:
        """Test uint8 `image` (H, W, 3). Only one that is not an untransformed copy is searched."""
        height, width = _check_image(image)
        if min(height, width) < MIN_SUSPECT_SIZE:
            return Detection("not detected", p_value=1.0)
        factor = get_block_size(height, width)
        luma = compute_luma(image, factor)
        first = self._test_alignments(
            self._synchronizer.align_untransformed(luma), luma, factor, image
        )
        if first.prediction == "detected":
            return first
        search_factor = math.ceil(math.sqrt(height * width / MAX_SEARCH_PIXELS))
        if search_factor != factor:
            factor = search_factor
            luma = compute_luma(image, factor)
        second = self._test_alignments(
            self._synchronizer.search_alignments(luma), luma, factor, image
        )
        is_only_first = first.prediction == "copied" and second.prediction == "not detected"
        return first if is_only_first else second

    @cached_property
    def _synchronizer(self) -> Synchronizer:
        return Synchronizer(self._carriers, self.codec)

    def _test_alignments(
        self, alignments: list[Alignment], luma: Tensor, factor: int, image: np.ndarray
    ) -> Detection:
        """Decode `alignments` of `luma`, which is `image` reduced by `factor`."""
        matches = self._decoder.find_matches(alignments, self.registry.list_ids())
        matches_by_id: dict[int, list[Match]] = {}
        for match in matches:
            if match.log_p_value <= math.log(self.false_alarm_rate):
                matches_by_id.setdefault(match.record_id, []).append(match)

        confirmed = []
        for record_id, record_matches in matches_by_id.items():
            record = self.registry.get_record(record_id)
            for match in record_matches[:MAX_COMPARISONS_PER_RECORD]:
                corners = locate_content(luma, match, record, self._carriers)
                if corners is not None:
                    confirmed.append((match, record, corners))
                    break
        if not confirmed:
            p_value = _get_p_value(matches[0]) if matches else 1.0
            return Detection("copied" if matches_by_id else "not detected", p_value=p_value)

        match, record, corners = confirmed[0]
        other_payloads = {other.payload for _, other, _ in confirmed} - {record.payload}
        return Detection(
            "detected",
            payload=record.payload,
            p_value=_get_p_value(match),
            bit_acc=match.bit_acc,
            region=_build_region(factor * corners, match.alignment.matrix / factor, record, image),
            source=record.source,
            other_payloads=tuple(sorted(other_payloads)),
        )


def _get_p_value(match: Match) -> float:
    return math.exp(min(match.log_p_value, 0))


def _build_region(
    corners: np.ndarray, matrix: np.ndarray, record: Record, image: np.ndarray
) -> Region:
    """`corners` (4, 2) are in pixels of `image`, which `matrix` maps to tile pixels."""
    bounds = np.stack([corners.min(0), corners.max(0)]).clip(0, image.shape[1::-1])
    left, top, right, bottom = bounds.round().astype(int).ravel().tolist()
    to_image = np.linalg.inv(matrix) / get_block_size(record.height, record.width)
    determinant = float(np.linalg.det(to_image))
    # Mirroring leaves the direction of the y-axis, which points down.
    rotation = math.degrees(math.atan2(to_image[0, 1], to_image[1, 1]))
    return Region(
        (left, top, right, bottom), math.sqrt(abs(determinant)), rotation, determinant < 0
    )


def _check_image(image: np.ndarray) -> tuple[int, int]:
    """The height and the width. Raises an `InputError` unless `image` is uint8 (H, W, 3)."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise InputError(
            "image must be a uint8 array of shape (H, W, 3), got "
            f"{getattr(image, 'dtype', type(image).__name__)} {np.shape(image)}"
        )
    return image.shape[0], image.shape[1]
