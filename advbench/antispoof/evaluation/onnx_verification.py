"""Comparison of an exported graph in onnxruntime with its tree in torch."""

import statistics
import timeit
from typing import NamedTuple

import numpy as np
import torch

from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.models.base import SpoofTree
from advbench.antispoof.models.onnx_export import INPUT_NAME, OUTPUT_NAMES
from advbench.errors import InputError
from advbench.models.onnx_networks import create_session

FACE_COUNT = 24
# The absolute tolerance of a score and of a mask's pixel, for rounding errors in float32.
TOLERANCE = 1e-3
TIMING_REPEAT_COUNT = 15


class ExportVerification(NamedTuple):
    """The largest absolute differences on `FACE_COUNT` faces, and the median time for one face."""

    score_difference: float
    mask_difference: float
    has_same_decision: np.ndarray
    milliseconds_per_face: float
    thread_count: int


def verify_export(serialized_model: bytes, tree: SpoofTree) -> ExportVerification:
    """Run both on synthetic faces, and time onnxruntime at a batch size of 1.

    Raises:
        InputError: If an output differs by more than `TOLERANCE` allows.
    """
    faces = generate_synthetic_faces(tree.size, FACE_COUNT).images
    expected = tree.at_precision("float32").read(faces)
    thread_count = torch.get_num_threads()
    session = create_session(serialized_model, thread_count)
    # Two batch sizes, neither of which is that of the exporter's example.
    batches = [session.run(OUTPUT_NAMES, {INPUT_NAME: batch}) for batch in (faces[:1], faces[1:])]
    score, is_spoof, mask = map(np.concatenate, zip(*batches, strict=True))

    score_differences = np.abs(score - expected.score)
    mask_difference = float(np.abs(mask - expected.mask).max())
    threshold_distances = expected.score - float(tree.threshold)
    has_same_decision = is_spoof == (threshold_distances > 0)
    # A rounding error changes the decision only for a score that is this close to the threshold.
    is_explained = has_same_decision | (np.abs(threshold_distances) <= score_differences)
    score_difference = float(score_differences.max())
    if not (score_difference <= TOLERANCE and mask_difference <= TOLERANCE and is_explained.all()):
        raise InputError(
            "onnxruntime does not reproduce the checkpoint: scores differ by "
            f"{score_difference:.2g}, masks by {mask_difference:.2g} (tolerance {TOLERANCE:g}), "
            f"and {(~has_same_decision).sum()} of {len(faces)} decisions differ"
        )

    inputs = {INPUT_NAME: faces[:1]}
    seconds = timeit.repeat(lambda: session.run(None, inputs), repeat=TIMING_REPEAT_COUNT, number=1)
    milliseconds = 1000 * statistics.median(seconds)
    return ExportVerification(
        score_difference, mask_difference, has_same_decision, milliseconds, thread_count
    )
