"""The `data` of `antispoof_robustness`: spoofs of the subjects that a checkpoint was tested on."""

from pathlib import Path

import numpy as np

from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.splits import EvaluationProtocol
from advbench.antispoof.evaluation.training_data import get_limitation, hash_subjects
from advbench.antispoof.models.deep_tree import DeepTree
from advbench.errors import check_argument
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.validation import PositiveInt, validate_ranges


@validate_ranges
def load_spoof_dataset(
    *,
    checkpoint: Path,
    path: Path | None = None,
    limit: PositiveInt | None = None,
    fold: int | None = None,
    cache_dir: Path | None = None,
) -> InMemoryImageSet:
    """The first crop of each spoof file of the test subjects, in a fixed random order.

    Args:
        checkpoint: Provides the crop size and the test split.
        path: As in `FaceDataConfig`. If the dataset has no spoofs, they are simulated.
        limit: The maximum number of spoofs.
        fold: Overrides the checkpoint's test fold.
        cache_dir: As in `FaceDataConfig`.
    """
    tree = DeepTree.load(checkpoint)
    dataset = FaceDataConfig(path=path, cache_dir=cache_dir).load(tree.size)
    split = tree.settings["split"] or {}
    if fold is not None:
        split = split | {"fold": fold}
    problem = (
        "the checkpoint does not record its test split; give the protocol.fold of its training"
    )
    check_argument(split or path is None, "fold", problem)
    spoofs = EvaluationProtocol(**split).select_test_spoofs(dataset.faces)
    _, first_frames = np.unique(spoofs.file, return_index=True)
    spoofs = spoofs[np.random.default_rng(0).permutation(first_frames)[:limit]]

    training_data = tree.settings["training_data"]
    limitation = get_limitation(training_data)
    origin = "real" if dataset.faces.is_spoof.any() else "simulated"
    subject_count = len(set(spoofs.subject))
    subjects = "1 subject" if subject_count == 1 else f"{subject_count} subjects"
    split_name = "the checkpoint's test split" if fold is None else f"fold {fold}"
    notes = [
        *limitation.notes,
        *dataset.notes,
        "The attack's goal is a spoof that is classified as live. Accuracy is the fraction of "
        "spoofs that are rejected.",
        f"These are {origin} spoofs of {subjects}, from {split_name} of {dataset.source}.",
    ]
    if training_data and training_data["subjects_sha256"] != hash_subjects(dataset.faces.subject):
        notes.append(
            "This dataset's subjects are not the same set as in training, so its folds differ. "
            "If the two share people, the model may have been trained on some of these."
        )

    labels = np.ones(len(spoofs), np.int64)
    files = spoofs.file.tolist()
    images = InMemoryImageSet(spoofs.images, labels, files, dataset.source, ["live", "spoof"])
    images.subjects = spoofs.subject
    images.sensitivity = "personal"
    images.caveats = limitation.caveats
    images.notes = notes
    return images
