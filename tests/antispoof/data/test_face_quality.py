from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from advbench.antispoof import find_faces
from advbench.antispoof.data.face_detection import BoundingBox
from advbench.antispoof.data.face_quality import MIN_SHARPNESS, measure_sharpness
from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.evaluation.results.common import build_no_face_tables
from advbench.errors import InputError
from tests.antispoof.datasets import PORTRAIT, STORED_DIRECTORY, read_json, save_video
from tests.helpers import read_table

BLURRED = cv2.GaussianBlur(PORTRAIT, (0, 0), 3)
SMALL = cv2.resize(PORTRAIT, (72, 72), interpolation=cv2.INTER_AREA)


def write_media(directory):
    Path(directory).mkdir(parents=True)
    images = {"blank": 0 * PORTRAIT, "blurred": BLURRED, "sharp": PORTRAIT, "small": SMALL}
    for name, image in images.items():
        Image.fromarray(image).save(f"{directory}/{name}.png")
    save_video(f"{directory}/video.avi", [BLURRED, PORTRAIT, BLURRED])


def test_limit_is_the_sharpness_of_a_natural_spectrum_blurred_by_three_percent():
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(480)] * 2))
    frequencies[0, 0] = np.inf
    noise = np.random.default_rng(0).normal(size=(480, 480))
    texture = np.fft.ifft2(np.fft.fft2(noise) / frequencies).real
    gray = cv2.GaussianBlur(128 + 30 * texture / texture.std(), (0, 0), 0.03 * 480)
    image = np.dstack([gray.astype(np.uint8)] * 3)
    sharpness = measure_sharpness(image, BoundingBox(0, 0, 480))
    assert sharpness == pytest.approx(MIN_SHARPNESS, rel=0.1)


def test_sharpness_is_independent_of_contrast_and_resolution():
    (box,) = find_faces(PORTRAIT)
    expected = pytest.approx(measure_sharpness(PORTRAIT, box), rel=0.05)
    assert measure_sharpness(PORTRAIT // 4, box) == expected
    enlarged = PORTRAIT.repeat(3, 0).repeat(3, 1)
    assert measure_sharpness(enlarged, BoundingBox(*(3 * value for value in box))) == expected


def test_small_and_blurred_faces_get_no_prediction(advbench):
    write_media("media")
    checkpoint = STORED_DIRECTORY / "antispoof-format-3" / "model.ckpt"
    overrides = (f"checkpoint={checkpoint}", "data.path=media", "logger=none", "hydra.run.dir=run")
    assert advbench("experiment=antispoof_predict", *overrides)[0] == 0
    blank, blurred, sharp, small, video = read_table("run/predictions.csv")
    outcomes = [(row["prediction"], row["score"]) for row in (blank, blurred, small)]
    assert outcomes == [("no face", ""), ("too blurred", ""), ("too small", "")]
    assert int(small["side"]) < 48 < int(blurred["side"])
    assert video["frames"] == "1"
    assert float(video["score"]) == pytest.approx(float(sharp["score"]))
    assert read_json("run/metrics.json")["face_rate"]["value"] == pytest.approx(2 / 5)


def test_small_and_blurred_faces_are_non_responses_of_a_dataset():
    write_media("faces/live/a")
    data_config = FaceDataConfig(path=Path("faces"))
    dataset = data_config.load(32)
    assert dataset.faces.file.tolist() == ["live/a/sharp.png", "live/a/video.avi"]
    table = build_no_face_tables(dataset)["no_face"]
    assert table["reason"] == ["no face", "too blurred", "too small"]
    for file in dataset.faces.file:
        Path("faces", file).unlink()
    with pytest.raises(InputError, match="too small or too blurred"):
        data_config.load(32)
