"""The result of `antispoof_export`."""

from advbench.antispoof.data.face_detection import get_margin
from advbench.antispoof.evaluation.onnx_verification import TIMING_REPEAT_COUNT, ExportVerification
from advbench.antispoof.evaluation.training_data import get_limitation
from advbench.antispoof.models.base import SpoofTree
from advbench.results import EvaluatedModel, Metric, Result
from advbench.runs.provenance import hash_weights


def build_result(verification: ExportVerification, tree: SpoofTree) -> Result:
    """Report the agreement of `model.onnx` with `tree`, and its latency."""
    face_count = len(verification.has_same_decision)
    agreement = float(verification.has_same_decision.mean())
    milliseconds = verification.milliseconds_per_face
    metrics = {
        "milliseconds_per_face": Metric(milliseconds, TIMING_REPEAT_COUNT, better="lower"),
        "decision_agreement": Metric(agreement, face_count, unit="fraction", better="higher"),
        "max_score_difference": Metric(verification.score_difference, face_count, better="lower"),
        "max_mask_difference": Metric(verification.mask_difference, face_count, better="lower"),
    }
    notes = [
        *get_limitation(tree.settings["training_data"]).notes,
        f"model.onnx takes uint8 RGB crops of shape (N, {tree.size}, {tree.size}, 3), whose side "
        f"is {get_margin(tree.size):g} times that of the face's bounding box. A score above "
        f"{tree.threshold:.3g} is a spoof.",
        f"onnxruntime was compared with the checkpoint on {face_count} synthetic faces. The time "
        f"is the median for one crop, with a CPU thread count of {verification.thread_count}, and "
        "excludes face detection.",
    ]
    weights_hash = hash_weights(tree)
    return Result(
        metrics=metrics,
        headline="milliseconds_per_face",
        notes=notes,
        provenance={"model": {**tree.settings, "sha256": weights_hash}, "precision": "float32"},
        models=[EvaluatedModel(weights_hash)],
    )
