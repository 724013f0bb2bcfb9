"""Time the loading of a face dataset and prediction on its files, and count non-responses.

Times are CPU times of all threads, and exclude imports and the detector's initialization.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from advbench.antispoof import DeepTree, find_faces
from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.evaluation.evaluator import predict_files


def print_cpu_time(name: str, start: float, file_count: int) -> None:
    milliseconds = 1000 * (time.process_time() - start) / file_count
    print(f"{name}: {milliseconds:.1f} ms per file, {file_count} files")


def halve_and_compress(frame: np.ndarray) -> np.ndarray:
    """Halve the uint8 RGB `frame`, and compress it at JPEG quality 50."""
    halved = cv2.resize(frame[..., ::-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    _, encoded = cv2.imencode(".jpg", halved, [cv2.IMWRITE_JPEG_QUALITY, 50])
    decoded = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
    assert decoded is not None
    return decoded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a labeled dataset's directory")
    parser.add_argument("--limit", type=int, help="the maximum number of files")
    parser.add_argument("--checkpoint", type=Path, help="also time prediction with it")
    parser.add_argument("--degrade", action="store_true", help="load halved, at JPEG quality 50")
    arguments = parser.parse_args()

    find_faces(np.zeros((64, 64, 3), np.uint8))
    data = FaceDataConfig(path=arguments.path, limit=arguments.limit)
    start = time.process_time()
    files = data.load(96, halve_and_compress if arguments.degrade else None).detections
    assert files is not None
    print_cpu_time("loading", start, len(files))
    for category in np.unique(files.category):
        reasons = Counter(files.reason[files.category == category].tolist())
        file_count = reasons.total()
        print(f"{category}: {reasons.pop('', 0)} of {file_count} files usable; {dict(reasons)}")

    if arguments.checkpoint:
        tree = DeepTree.load(arguments.checkpoint)
        with tempfile.TemporaryDirectory() as directory:
            start = time.process_time()
            masks = Path(directory, "masks")
            predict_files(tree, arguments.path, files.file.tolist(), data.frames, masks)
            print_cpu_time("prediction", start, len(files))


if __name__ == "__main__":
    main()
