"""Listing of image and video files, and decoding of their frames."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from advbench.errors import InputError
from advbench.images.datasets.directory import list_image_files
from advbench.images.decoding import SUFFIXES, read_image, validate_image_files
from advbench.io.fingerprint import record_directory, record_input

# These containers have a frame index. For the others, OpenCV's frame count is a poor estimate.
INDEXED_SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".avi"}
UNINDEXED_SUFFIXES = {".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".flv", ".ogv"}
VIDEO_SUFFIXES = INDEXED_SUFFIXES | UNINDEXED_SUFFIXES
MEDIA_SUFFIXES = SUFFIXES | VIDEO_SUFFIXES


def list_media_files(root: Path) -> list[str]:
    """The sorted paths of the images and videos under `root`, relative to it."""
    record_directory(root, MEDIA_SUFFIXES)
    return sorted(list_image_files(root, MEDIA_SUFFIXES))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def check_image_headers(paths: Iterable[Path]) -> None:
    """Raise `InputError` for an unreadable image, before any file is processed."""
    validate_image_files(path for path in paths if not is_video(path))


def get_mask_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}_mask.png")


def read_frames(path: Path, count: int) -> Iterator[np.ndarray]:
    """Yield up to `count` evenly spaced uint8 (H, W, 3) frames. An image is one frame."""
    if not is_video(path):
        yield read_image(path)
        return
    with _open_video(path) as video:
        length = max(_count_frames(path, video), count)
        selected_indices = {int((index + 0.5) * length / count) for index in range(count)}
        is_empty = True
        # Seeking is inexact in many files, and no faster in short ones.
        for index in range(max(selected_indices) + 1):
            if not video.grab():
                break
            if index in selected_indices:
                is_empty = False
                yield cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)
        if is_empty:
            raise InputError(f"cannot read {path}: it is corrupt, or is not a video")


def _count_frames(path: Path, video: cv2.VideoCapture) -> int:
    if path.suffix.lower() in INDEXED_SUFFIXES:
        return int(video.get(cv2.CAP_PROP_FRAME_COUNT))
    with _open_video(path) as second_capture:
        return sum(iter(second_capture.grab, False))


@contextmanager
def _open_video(path: Path) -> Iterator[cv2.VideoCapture]:
    record_input(path)
    # The path is absolute so that FFmpeg cannot interpret it as a URL.
    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        yield video
    finally:
        video.release()
