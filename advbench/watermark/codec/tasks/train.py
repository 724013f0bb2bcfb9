"""The experiment `watermark_train`."""

import hashlib
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
import torch

from advbench.errors import InputError, check_argument
from advbench.images import ImageSet
from advbench.images.metrics import compute_psnr
from advbench.results import Result
from advbench.runs import Run
from advbench.runs.console import track_progress
from advbench.training.trainer import Training
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.data.chunks import (
    expand_to_rgb,
    iter_chunks,
    read_chunk,
    read_image_sizes,
)
from advbench.watermark.codec.data.validation import check_image_size
from advbench.watermark.codec.evaluation.evaluator import DetectionEvaluator
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadEvaluator
from advbench.watermark.codec.evaluation.quality import measure_quality
from advbench.watermark.codec.evaluation.records import EmbeddingRecords
from advbench.watermark.codec.evaluation.results import payloads
from advbench.watermark.codec.evaluation.results.embed import build_train_result
from advbench.watermark.codec.models.interface import MAX_PAYLOAD
from advbench.watermark.codec.models.key import Key
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.registry import Registry
from advbench.watermark.codec.models.photo.watermark import MIN_IMAGE_SIZE, PhotoWatermark
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.codec.training.config import CodecTrainingConfig
from advbench.watermark.codec.training.photo_config import PhotoTrainingConfig
from advbench.watermark.codec.training.selection import AutoCodecConfig

CHECKPOINT_FILE = "model.ckpt"
TEST_FRACTION = 0.1
MAX_TEST_IMAGES = 1000
# Each takes at least one full search.
MAX_TEST_PHOTOS = 50


@validate_ranges
def train_codec(
    *,
    run: Run,
    trainer: Training,
    codec: CodecTrainingConfig | PhotoTrainingConfig | AutoCodecConfig,
    data: ImageSet,
    distortions: list[str],
    false_alarm_rate: OpenUnitInterval = 1e-6,
) -> Result:
    """Train a codec, and test it on held-out 8-bit images with keys that depend on the seed.

    Args:
        run: Receives the codec as `model.ckpt`.
        trainer: The duration and the batch size of training.
        codec: The architecture and the training hyperparameters.
        data: The training and test images.
        distortions: Names like "jpeg:50". Detection is also measured after each of them.
        false_alarm_rate: The largest p-value that counts as a detection.
    """
    notes = []
    if isinstance(codec, AutoCodecConfig):
        codec, note = codec.select_codec(data)
        notes.append(note)
    if isinstance(codec, PhotoTrainingConfig):
        return _train_photo_codec(run, trainer, codec, data, distortions, false_alarm_rate, notes)
    return _train_tiled_codec(run, trainer, codec, data, distortions, false_alarm_rate, notes)


def _train_photo_codec(
    run: Run,
    trainer: Training,
    codec: PhotoTrainingConfig,
    data: ImageSet,
    distortions: list[str],
    false_alarm_rate: float,
    notes: list[str],
) -> Result:
    evaluator = PayloadEvaluator(distortions)
    unwatermarked_evaluator = PayloadEvaluator()
    sizes = read_image_sizes(data)
    usable_indices = np.flatnonzero(sizes.min(1) >= MIN_IMAGE_SIZE).tolist()
    if skipped_count := len(data) - len(usable_indices):
        note = f"Images with a side below {MIN_IMAGE_SIZE} pixels are left out: {skipped_count:,}"
        check_argument(
            len(usable_indices) > 1, "codec", f"{note} of {len(data):,}; use codec=tiled"
        )
        notes = [*notes, f"{note}."]
    test_indices = _select_test_indices(data, usable_indices, MAX_TEST_PHOTOS, run.seed)
    training_indices = {*usable_indices} - {*test_indices}
    data_hash = hashlib.sha256()

    def iter_training_images() -> Iterator[np.ndarray]:
        for chunk in iter_chunks(sizes):
            for index, image in zip(chunk, read_chunk(data, chunk, data_hash.update), strict=True):
                if index in training_indices:
                    yield image

    checkpoint = run.artefact(CHECKPOINT_FILE)
    trained_codec = codec.train(run, trainer, iter_training_images(), len(training_indices))
    trained_codec.save(checkpoint)
    run.commit_artifacts(checkpoint.name)

    rng = Random(run.seed)
    key = PhotoKey.random(rng)
    registry = Registry.in_memory(key)
    watermark = PhotoWatermark(key, registry, trained_codec, false_alarm_rate=false_alarm_rate)
    qualities = []
    with track_progress("testing", len(test_indices)) as advance:
        for index in test_indices:
            (original,) = map(expand_to_rgb, data.read(index, index + 1))
            payload = rng.randint(0, MAX_PAYLOAD)
            watermarked = watermark.embed(original, payload)
            qualities.append(measure_quality(original, watermarked))
            evaluator.update(watermark, watermarked, payload)
            unwatermarked_evaluator.update(watermark, original)
            advance(1)
    return payloads.build_train_result(
        evaluator.compute(),
        qualities,
        unwatermarked_evaluator.compute(),
        watermark,
        data,
        data_hash.hexdigest(),
        test_files=[data.files[index] for index in test_indices],
        notes=[*notes, _describe_split(len(usable_indices), len(test_indices))],
    )


def _train_tiled_codec(
    run: Run,
    trainer: Training,
    codec: CodecTrainingConfig,
    data: ImageSet,
    distortions: list[str],
    false_alarm_rate: float,
    notes: list[str],
) -> Result:
    """Also trains the article codec. Each test image has its own random key."""
    evaluator = DetectionEvaluator(false_alarm_rate, distortions)
    unwatermarked_evaluator = DetectionEvaluator(false_alarm_rate)
    test_indices = _select_test_indices(data, range(len(data)), MAX_TEST_IMAGES, run.seed)
    data_hash = hashlib.sha256()

    def iter_training_images() -> Iterator[np.ndarray]:
        for batch_slice, pixels in data.iter_same_size_batches():
            height, width = pixels.shape[1:3]
            check_image_size(data.files[batch_slice.start], height, width, codec.size)
            data_hash.update(pixels.data)
            yield from pixels[~np.isin(range(batch_slice.start, batch_slice.stop), test_indices)]

    checkpoint = run.artefact(CHECKPOINT_FILE)
    trained_codec = codec.train(run, trainer, iter_training_images(), len(data) - len(test_indices))
    saved_codec = trained_codec.copy_with_random_signs(run.progress.secret_source())
    saved_codec.save(checkpoint)
    run.commit_artifacts(checkpoint.name)

    # The test uses the codec without its secret signs, so that the seed determines the metrics.
    codec_sha256 = trained_codec.sha256
    psnr_batches = []
    for index in test_indices:
        original = np.stack([*data.read(index, index + 1)])
        bits = "".join(map(str, torch.randint(2, (codec.bits,)).tolist()))
        watermark = Watermark(trained_codec, Key(bits, codec_sha256))
        watermarked = watermark.embed(original)
        evaluator.update(watermark, watermarked)
        unwatermarked_evaluator.update(watermark, original)
        psnr_batches.append(compute_psnr(original, watermarked))

    test_files = [data.files[index] for index in test_indices]
    records = EmbeddingRecords(test_files, np.concatenate(psnr_batches), evaluator.compute())
    unwatermarked = unwatermarked_evaluator.compute()
    notes = [*notes, _describe_split(len(data), len(test_indices))]
    return build_train_result(
        records, unwatermarked, saved_codec, data, data_hash.hexdigest(), notes
    )


def _select_test_indices(
    data: ImageSet, indices: Sequence[int], max_count: int, seed: int
) -> list[int]:
    """A sorted random subset of `indices`, which are those of the usable images of `data`."""
    if len(indices) < 2:
        raise InputError(f"{data.source} has one image; training and testing need at least two")
    count = min(max(round(TEST_FRACTION * len(indices)), 1), max_count)
    positions = np.random.default_rng(seed).choice(len(indices), count, replace=False)
    return sorted(indices[position] for position in positions.tolist())


def _describe_split(image_count: int, test_count: int) -> str:
    return (
        f"Training images: {image_count - test_count:,}. Test images: {test_count:,}, at their own "
        "sizes and quantized to 8 bits."
    )
