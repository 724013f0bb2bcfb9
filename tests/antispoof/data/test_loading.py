import shutil
import threading
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from skimage import data

from advbench.antispoof.data import loading
from advbench.antispoof.data.frames import read_frames
from advbench.antispoof.data.loading import FaceDataConfig, MediaDataConfig
from advbench.errors import InputError
from advbench.io.fingerprint import Fingerprint
from tests.antispoof.datasets import PORTRAIT, create_empty_files, save_portrait, save_video


def test_heic_images_are_listed_and_decoded():
    Path("faces/live/a").mkdir(parents=True)
    pillow_heif.from_pillow(Image.fromarray(PORTRAIT)).save("faces/live/a/IMG_1.HEIC")
    assert FaceDataConfig(path=Path("faces")).load(32).faces.file.tolist() == ["live/a/IMG_1.HEIC"]
    assert MediaDataConfig(path=Path("faces")).list_files()[1] == ["live/a/IMG_1.HEIC"]


def test_fingerprint_covers_a_decoded_video():
    save_video("clip.avi", [PORTRAIT])
    fingerprint = Fingerprint()
    with fingerprint.record():
        assert len([*read_frames(Path("clip.avi"), 1)]) == 1
    Path("clip.avi").write_bytes(b"")
    changes = fingerprint.find_changes(fingerprint.state_dict())
    assert [*changes] == [str(Path("clip.avi").absolute())]


def test_fingerprint_covers_new_media_and_masks_but_no_other_file():
    save_portrait("faces/live/a/1.png")
    data_config = FaceDataConfig(path=Path("faces"), cache_dir=Path("cache"))
    data_config.load(32)
    fingerprint = Fingerprint()
    with fingerprint.record():
        data_config.load(32)
    shutil.rmtree("cache")
    for name in ("1_mask.png", "2.mp4", "notes.txt"):
        Path("faces/live/a", name).touch()
    changes = fingerprint.find_changes(fingerprint.state_dict())
    assert {Path(name).name for name in changes} == {"1_mask.png", "2.mp4"}


def test_detections_are_cached_until_a_file_changes(monkeypatch):
    root = create_empty_files(["live/a/1.png", "spoof/cut/a/1.png"])
    for path in root.rglob("*.png"):
        Image.fromarray(data.astronaut()).save(path)
    mask = np.zeros((512, 512), np.uint8)
    mask[:, :225] = 1
    Image.fromarray(mask).save(root / "spoof/cut/a/1_mask.png")
    data_config = FaceDataConfig(path=root, cache_dir=Path("cache"))
    faces = data_config.load(32).faces
    assert faces.category.tolist() == ["cut", "live"]
    assert faces.masks[:, 16, [0, 31]].tolist() == [[255, 0], [0, 0]]

    monkeypatch.setattr(loading, "find_faces", lambda *_, **__: [])
    assert data_config.load(32).faces.compute_sha256() == faces.compute_sha256()
    Image.fromarray(data.coffee()).save(root / "live/a/1.png")
    assert data_config.load(32).faces.category.tolist() == ["cut"]
    Image.fromarray(data.coffee()).resize((512, 512)).save(root / "spoof/cut/a/1.png")
    with pytest.raises(InputError, match=f"2 files of {root}"):
        data_config.load(32)


def test_datasets_with_the_same_paths_keep_distinct_files_and_subjects():
    for seed, root in enumerate(("a/faces", "b/faces")):
        save_portrait(f"{root}/live/ann/1.png", seed)
        save_portrait(f"{root}/live/ann/2.png", seed)
    faces = FaceDataConfig(path=[Path("a/faces"), Path("b/faces")], limit=1).load(32).faces
    assert faces.dataset.tolist() == ["a-faces", "b-faces"]
    assert faces.subject.tolist() == ["a-faces/ann", "b-faces/ann"]
    assert faces.file.tolist() == ["a-faces/live/ann/1.png", "b-faces/live/ann/1.png"]
    Path("alias").symlink_to("a/faces")
    with pytest.raises(InputError, match="both contain"):
        FaceDataConfig(path=[Path("a/faces"), Path("alias")]).load(32)


def test_distortion_precedes_detection_and_runs_in_order_on_the_calling_thread():
    for index in range(3):
        save_portrait(f"faces/live/ann/{index}.png", index)
    calls = []

    def blank_second_frame(frame):
        calls.append(threading.current_thread())
        return frame[:150] * np.uint8(len(calls) != 2)

    dataset = FaceDataConfig(path=Path("faces")).load(32, blank_second_frame)
    assert dataset.detections.has_face.tolist() == [True, False, True]
    assert calls == [threading.current_thread()] * 3
