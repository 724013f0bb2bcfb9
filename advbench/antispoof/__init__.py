"""Face anti-spoofing (presentation attack detection) with a Deep Tree Network."""

from importlib.util import find_spec

if not all(map(find_spec, ("cv2", "dlib"))):
    raise ModuleNotFoundError('it needs the extra `antispoof`: pip install ".[antispoof]"')

from advbench.antispoof.data.face_detection import crop, find_faces
from advbench.antispoof.evaluation.audit import compute_det_curve, evaluate_scores
from advbench.antispoof.models.deep_tree import DeepTree

__all__ = ["DeepTree", "compute_det_curve", "crop", "evaluate_scores", "find_faces"]
