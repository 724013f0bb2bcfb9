import numpy as np
import pytest
import torch

from advbench.antispoof import DeepTree
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.evaluation.attack_inputs import load_spoof_dataset
from tests.antispoof.datasets import (
    SHORT_TRAINING_OVERRIDES,
    STORED_DIRECTORY,
    read_json,
    save_portrait,
    write_dataset,
)
from tests.helpers import read_table

FIXTURES = ("antispoof-format-2-split", "antispoof-format-3")
CAVEATS = ["synthetic_training_data"]


def run_prediction(advbench, checkpoint, *overrides):
    arguments = (f"checkpoint={checkpoint}", "logger=none", "hydra.run.dir=prediction", *overrides)
    assert advbench("experiment=antispoof_predict", *arguments)[0] == 0
    (row,) = read_table("prediction/predictions.csv")
    notes = " ".join(read_json("prediction/result.json")["notes"])
    return row, notes, read_json("prediction/metrics.json")["spoof_rate"].get("caveats", [])


@pytest.mark.parametrize("name", FIXTURES)
def test_stored_checkpoint_restores_settings_threshold_and_scores(name):
    directory = STORED_DIRECTORY / name
    tree = DeepTree.load(directory / "model.ckpt")
    expected = read_json(directory / "expected.json")
    assert tree.settings == {"training_data": None} | expected["settings"]
    assert float(tree.threshold) == expected["threshold"]
    scores = tree.read(np.load(directory / "faces.npy")).score
    assert scores == pytest.approx(read_json(directory / "scores.json"), abs=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_legacy_checkpoint_reproduces_its_scores(version):
    directory = STORED_DIRECTORY / f"antispoof-format-{version}"
    tree = DeepTree.load(directory / "model.ckpt")
    scores = tree.read(np.load(directory / "faces.npy")).score
    assert scores == pytest.approx(read_json(directory / "scores.json"), abs=1e-3)
    live_scores = tree.read(generate_synthetic_faces(tree.size, 30).images).score
    assert (live_scores < float(tree.threshold)).mean() > 0.7


@pytest.mark.parametrize("name", FIXTURES)
def test_stored_split_selects_the_attacked_subjects(name):
    images = load_spoof_dataset(checkpoint=STORED_DIRECTORY / name / "model.ckpt")
    expected = read_json(STORED_DIRECTORY / name / "expected.json")["test_subjects"]
    assert np.unique(images.subjects).tolist() == expected
    assert [file.split("/")[1] for file in images.files] == list(images.subjects)


def test_tree_from_synthetic_faces_has_the_caveat(advbench):
    overrides = ("data.limit=12", "logger=none", "hydra.run.dir=run", *SHORT_TRAINING_OVERRIDES)
    assert advbench("experiment=antispoof_train", *overrides)[0] == 0
    assert read_json("run/metrics.json")["acer"]["caveats"] == CAVEATS
    row, notes, caveats = run_prediction(advbench, "run/model.ckpt")
    assert row["caveat"].startswith("no evidence")
    assert "so this result is no evidence" in notes
    assert caveats == CAVEATS


@pytest.mark.parametrize(
    ("has_real_spoofs", "expected"), [(True, ""), (False, "trained on simulated spoofs only")]
)
def test_tree_from_real_faces_has_no_caveat(advbench, has_real_spoofs, expected):
    write_dataset()
    overrides = ("data.path=faces", "data.cache_dir=null", f"data.spoofs={has_real_spoofs}")
    output = ("logger=none", "hydra.run.dir=run")
    assert (
        advbench("experiment=antispoof_train", *overrides, *output, *SHORT_TRAINING_OVERRIDES)[0]
        == 0
    )
    row, notes, caveats = run_prediction(advbench, "run/model.ckpt")
    assert (row["caveat"], caveats) == (expected, [])
    assert "no evidence" not in notes


@pytest.mark.parametrize("version", [1, 2])
def test_old_checkpoint_has_unknown_training_data(advbench, version):
    row, notes, _ = run_prediction(
        advbench, STORED_DIRECTORY / f"antispoof-format-{version}/model.ckpt"
    )
    assert row["caveat"] == "unknown training data"
    assert "does not record its training data" in notes


def test_bfloat16_setting_changes_no_prediction(advbench):
    checkpoint = STORED_DIRECTORY / "antispoof-format-2/model.ckpt"
    save_portrait("portrait.png")
    scores = []
    for precision in ("float32", "bfloat16"):
        overrides = (f"precision={precision}", f"hydra.run.dir={precision}", "logger=none")
        arguments = (f"checkpoint={checkpoint}", "data.path=portrait.png", *overrides)
        assert advbench("experiment=antispoof_predict", *arguments)[0] == 0
        scores.append(read_table(f"{precision}/predictions.csv")[0]["score"])
    assert scores[0] == scores[1]


def test_threshold_and_test_scores_are_float32_after_bfloat16_training(advbench, monkeypatch):
    dtypes = []
    read = DeepTree.read

    def record_dtype(tree, images):
        dtypes.append({parameter.dtype for parameter in tree.parameters()})
        return read(tree, images)

    monkeypatch.setattr(DeepTree, "read", record_dtype)
    overrides = ("data.limit=12", "precision=bfloat16", "logger=none", *SHORT_TRAINING_OVERRIDES)
    assert advbench("experiment=antispoof_train", *overrides)[0] == 0
    assert dtypes == [{torch.float32}, {torch.float32}]


def test_auto_precision_is_float32_on_a_bfloat16_cpu(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    tree = DeepTree(size=32, width=4).at_precision("auto")
    assert {parameter.dtype for parameter in tree.parameters()} == {torch.float32}
