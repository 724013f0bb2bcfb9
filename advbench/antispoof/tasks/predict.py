"""The experiment `antispoof_predict`."""

from pathlib import Path

from advbench.antispoof.data.loading import MediaDataConfig
from advbench.antispoof.evaluation.evaluator import predict_files
from advbench.antispoof.evaluation.results.predict import build_result
from advbench.antispoof.models.deep_tree import DeepTree
from advbench.results import Result
from advbench.runs import Run


def predict_spoofs(*, run: Run, checkpoint: Path, data: MediaDataConfig) -> Result:
    """Classify each face in the images and videos of `data` as live or spoof."""
    tree = DeepTree.load(checkpoint).to(run.device)
    root, files = data.list_files()
    predictions = predict_files(tree, root, files, data.frames, run.artefact("masks"))
    return build_result(predictions, tree, root, data.frames)
