"""Inference with a trained tree. It is always in float32, whatever the run's precision."""

from pathlib import Path

import numpy as np
from PIL import Image

from advbench.antispoof.data.dataset import FaceDataset
from advbench.antispoof.data.face_detection import crop, find_faces
from advbench.antispoof.data.face_quality import find_quality_defect, select_non_response_reason
from advbench.antispoof.data.frames import is_video, read_frames
from advbench.antispoof.data.tracking import DetectedFace, track_faces
from advbench.antispoof.evaluation.figures import overlay_mask
from advbench.antispoof.evaluation.records import (
    FacePrediction,
    FileScores,
    MediaPredictions,
    SplitEvaluation,
)
from advbench.antispoof.models.base import SpoofTree
from advbench.runs.console import track_progress
from advbench.runtime.threads import map_in_threads

MAX_EXAMPLES = 24


def evaluate_split(tree: SpoofTree, faces: FaceDataset) -> SplitEvaluation:
    """Score each frame of `faces`, and average the scores per file."""
    predictions = tree.at_precision("float32").read(faces.images)
    files, first, file_indices = np.unique(faces.file, return_index=True, return_inverse=True)
    mean_scores = np.bincount(file_indices, predictions.score) / np.bincount(file_indices)
    labels = (faces.category[first], faces.subject[first], faces.split[first])
    scores = FileScores(files, *labels, mean_scores, first, dataset=faces.dataset[first])
    return SplitEvaluation(faces, predictions, scores, float(tree.threshold), len(tree.heads))


def predict_files(
    tree: SpoofTree, root: Path, files: list[str], frame_count: int, mask_directory: Path
) -> MediaPredictions:
    """Classify each person in `files`, and write their mask overlays to `mask_directory`.

    Args:
        files: Paths of images and videos, relative to `root`.
        frame_count: The number of frames to sample from each video.
    """
    tree = tree.at_precision("float32")
    mask_directory.mkdir()

    def detect_in_frame(frame: np.ndarray) -> list[DetectedFace]:
        return [
            DetectedFace(box, crop(frame, box, tree.size), find_quality_defect(frame, box))
            for box in find_faces(frame)
        ]

    def detect_faces(file: str) -> list[list[DetectedFace]]:
        frames = read_frames(root / file, frame_count)
        # Several files already occupy the threads.
        if len(files) > 1:
            return list(map(detect_in_frame, frames))
        return list(map_in_threads(detect_in_frame, frames))

    faces = []
    examples: list = []
    short_videos = {}
    with track_progress("classifying faces", len(files)) as advance:
        for file, faces_by_frame in zip(files, map_in_threads(detect_faces, files), strict=True):
            if is_video(root / file) and len(faces_by_frame) < frame_count:
                short_videos[file] = len(faces_by_frame)
            tracks = track_faces(faces_by_frame)
            if not tracks:
                faces.append(FacePrediction(file))
            for index, track in enumerate(tracks):
                if reason := select_non_response_reason(face.defect for face in track):
                    box = track[0].box
                    faces.append(FacePrediction(file, reason, None, index, None, len(track), *box))
                    continue
                track = [face for face in track if not face.defect]
                scores, masks, leaves = tree.read(np.stack([face.image for face in track]))
                score = float(scores.mean())
                label = "spoof" if score > float(tree.threshold) else "live"
                leaf = int(np.bincount(leaves).argmax())
                box, image, _ = track[0]
                overlay = overlay_mask(image, masks[0])
                mask_path = mask_directory / f"{len(faces)}.png"
                Image.fromarray(overlay).save(mask_path, compress_level=1)
                mask_file = f"{mask_directory.name}/{mask_path.name}"
                face = FacePrediction(file, label, score, index, leaf, len(track), *box, mask_file)
                faces.append(face)
                if len(examples) < MAX_EXAMPLES:
                    examples.append((face, image, overlay))
            advance(1)
    return MediaPredictions(faces, examples, short_videos)
