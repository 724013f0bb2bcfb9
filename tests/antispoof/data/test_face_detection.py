import pickle

import dlib
import numpy as np
import pytest
from PIL import Image
from skimage import data

from advbench.antispoof import crop, find_faces
from advbench.antispoof.data.face_detection import BoundingBox, CropSize
from advbench.antispoof.data.hog_detectors import DEFAULT_MAX_PYRAMID_LEVELS, get_detector
from tests.antispoof.datasets import PORTRAIT


@pytest.mark.parametrize("size", [300, 2500])
def test_face_is_detected_at_any_image_size(size):
    (box,) = find_faces(np.asarray(Image.fromarray(data.astronaut()).resize((size, size))))
    assert (box.left + box.side / 2) / size == pytest.approx(0.44, abs=0.03)


def test_face_is_detected_in_a_tight_crop():
    (box,) = find_faces(data.astronaut())
    assert find_faces(crop(data.astronaut(), box, 128))


def test_nothing_is_detected_without_a_face():
    assert not any(map(find_faces, (data.coffee(), data.rocket(), np.zeros((1, 1, 3), np.uint8))))


def test_faces_of_several_sizes_match_an_exhaustive_scan():
    canvas = Image.fromarray(data.coffee()).resize((640, 480))
    for size, position, angle in ((300, (0, 0), 0), (170, (320, 20), 15), (90, (500, 350), 0)):
        canvas.paste(Image.fromarray(PORTRAIT).rotate(angle).resize((size, size)), position)
    rectangles = dlib.get_frontal_face_detector()(np.asarray(canvas.convert("L")), 1)
    expected = sorted(([r.width(), r.center().x, r.center().y] for r in rectangles), reverse=True)
    boxes = find_faces(np.asarray(canvas))
    assert len(boxes) == len(expected) == 3
    for (left, top, side), square in zip(boxes, expected, strict=True):
        assert [side, left + side / 2, top + side / 2] == pytest.approx(square, abs=side / 4)
    assert find_faces(np.asarray(canvas), largest_only=True) == boxes[:1]


def test_detector_with_default_settings_has_the_state_of_dlib():
    state = get_detector(8, DEFAULT_MAX_PYRAMID_LEVELS).__getstate__()
    assert state == dlib.get_frontal_face_detector().__getstate__()


@pytest.mark.parametrize("shape", [(1, 900), (900, 2), (31, 33), (70, 3001)])
def test_extreme_image_shapes_have_no_face(shape):
    assert find_faces(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)) == []


@pytest.mark.parametrize(("left", "expected_left"), [(40, 30), (2, 0), (78, 60)])
def test_margin_enlarges_the_box_and_keeps_it_inside_the_image(left, expected_left):
    image = data.astronaut()[:100, :100]
    size = pickle.loads(pickle.dumps(CropSize(40, margin=2)))
    expected = image[20:60, expected_left : expected_left + 40]
    assert np.array_equal(crop(image, BoundingBox(left, 30, 20), size), expected)
