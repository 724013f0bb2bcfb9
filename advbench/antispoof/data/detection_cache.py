"""A cache of face detections, which holds no pixels, file names or subject names."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from advbench.antispoof.data.face_detection import BoundingBox
from advbench.io.secrecy import SECRET_DIRECTORY_MODE, SECRET_FILE_MODE, write_secret_file

# Increment it when the detector would return other boxes for the same image.
CACHE_VERSION = 4

Detector = Callable[[np.ndarray], list[BoundingBox]]


@contextmanager
def cache_detections(
    detect: Detector, cache_directory: Path | None, dataset_root: Path
) -> Iterator[Detector]:
    """Yield `detect`, memoized by the hash of the decoded image, in one file per dataset.

    The file is also written after an error or an interruption, so no detection is repeated.
    """
    if cache_directory is None:
        yield detect
        return
    cache_directory = Path(cache_directory).expanduser()
    cache_directory.mkdir(SECRET_DIRECTORY_MODE, parents=True, exist_ok=True)
    root_hash = hashlib.sha256(bytes(dataset_root.resolve())).hexdigest()[:32]
    path = cache_directory / f"boxes-{CACHE_VERSION}-{root_hash}.json"
    boxes_by_hash = _read_boxes(path)
    stored_count = len(boxes_by_hash)

    def detect_with_cache(image: np.ndarray) -> list[BoundingBox]:
        key = _hash_image(image)
        if key not in boxes_by_hash:
            boxes_by_hash[key] = detect(image)
        return boxes_by_hash[key]

    try:
        yield detect_with_cache
    finally:
        if len(boxes_by_hash) > stored_count:
            with write_secret_file(path) as temporary_path:
                temporary_path.write_text(json.dumps(boxes_by_hash.copy()), encoding="ascii")


def _hash_image(image: np.ndarray) -> str:
    digest = hashlib.sha256(repr(image.shape).encode())
    digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()[:32]


def _read_boxes(path: Path) -> dict[str, list[BoundingBox]]:
    """A missing or corrupt file is an empty cache."""
    try:
        # With O_CREAT, the run's fingerprint treats the file as an output and not as an input.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, SECRET_FILE_MODE), "rb") as file:
            entries = json.load(file)
        return {
            key: [BoundingBox(*map(int, box)) for box in boxes] for key, boxes in entries.items()
        }
    except OSError, ValueError, TypeError, AttributeError:
        return {}
