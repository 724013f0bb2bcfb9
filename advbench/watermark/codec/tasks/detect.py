"""The experiment `watermark_detect`."""

import hashlib
from pathlib import Path

from advbench.errors import ConfigError
from advbench.images import ImageSet
from advbench.results import Result
from advbench.runs import Run
from advbench.runs.console import track_progress
from advbench.runtime.allocator import retain_freed_memory
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.data.chunks import iter_chunks, read_chunk, read_image_sizes
from advbench.watermark.codec.evaluation.evaluator import DetectionEvaluator
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadEvaluator
from advbench.watermark.codec.evaluation.results.common import add_commitment_check
from advbench.watermark.codec.evaluation.results.detect import build_result
from advbench.watermark.codec.evaluation.results.payloads import build_detect_result
from advbench.watermark.codec.models.checked import CheckedWatermark, reject_builtin_settings
from advbench.watermark.codec.models.interface import ImageWatermark
from advbench.watermark.codec.models.kinds import select_kind
from advbench.watermark.codec.models.loading import load_photo_watermark
from advbench.watermark.codec.models.photo.watermark import PhotoWatermark
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.common.commitment import check_commitment


@validate_ranges
def detect_watermark(
    *,
    run: Run,
    checkpoint: Path | None = None,
    key_file: Path | None = None,
    data: ImageSet,
    commitment: str | None = None,
    distortions: list[str] | None = None,
    false_alarm_rate: OpenUnitInterval = 1e-6,
    watermark: ImageWatermark | None = None,
) -> Result:
    """Test each image for the watermark, and all of them together.

    Args:
        run: Provides the device.
        checkpoint: The codec. A key of the photo watermark needs none.
        key_file: The key that the images may have been watermarked with.
        data: The suspect images.
        commitment: What embedding printed. The run fails unless it is that of `key_file`.
        distortions: Names like "jpeg:50". Detection is also measured after each of them.
        false_alarm_rate: The largest p-value that counts as a detection.
        watermark: A user's own, in place of a codec and a key.
    """
    if watermark is not None:
        reject_builtin_settings(
            false_alarm_rate, checkpoint=checkpoint, key_file=key_file, commitment=commitment
        )
        return _detect_payloads(run, CheckedWatermark(watermark), data, distortions)
    if key_file is None:
        raise ConfigError("key_file", "needs a value; add key_file=...")

    builtin: Watermark | PhotoWatermark
    if select_kind(key_file, checkpoint) == "tiled" and checkpoint:
        builtin = Watermark.load(checkpoint, key_file, run.device)
    else:
        builtin = load_photo_watermark(
            key_file, checkpoint, false_alarm_rate=false_alarm_rate, device=run.device
        )
    if commitment is not None:
        check_commitment(commitment, builtin.key.commitment)
    if isinstance(builtin, PhotoWatermark):
        result = _detect_payloads(run, builtin, data, distortions)
    else:
        evaluator = DetectionEvaluator(false_alarm_rate, distortions)
        result = _detect_key_bits(run, builtin, data, evaluator)
    return add_commitment_check(result, builtin.key.commitment, is_checked=commitment is not None)


def _detect_payloads(
    run: Run,
    watermark: PhotoWatermark | CheckedWatermark,
    data: ImageSet,
    distortions: list[str] | None,
) -> Result:
    evaluator = PayloadEvaluator(distortions)
    sizes = read_image_sizes(data)
    data_hash = hashlib.sha256()
    with track_progress("detecting", len(data)) as advance:
        for chunk in iter_chunks(sizes):
            images = read_chunk(data, chunk, data_hash.update)
            while images:  # No image stays allocated while the next chunk is decoded.
                evaluator.update(watermark, images.pop(0))
                advance(1)
    return build_detect_result(
        evaluator.compute(),
        watermark,
        data,
        data_hash.hexdigest(),
        shorter_sides=sizes.min(1),
        run_directory=run.output_directory,
    )


def _detect_key_bits(
    run: Run, watermark: Watermark, data: ImageSet, evaluator: DetectionEvaluator
) -> Result:
    """Detect with a tiled or article codec."""
    data_hash = hashlib.sha256()
    with track_progress("detecting", len(data)) as advance, retain_freed_memory():
        for _, pixels in data.iter_same_size_batches():
            evaluator.update(watermark, pixels)
            data_hash.update(pixels.data)
            advance(len(pixels))
    records = evaluator.compute()
    return build_result(records, watermark.codec, data, data_hash.hexdigest(), run.output_directory)
