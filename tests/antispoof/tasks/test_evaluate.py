import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import stats

from advbench.antispoof import DeepTree, crop, find_faces
from advbench.antispoof.data.face_detection import BoundingBox, CropSize
from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.evaluation.training_data import describe_training_data
from tests.antispoof.datasets import (
    PORTRAIT,
    STORED_DIRECTORY,
    read_json,
    save_blank_image,
    save_portrait,
)
from tests.helpers import read_metrics, read_table
from tests.test_docs import read_code_blocks, read_commands

CHECKPOINT = STORED_DIRECTORY / "antispoof-format-3" / "model.ckpt"
DATA = ("data.path=faces", "data.cache_dir=null")
MODEL = ("model.module=liveness_module.compute_red_mean", "model.size=16")
MODULE_SOURCE = "def compute_red_mean(images):\n    return images[:, 0].mean((1, 2))\n"


@pytest.fixture
def evaluate(advbench):
    def run(*overrides, directory="run"):
        options = ("experiment=antispoof_evaluate", "logger=none", f"hydra.run.dir={directory}")
        return advbench(*options, *overrides)

    return run


@pytest.fixture
def dataset():
    """A live portrait, a darker spoof, and a live file without a face."""
    save_portrait("faces/live/anna/a.png")
    save_blank_image("faces/live/bert/a.png")
    Path("faces/spoof/print/anna").mkdir(parents=True)
    Image.fromarray((0.7 * PORTRAIT).astype(np.uint8)).save("faces/spoof/print/anna/a.png")


def read_notes(directory="run"):
    return " ".join(read_json(f"{directory}/result.json")["notes"])


def write_binormal_scores(distance):
    quantiles = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    rows = [f"live,{score}\nspoof,{score + distance}" for score in quantiles]
    Path("scores.csv").write_text("\n".join(["label,score", *rows]))


def test_checkpoint_scores_and_threshold_are_the_trees(evaluate, dataset):
    tree = DeepTree.load(CHECKPOINT)
    faces = FaceDataConfig(path=Path("faces")).load(tree.size)
    tree.settings["training_data"] = describe_training_data(faces, faces.faces)
    tree.save(Path("model.ckpt"))
    assert evaluate("checkpoint=model.ckpt", *DATA)[0] == 0
    image = np.asarray(Image.open("faces/live/anna/a.png"))
    face = crop(image, find_faces(image, largest_only=True)[0], tree.size)
    scores = {row["file"]: row["score"] for row in read_table("run/predictions.csv")}
    expected_score = tree.at_precision("float32").read(face[None]).score[0]
    assert float(scores["live/anna/a.png"]) == pytest.approx(expected_score, rel=1e-4)
    assert scores["live/bert/a.png"] == ""
    metrics = read_metrics("run")
    assert (metrics["threshold"], metrics["bpnrr"]) == (float(tree.threshold), 0.5)
    assert "was trained on this dataset's subjects" in read_notes()

    options = ("scores=run/predictions.csv", f"threshold={metrics['threshold']}")
    assert evaluate(*options, directory="table")[0] == 0
    assert read_metrics("table") == metrics


def test_distortions_precede_detection_and_scoring(evaluate, dataset):
    Path("liveness_module.py").write_text(MODULE_SOURCE)
    red_mean = crop(PORTRAIT, find_faces(PORTRAIT)[0], 16)[..., 0].mean()
    options = ("model.live_class=1", "model.max_value=255", f"threshold={0.85 * red_mean}")
    assert evaluate(*MODEL, *options, *DATA, "distortions=[brightness:0.7,brightness:0]")[0] == 0
    metrics = read_metrics("run")
    assert (metrics["acer"], metrics["bpcer/brightness:0.7"]) == (0, 1)
    assert (metrics["bpnrr/brightness:0"], metrics["acer/brightness:0"]) == (1, None)


def test_opencv_resampling_equals_cv2_resize():
    face = crop(PORTRAIT, BoundingBox(60, 50, 40), CropSize(16, 2, "opencv"))
    np.testing.assert_array_equal(face, cv2.resize(PORTRAIT[30:110, 40:120], (16, 16)))


def test_binormal_det_plot_is_a_line_and_no_threshold_is_fitted(evaluate):
    write_binormal_scores(distance=1)
    assert evaluate("scores=scores.csv")[0] == 0
    metrics = read_metrics("run")
    assert metrics["eer"] == pytest.approx(stats.norm.cdf(-0.5), abs=0.005)
    assert metrics["acer"] is metrics["threshold"] is None
    curve = read_json("run/plots.json")["DET"]["curves"]["spoof"]
    x, y = np.array([curve["x"], curve["y"]])[:, 30:70]
    np.testing.assert_allclose(y, -1 - x, atol=0.07)
    assert "far below" not in read_notes()


def test_inverted_scores_get_a_note(evaluate):
    write_binormal_scores(distance=-2)
    assert evaluate("scores=scores.csv")[0] == 0
    assert "Check high_score" in read_notes()
    assert evaluate("scores=scores.csv", "high_score=live", directory="live")[0] == 0
    assert read_metrics("live")["auc"] == pytest.approx(stats.norm.cdf(2**0.5), abs=0.005)


def test_split_selects_rows_and_announces_shared_subjects(evaluate):
    rows = "subject,label,score,split\na,1,9,train\na,1,0,test\nb,0,5,test"
    Path("scores.csv").write_text(rows)
    assert evaluate("scores=scores.csv", "live_label=1", "split=test", "threshold=1")[0] == 0
    assert read_metrics("run")["acer"] == 0
    assert "1 of its subjects" in read_notes()


def test_gate_compares_outcomes_with_a_baseline(evaluate):
    write_binormal_scores(distance=2)
    assert evaluate("scores=scores.csv", "threshold=1", directory="baseline")[0] == 0
    write_binormal_scores(distance=1)
    code, output, errors = evaluate("scores=scores.csv", "threshold=1", "baseline=baseline")
    assert code != 0
    assert "permutation" in output + errors


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((), "checkpoint: set it"),
        ((f"checkpoint={CHECKPOINT}",), "data.path"),
        ((f"checkpoint={CHECKPOINT}", "model.margin=2"), "conflicts"),
        ((f"checkpoint={CHECKPOINT}", "threshold=50", *DATA), "threshold"),
        (("high_score=live",), "applies only to a table"),
        (("scores=scores.csv", "distortions=[jpeg:50]"), "distortions: it applies only"),
        (("scores=scores.csv", "split=test"), "no split test"),
    ],
)
def test_invalid_config_is_rejected(evaluate, overrides, message):
    write_binormal_scores(distance=1)
    code, _, errors = evaluate(*overrides)
    assert code != 0
    assert message in errors


@pytest.mark.parametrize("command", read_commands("antispoof-audit.md"))
def test_documented_command_composes(advbench, command):
    assert advbench(*shlex.split(command)[1:], "--cfg", "job")[0] == 0


def test_documented_python_example_runs():
    namespace = {}
    exec(*read_code_blocks("antispoof-audit.md", "python"), namespace)
    assert namespace["metrics"]["apcer/replay"].value == 0.5
