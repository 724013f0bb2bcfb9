"""The experiments `watermark_embed` and `watermark_distortions`."""

import hashlib
from pathlib import Path

import numpy as np

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.images.metrics import compute_psnr
from advbench.results import Result
from advbench.runs import Run
from advbench.runs.console import track_progress
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.threads import map_in_threads
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.data.chunks import iter_chunks, read_chunk, read_image_sizes
from advbench.watermark.codec.data.validation import check_image_size
from advbench.watermark.codec.data.writers import CopyWriter, create_writer
from advbench.watermark.codec.evaluation.evaluator import DetectionEvaluator
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadEvaluator
from advbench.watermark.codec.evaluation.quality import ImageQuality, measure_quality
from advbench.watermark.codec.evaluation.records import EmbeddingRecords
from advbench.watermark.codec.evaluation.results import payloads
from advbench.watermark.codec.evaluation.results.embed import build_embed_result
from advbench.watermark.codec.evaluation.saved_copies import write_copies
from advbench.watermark.codec.models.checked import CheckedWatermark, reject_builtin_settings
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.interface import ImageWatermark, Psnr
from advbench.watermark.codec.models.kinds import select_kind
from advbench.watermark.codec.models.loading import load_or_create_watermark, open_photo_watermark
from advbench.watermark.codec.models.payloads import parse_payload
from advbench.watermark.codec.models.photo.watermark import MIN_IMAGE_SIZE, PhotoWatermark

WATERMARKED_DIRECTORY = "marked"


@validate_ranges
def embed_watermark(
    *,
    run: Run,
    checkpoint: Path | None = None,
    data: ImageSet,
    key_file: Path | None = None,
    payload: object = None,
    psnr: Psnr | None = None,
    distortions: list[str] | None = None,
    false_alarm_rate: OpenUnitInterval = 1e-6,
    watermark: ImageWatermark | None = None,
) -> Result:
    """Write a watermarked copy of each image, and run the detector on the copies as saved.

    Args:
        run: Receives the copies in `marked/`.
        checkpoint: A codec of any kind. None is the photo codec that comes with the package.
        data: The original images.
        key_file: None creates a key, and saves it as `key.json`.
        payload: What `parse_payload` accepts. The launcher would convert 17.0 to an `int`.
        psnr: The PSNR of the copies in dB. None uses the codec's own.
        distortions: Names like "jpeg:50". Detection is also measured after each of them.
        false_alarm_rate: The largest p-value that counts as a detection.
        watermark: A user's own, in place of a codec and a key.
    """
    parsed_payload = parse_payload(payload)
    directory = run.artefact(WATERMARKED_DIRECTORY)
    if watermark is not None:
        reject_builtin_settings(
            false_alarm_rate, checkpoint=checkpoint, key_file=key_file, psnr=psnr
        )
        checked_watermark = CheckedWatermark(watermark)
        evaluator = PayloadEvaluator(distortions)
        writer = create_writer(data, directory, min_size=1)
        sizes = read_image_sizes(data)
        return _embed_payload(
            run, checked_watermark, parsed_payload, data, sizes, writer, evaluator
        )

    if checkpoint and select_kind(key_file, checkpoint) == "tiled":
        problem = "a tiled or article codec has none; remove payload=, or remove checkpoint="
        check_argument(payload is None, "payload", problem)
        bit_evaluator = DetectionEvaluator(false_alarm_rate, distortions)
        return _embed_key_bits(run, checkpoint, key_file, psnr, data, bit_evaluator)

    # The inputs are checked first, because a run that has committed a key cannot be replaced.
    select_kind(key_file, checkpoint)
    evaluator = PayloadEvaluator(distortions)
    sizes = read_image_sizes(data)
    smallest_index = int(sizes.min(1).argmin())
    height, width = sizes[smallest_index]
    hint = "; smaller images need a checkpoint from watermark_train codec=tiled"
    check_image_size(data.files[smallest_index], height, width, MIN_IMAGE_SIZE, hint)
    writer = create_writer(data, directory, MIN_IMAGE_SIZE, is_luma_only=True)
    with open_photo_watermark(run, key_file, checkpoint, false_alarm_rate, psnr) as photo_watermark:
        return _embed_payload(run, photo_watermark, parsed_payload, data, sizes, writer, evaluator)


def _embed_payload(
    run: Run,
    watermark: PhotoWatermark | CheckedWatermark,
    payload: int,
    data: ImageSet,
    sizes: np.ndarray,
    writer: CopyWriter,
    evaluator: PayloadEvaluator,
) -> Result:
    min_psnr = watermark.psnr if isinstance(watermark, PhotoWatermark) else None
    data_hash = hashlib.sha256()

    def embed_image(index: int, original: np.ndarray, psnr: float | None) -> np.ndarray:
        if isinstance(watermark, PhotoWatermark):
            return watermark.embed(original, payload, source=str(data.files[index]), psnr=psnr)
        return watermark.embed(original, payload)

    def save_chunk(chunk: range) -> tuple[list[np.ndarray], list[ImageQuality]]:
        """The originals are freed on return, before the detector allocates anything."""
        originals = dict(zip(chunk, read_chunk(data, chunk, data_hash.update), strict=True))
        copies = write_copies(writer, originals, embed_image, min_psnr)
        measured = map_in_threads(lambda i: measure_quality(originals[i], copies[i]), chunk)
        return [*copies.values()], [*measured]

    qualities = []
    with track_progress("embedding", len(data)) as advance:
        for chunk in iter_chunks(sizes):
            saved_copies, chunk_qualities = save_chunk(chunk)
            qualities += chunk_qualities
            while saved_copies:
                evaluator.update(watermark, saved_copies.pop(0), payload)
                advance(1)
    return payloads.build_embed_result(
        evaluator.compute(),
        qualities,
        watermark,
        data,
        data_hash.hexdigest(),
        copy_directory=run.output_directory / WATERMARKED_DIRECTORY,
    )


def _embed_key_bits(
    run: Run,
    checkpoint: Path,
    key_file: Path | None,
    psnr: float | None,
    data: ImageSet,
    evaluator: DetectionEvaluator,
) -> Result:
    """Embed with a tiled or article codec."""
    codec = Codec.load(checkpoint).to(run.device)
    watermark = load_or_create_watermark(run, codec, key_file, psnr)
    writer = create_writer(data, run.artefact(WATERMARKED_DIRECTORY), codec.size)
    psnr_batches = []
    data_hash = hashlib.sha256()
    with track_progress("embedding", len(data)) as advance, retain_freed_memory():
        for batch_slice, originals in data.iter_same_size_batches():
            saved_copies = writer.write_batch(batch_slice, originals, watermark.embed(originals))
            evaluator.update(watermark, saved_copies)
            psnr_batches.append(compute_psnr(originals, saved_copies))
            data_hash.update(originals.data)
            advance(len(originals))

    return build_embed_result(
        EmbeddingRecords(data.files, np.concatenate(psnr_batches), evaluator.compute()),
        watermark,
        data,
        data_hash.hexdigest(),
        copy_directory=run.output_directory / WATERMARKED_DIRECTORY,
        is_new_key=key_file is None,
    )
