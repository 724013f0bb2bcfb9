import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from tests.antispoof.datasets import STORED_DIRECTORY, read_json, save_video
from tests.helpers import CODEC_PATH, read_table

CHECKPOINT = STORED_DIRECTORY / "antispoof-format-1" / "model.ckpt"
OVERRIDES = ("experiment=antispoof_predict", "logger=none", "hydra.run.dir=run")


def test_mask_suffix_is_not_special_and_short_videos_are_listed(advbench):
    Path("media").mkdir()
    for name in ("anna", "anna_mask"):
        Image.fromarray(data.astronaut()).save(f"media/{name}.png")
    save_video("media/cut.wmv", [data.astronaut()] * 2, "WMV2")
    assert advbench(*OVERRIDES, f"checkpoint={CHECKPOINT}", "data.path=media")[0] == 0
    files = [row["file"] for row in read_table("run/predictions.csv")]
    assert files == ["anna.png", "anna_mask.png", "cut.wmv"]
    assert "short_videos.csv" in " ".join(read_json("run/result.json")["notes"])
    assert read_table("run/short_videos.csv") == [{"file": "cut.wmv", "frames": "2"}]


def test_each_face_of_images_and_videos_has_one_row(advbench):
    Path("media").mkdir()
    portrait = data.astronaut()
    two_faces = np.concatenate([portrait, portrait[:, ::-1]], 1)
    for name, image in (("one", portrait), ("two", two_faces), ("none", data.coffee())):
        Image.fromarray(image).save(f"media/{name}.png")
    save_video("media/clip.avi", [two_faces] * 5)
    overrides = (f"checkpoint={CHECKPOINT}", "data.path=media", "data.frames=3")
    assert advbench(*OVERRIDES, *overrides)[0] == 0
    rows = read_table("run/predictions.csv")
    expected_files = ["clip.avi", "clip.avi", "none.png", "one.png", "two.png", "two.png"]
    assert [row["file"] for row in rows] == expected_files
    assert (rows[2]["prediction"], rows[2]["score"]) == ("no face", "")
    assert [row["frames"] for row in rows[:2]] == ["3", "3"]
    video_scores = [float(row["score"]) for row in rows[:2]]
    image_scores = [float(row["score"]) for row in rows[4:]]
    assert video_scores == pytest.approx(image_scores, abs=0.02)
    assert Path("run", rows[3]["mask"]).exists()


def test_checkpoint_of_another_suite_is_rejected(advbench):
    code, _, errors = advbench(*OVERRIDES, f"checkpoint={CODEC_PATH}")
    assert code == 1
    assert "error: checkpoint:" in errors
    assert "antispoof_train" in errors


def test_corrupt_video_is_rejected(advbench):
    Path("corrupt.mp4").write_text("text")
    code, _, errors = advbench(*OVERRIDES, f"checkpoint={CHECKPOINT}", "data.path=corrupt.mp4")
    assert code == 1
    assert "cannot read corrupt.mp4" in errors


def test_prediction_does_not_import_lightning():
    script = "import sys, advbench.cli; advbench.cli.main(); assert 'lightning' not in sys.modules"
    command = [sys.executable, "-c", script, *OVERRIDES, f"checkpoint={CHECKPOINT}"]
    subprocess.run(command, check=True)
