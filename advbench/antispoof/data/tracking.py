"""Association of the faces in a video's frames, by position."""

from typing import NamedTuple

import numpy as np

from advbench.antispoof.data.face_detection import BoundingBox


class DetectedFace(NamedTuple):
    """A bounding box, its uint8 (size, size, 3) crop, and its `find_quality_defect`."""

    box: BoundingBox
    image: np.ndarray
    defect: str | None


def track_faces(faces_by_frame: list[list[DetectedFace]]) -> list[list[DetectedFace]]:
    """Group the faces into one track per person.

    A face extends the track whose last box contains its center. If no frame has more than one
    face, all faces form one track.
    """
    if max(map(len, faces_by_frame)) == 1:
        return [[face for faces in faces_by_frame for face in faces]]
    tracks: list[list[DetectedFace]] = []
    for faces in faces_by_frame:
        unmatched_tracks = tracks.copy()
        for face in faces:
            for index, track in enumerate(unmatched_tracks):
                if track[-1].box.contains_center_of(face.box):
                    unmatched_tracks.pop(index).append(face)
                    break
            else:
                tracks.append([face])
    return tracks
