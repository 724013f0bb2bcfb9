from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from advbench.antispoof import DeepTree
from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.splits import EvaluationProtocol
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.evaluation.calibration import Calibration
from advbench.antispoof.evaluation.training_data import hash_subjects
from advbench.antispoof.models.base import SpoofPredictions
from tests.antispoof.datasets import STORED_DIRECTORY, save_portrait
from tests.helpers import read_metrics, read_table

CHECKPOINT_PATH = STORED_DIRECTORY / "antispoof-format-3" / "model.ckpt"
CALIBRATE = ("experiment=antispoof_calibrate", f"checkpoint={CHECKPOINT_PATH}", "logger=none")


class MemorizingTree(DeepTree):
    """Scores 0 for a training face, and the mean intensity for any other."""

    def at_precision(self, _precision):
        return self

    def read(self, pixels):
        scores = [0 if face.tobytes() in self.seen else face.mean() / 255 for face in pixels]
        return SpoofPredictions(np.array(scores), None, None)


def test_cross_validation_scores_each_subject_unseen_and_then_trains_on_all():
    faces = generate_synthetic_faces(32, 100)
    calibration = Calibration(bpcer=0, fold_count=3)
    splits = calibration.arrange_splits(EvaluationProtocol(simulate=["print"]).split(faces, 0))
    training_subjects = []

    def memorize_faces(tree, train):
        assert not hasattr(tree, "seen")
        tree.seen = {face.tobytes() for face in train.images}
        training_subjects.append(set(train.subject))

    tree = MemorizingTree(size=32, width=4)
    calibration.fit_with_threshold(memorize_faces, tree, splits)
    *fold_subjects, final_subjects = training_subjects
    assert final_subjects == set(faces.subject) - set(splits.test.subject)
    held_out = [subject for subjects in fold_subjects for subject in final_subjects - subjects]
    assert sorted(held_out) == sorted(final_subjects)
    live_images = faces.images[np.isin(faces.subject, held_out)]
    assert float(tree.threshold) == pytest.approx(live_images.mean((1, 2, 3)).max() / 255)


@pytest.mark.parametrize(
    ("is_cheap", "splits", "setting", "expected"),
    [
        (True, ["", "", ""], None, 5),
        (False, ["", "", ""], None, 1),
        (True, ["train", "dev", "test"], None, 1),
        (False, ["train", "dev", "test"], 3, 3),
    ],
)
def test_default_fold_count_keeps_an_official_dev_split(is_cheap, splits, setting, expected):
    faces = replace(generate_synthetic_faces(32, 3), split=np.array(splits))
    protocol = EvaluationProtocol(calibration_folds=setting)
    assert protocol.count_calibration_folds(faces, is_cheap_to_refit=is_cheap) == expected


@pytest.mark.parametrize(
    ("files", "expected_bound"),
    [
        (["ann/1.png", "ann/2.png", "bob/1.png"], 1 / 3),
        (["1.png", "2.png", "3.png"], 1 / 4),
        (["live/ann/1.png", "spoof/print/bob/1.png"], 1 / 2),
    ],
)
def test_calibration_changes_only_the_threshold_of_a_copy(advbench, files, expected_bound):
    for seed, file in enumerate(files):
        save_portrait(f"camera/{file}", seed)
    original_bytes = CHECKPOINT_PATH.read_bytes()
    overrides = ("data.path=camera", "data.cache_dir=null", "hydra.run.dir=run")
    assert advbench(*CALIBRATE, *overrides)[0] == 0
    assert CHECKPOINT_PATH.read_bytes() == original_bytes
    original, calibrated = map(DeepTree.load, (CHECKPOINT_PATH, "run/model.ckpt"))
    scores = [float(row["score"]) for row in read_table("run/predictions.csv")]
    assert float(calibrated.threshold) == pytest.approx(max(scores))
    weights = original.state_dict()
    changed = [
        name for name, value in calibrated.state_dict().items() if not value.equal(weights[name])
    ]
    assert changed == ["threshold"]
    assert read_metrics("run")["bpcer_bound"] == pytest.approx(expected_bound)
    assert "needs 33 subjects" in Path("run/report.html").read_text()


def test_directory_of_spoofs_is_not_taken_for_a_subject(advbench):
    save_portrait("camera/real/1.png")
    save_portrait("camera/fake/1.png")
    code, _, errors = advbench(*CALIBRATE, "data.path=camera")
    assert code == 1
    assert "live faces only" in errors


def test_calibration_rejects_the_training_dataset(advbench):
    for file in ("live/anna/a.png", "live/ben/a.png", "spoof/print/cora/a.png"):
        save_portrait(f"faces/{file}")
    tree = DeepTree.load(CHECKPOINT_PATH)
    tree.settings["training_data"]["subjects_sha256"] = hash_subjects(["anna", "ben", "cora"])
    tree.save("model.ckpt")
    code, _, errors = advbench(CALIBRATE[0], "checkpoint=model.ckpt", "data.path=faces")
    assert code != 0
    assert "was trained on the subjects of faces" in errors


def test_limit_applies_within_the_selected_split():
    for split, subject in (("train", "anna"), ("train", "ben"), ("test", "cora")):
        save_portrait(f"faces/{split}/live/{subject}/a.png")
        save_portrait(f"faces/{split}/spoof/print/{subject}/a.png")
    dataset = FaceDataConfig(path=Path("faces"), limit=2, limited_split="test").load(32)
    assert dataset.faces.subject.tolist() == ["cora", "cora"]
