"""The watermark of a run, from a given key file or with a new key."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from advbench.runs import Run
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.key import Key
from advbench.watermark.codec.models.kinds import Kind, read_key_kind, select_kind
from advbench.watermark.codec.models.photo.codec import PhotoCodec
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.registry import Registry
from advbench.watermark.codec.models.photo.watermark import PhotoWatermark
from advbench.watermark.codec.models.watermark import Watermark

KEY_FILE = "key.json"


def load_photo_watermark(
    key_file: Path,
    checkpoint: Path | None = None,
    *,
    false_alarm_rate: float = 1e-6,
    psnr: float | None = None,
    device: torch.device | str = "cpu",
) -> PhotoWatermark:
    """The photo watermark of `key_file`, with its registry. Embedding extends that registry.

    Args:
        key_file: A photo key. `select_kind` tells whether it is one.
        checkpoint: A photo codec. None uses the one that comes with the package.
        false_alarm_rate: The largest p-value that counts as a detection.
        psnr: The minimum PSNR of watermarked images in dB. None uses the codec's own.
        device: For the codec.
    """
    key = PhotoKey.load(key_file)
    select_kind(key_file, checkpoint)
    codec = PhotoCodec.load(checkpoint).to(device)
    registry = Registry.open(key, key_file)
    return PhotoWatermark(key, registry, codec, psnr=psnr, false_alarm_rate=false_alarm_rate)


@contextmanager
def open_photo_watermark(
    run: Run,
    key_file: Path | None,
    checkpoint: Path | None,
    false_alarm_rate: float,
    psnr: float | None,
) -> Iterator[PhotoWatermark]:
    """`load_photo_watermark`, but without `key_file` the run first commits a key and a registry.

    A sweep job that runs again keeps its key, since copies with it may already be published. Its
    registry and those of its superseded runs exchange their records, so that the key in each of
    the directories detects all copies, and any directory can be deleted.
    """
    codec = PhotoCodec.load(checkpoint).to(run.device)
    previous_keys = {}
    if key_file is None:
        previous_keys = {path: PhotoKey.load(path) for path in _list_previous_keys(run, "photo")}
        key_file = _commit_photo_key(run, next(iter(previous_keys.values()), None))
    key = PhotoKey.load(key_file)
    previous_registries = [
        Registry.open(key, path) for path in previous_keys if previous_keys[path] == key
    ]
    registry = Registry.open(key, key_file)
    for previous_registry in previous_registries:
        registry.merge(previous_registry)
    yield PhotoWatermark(key, registry, codec, psnr=psnr, false_alarm_rate=false_alarm_rate)
    for previous_registry in previous_registries:
        previous_registry.merge(registry)


def _commit_photo_key(run: Run, previous_key: PhotoKey | None) -> Path:
    """Put a registry and then its key into the run directory, unless a resumed run already has."""
    staged_path = run.artefact(KEY_FILE)
    path = run.output_directory / KEY_FILE
    if not path.exists():
        key = previous_key or PhotoKey.random(run.progress.secret_source())
        registry_name = Registry.get_file_name(key)
        if not path.with_name(registry_name).exists():
            Registry.create(key, staged_path)
            run.commit_artifacts(registry_name)
        key.save(staged_path)
        run.commit_artifacts(KEY_FILE)
    return path


def load_or_create_watermark(
    run: Run, codec: Codec, key_file: Path | None, psnr: float | None
) -> Watermark:
    """Load `key_file`. If it is None, create a key and save it as the run's `key.json`."""
    if key_file:
        return Watermark(codec, Key.load(key_file), psnr=psnr)
    watermark = Watermark(codec, _select_run_key(run, codec), psnr=psnr)
    watermark.key.save(run.artefact(KEY_FILE))
    return watermark


def _select_run_key(run: Run, codec: Codec) -> Key:
    """A sweep job that runs again keeps its key, since copies with it may already be published."""
    new_key = Key.random(codec, run.progress.secret_source())
    if previous_paths := _list_previous_keys(run, "tiled"):
        previous_key = Key.load(previous_paths[0])
        if previous_key.codec_sha256 == new_key.codec_sha256:
            return previous_key
    return new_key


def _list_previous_keys(run: Run, kind: Kind) -> list[Path]:
    return [path for path in run.list_previous_artifacts(KEY_FILE) if read_key_kind(path) == kind]
