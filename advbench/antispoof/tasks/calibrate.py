"""The experiment `antispoof_calibrate`."""

from pathlib import Path

from advbench.antispoof.data.loading import LiveFaceDataConfig
from advbench.antispoof.evaluation.evaluator import evaluate_split
from advbench.antispoof.evaluation.metrics import TargetBpcer, select_threshold
from advbench.antispoof.evaluation.results.calibrate import build_result
from advbench.antispoof.evaluation.training_data import hash_subjects
from advbench.antispoof.models.base import SpoofTree
from advbench.errors import check_argument
from advbench.results import Result
from advbench.runs import Run
from advbench.validation import validate_ranges


@validate_ranges
def calibrate_checkpoint(
    *, run: Run, checkpoint: Path, data: LiveFaceDataConfig, bpcer: TargetBpcer = 0.03
) -> Result:
    """Write a copy of `checkpoint` whose threshold is selected on the live faces of `data`.

    Args:
        bpcer: The bound on the expected BPCER of a new subject on the same camera.
    """
    checkpoint_path = run.artefact("model.ckpt")
    tree = SpoofTree.load(checkpoint).to(run.device)
    _reject_training_subjects(tree, data)
    dataset = data.load(tree.size)
    evaluation = evaluate_split(tree, dataset.faces)
    tree.threshold.fill_(select_threshold(evaluation.scores, bpcer))
    tree.save(checkpoint_path)
    return build_result(evaluation, tree, dataset, bpcer)


def _reject_training_subjects(tree: SpoofTree, data: LiveFaceDataConfig) -> None:
    """Their scores are lower than a new subject's, so the threshold would break its bound.

    A checkpoint names no subject, so only the whole set of its dataset can be recognized.
    """
    training_data = tree.settings["training_data"]
    for path in data.paths_by_name.values() if training_data else ():
        subjects = [record.subject or record.file for record in data.list_all_files(path).records]
        problem = f"the checkpoint was trained on the subjects of {path}; use other people's faces"
        is_new = hash_subjects(subjects) != training_data["subjects_sha256"]
        check_argument(is_new, "data.path", problem)
