import json
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from advbench.antispoof.data import loading
from tests.antispoof.datasets import (
    FAST_ATTACK_OVERRIDES,
    PORTRAIT,
    SHORT_TRAINING_OVERRIDES,
    STORED_DIRECTORY,
    SUBJECTS,
    save_blank_image,
    save_portrait,
    save_video,
    write_dataset,
)

CHECKPOINT = f"checkpoint={STORED_DIRECTORY / 'antispoof-format-3' / 'model.ckpt'}"
NAMES = (*SUBJECTS, "snapshot")


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def find_names(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    assert paths
    contents = [bytes(path) + path.read_bytes() for path in paths]
    return {name for name in NAMES if any(name.encode() in content for content in contents)}


def assert_tracker_has_no_personal_data():
    assert find_names("run/wandb") == set()
    for path in Path("run/wandb").rglob("*.png"):
        with Image.open(path) as image:
            # A face crop is square, and the diagram of the tree is not.
            assert image.width != image.height, path


@pytest.mark.parametrize(
    "overrides",
    [
        ("experiment=antispoof_train", *SHORT_TRAINING_OVERRIDES),
        ("experiment=antispoof_zero_shot", "types=[print]", *SHORT_TRAINING_OVERRIDES),
        ("experiment=antispoof_robustness", CHECKPOINT, *FAST_ATTACK_OVERRIDES),
    ],
    ids=["train", "zero_shot", "robustness"],
)
def test_no_face_or_name_reaches_the_tracker_or_the_home_directory(advbench, overrides):
    write_dataset("faces/{category}/{subject}_snapshot.png")
    save_blank_image("faces/live/adelheid_dark.png")
    assert advbench(*overrides, "data.path=faces", "hydra.run.dir=run")[0] == 0
    assert "snapshot" in find_names("run")
    assert_tracker_has_no_personal_data()
    assert find_names("home") == set()
    assert sum(path.stat().st_size for path in Path("home/.cache/advbench").rglob("*.*")) < 2000


@pytest.mark.parametrize("path", ["photos", "photos/adelheid", "photos/adelheid/snapshot.png"])
def test_no_predicted_face_or_name_reaches_the_tracker(advbench, path):
    save_portrait("photos/adelheid/snapshot.png")
    save_video("photos/dagobert.avi", [PORTRAIT])
    overrides = (CHECKPOINT, f"data.path={path}", "hydra.run.dir=run")
    assert advbench("experiment=antispoof_predict", *overrides)[0] == 0
    assert "snapshot.png" in Path("run/predictions.csv").read_text()
    assert_tracker_has_no_personal_data()


def test_cache_holds_only_boxes_and_detects_only_new_images(monkeypatch):
    save_portrait("faces/live/adelheid/1.png", seed=1)
    data_config = loading.FaceDataConfig(path=Path("faces"), cache_dir=Path("cache"))
    expected = data_config.load(32).faces.images
    (path,) = Path("cache").iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert np.shape([*json.loads(path.read_text()).values()]) == (1, 1, 3)

    detected_images = []
    monkeypatch.setattr(loading, "find_faces", lambda x, **_: detected_images.append(x) or [])
    save_portrait("faces/live/adelheid/2.png", seed=2)
    assert np.array_equal(data_config.load(32).faces.images, expected)
    assert len(detected_images) == 1


@pytest.mark.parametrize("content", ["", "[1]", '{"a": [[1]]}'])
def test_corrupt_cache_is_rebuilt(content):
    save_portrait("faces/live/adelheid/1.png")
    data_config = loading.FaceDataConfig(path=Path("faces"), cache_dir=Path("cache"))
    expected = data_config.load(32).faces.compute_sha256()
    (path,) = Path("cache").iterdir()
    path.write_text(content)
    assert data_config.load(32).faces.compute_sha256() == expected
