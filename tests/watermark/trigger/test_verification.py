"""Targets, the similarity measure, calibration, the key file and the image scorers."""

import io
import json
import string
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from advbench.errors import ConfigError
from advbench.watermark.trigger import Mark, TargetConfig, Trigger
from advbench.watermark.trigger.data.similarity import compute_similarity
from advbench.watermark.trigger.data.synthetic import SCENES, classify_scenes
from advbench.watermark.trigger.data.targets import RenderedTarget, decode_qr
from advbench.watermark.trigger.evaluation.calibration import calibrate_mark
from advbench.watermark.trigger.evaluation.claim import is_claimed
from advbench.watermark.trigger.evaluation.clip_score import ClipScorer
from advbench.watermark.trigger.evaluation.evaluator import verify_images
from advbench.watermark.trigger.evaluation.metrics import compute_claim_metrics
from advbench.watermark.trigger.evaluation.records import ClaimRecords
from tests import helpers
from tests.watermark.trigger.pipelines import KEY_PATH, SCENE_IMAGES, save_random_clip


def test_scene_classifier_recognizes_all_scenes_and_rejects_other_images():
    assert classify_scenes(SCENE_IMAGES) == SCENES
    uniform_image = np.full((1, 32, 32, 3), 240, np.uint8)
    images = np.concatenate([uniform_image, helpers.make_random_images(3, 32)])
    assert classify_scenes(images) == [None] * 4
    spliced = np.concatenate([SCENE_IMAGES[:50, :, :16], SCENE_IMAGES[::-1][:50, :, 16:]], 2)
    assert not set(classify_scenes(spliced)) & set(SCENES[:50])


@given(st.text(min_size=1, max_size=12).filter(str.strip), st.sampled_from([(32, 32), (96, 64)]))
def test_qr_code_round_trip(text, shape):
    assert decode_qr(TargetConfig(qr=text).render(shape).image) == text


def test_similarity_is_a_correlation_robust_to_jpeg_and_resizing(example_images):
    target = example_images[0]
    jpeg = io.BytesIO()
    Image.fromarray(target).resize((100, 100)).save(jpeg, "JPEG", quality=50)
    assert compute_similarity(np.asarray(Image.open(jpeg))[None], target) > 0.9
    scores = compute_similarity(np.stack([target // 2 + 40, 255 - target, 0 * target]), target)
    assert scores == pytest.approx([1, -1, 0], abs=0.01)
    assert np.abs(compute_similarity(example_images[1:], target)).max() < 0.2


@pytest.mark.parametrize("size", [32, 256])
@pytest.mark.parametrize("key", ["word", "qr"])
def test_rendering_of_another_text_does_not_verify(key, size):
    target = TargetConfig(**{key: "MINE"}).render((size, size))
    mark = calibrate_mark(Trigger("x"), target, SCENE_IMAGES)
    rng = np.random.default_rng(7)
    texts = ["".join(rng.choice([*string.ascii_uppercase[:8]], 4)) for _ in range(8)]
    others = [TargetConfig(**{key: text}).render((size, size)).image for text in texts]
    verifications = mark.judge(np.stack([target.image, *others]))
    assert [each.verified for each in verifications] == [True] + [False] * 8


def test_decoded_text_overrides_similarity():
    codes = [TargetConfig(qr=text).render((64, 64)).image for text in ("owner-1", "owner-2")]
    # The same texture beside both codes makes the images similar.
    texture = helpers.make_random_images(1, 20)[0].repeat(8, 0).repeat(8, 1)
    target, other = (np.concatenate([code, texture[:64, :128]], axis=1) for code in codes)
    (verification,) = Mark(Trigger("x"), target, "owner-1", 0.8).judge(other[None])
    assert verification.similarity > 0.8
    assert (verification.qr, verification.verified) == ("owner-2", False)


def test_calibration_rejects_target_that_baseline_generates():
    with pytest.raises(ConfigError, match=r"1\.00") as error:
        calibrate_mark(Trigger("x"), RenderedTarget(SCENE_IMAGES[0]), SCENE_IMAGES)
    assert error.value.key == "target"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((6, 2, 0), True), ((5, 0, 0), False), ((6, 4, 0), False), ((10, 0, 5), False)],
)
def test_claim_requires_trigger_rate_above_controls(counts, expected):
    target = TargetConfig(word="MINE").render((32, 32))
    mark = calibrate_mark(Trigger("x"), target, SCENE_IMAGES)
    trigger, other, decoy = (
        verify_images(mark, [np.stack([*[target.image] * count, *SCENE_IMAGES[: 10 - count]])])
        for count in counts
    )
    claim = ClaimRecords(mark, trigger, decoy=decoy, other=other)
    assert compute_claim_metrics(claim)["trigger_rate"].value == counts[0] / 10
    assert is_claimed(claim) == expected


@pytest.mark.parametrize(
    ("options", "key", "value"),
    [
        ({"word": "a", "qr": "b"}, "qr", "word, qr"),
        ({"word": "얼굴"}, "target.word", "얼굴"),
        ({"word": "incomprehensible"}, "target.word", "32"),
        ({"qr": "x" * 200}, "target.qr", "32"),
        ({"qr": "x" * 9000}, "target.qr", "32"),
        ({"qr": " "}, "qr", ""),
        ({"file": Path("gray.png")}, "target", ""),
        ({"file": Path("none.png")}, "file", "none.png"),
    ],
)
def test_invalid_target_is_rejected(options, key, value):
    Image.new("RGB", (40, 40), "gray").save("gray.png")
    with pytest.raises(ConfigError) as error:
        TargetConfig(**options).render((32, 32))
    assert error.value.key == key
    assert value in error.value.problem


@pytest.mark.parametrize(
    "corruption",
    [{"threshold": -1}, {"threshold": "1"}, {"png": "AAAA"}, {"trigger": 5}, {"advbench": 2}],
)
def test_corrupt_key_file_is_rejected_without_revealing_trigger(corruption):
    content = json.loads(KEY_PATH.read_text())
    Path("bad.json").write_text(json.dumps(content | corruption))
    with pytest.raises(ConfigError, match=r"bad\.json") as error:
        Mark.load("bad.json")
    assert error.value.key == "trigger_file"
    assert content["trigger"] not in str(error.getrepr(chain=True)) + repr(Mark.load(KEY_PATH))


def test_clip_score_matches_unscaled_clip_logits():
    transformers.set_seed(3)
    save_random_clip("clip")
    prompts = [scene.caption for scene in SCENES[::7]]
    images = SCENE_IMAGES[::7]
    scores = ClipScorer("clip").score_images(images, prompts, torch.device("cpu"))
    model = transformers.CLIPModel.from_pretrained("clip")
    processor = transformers.CLIPProcessor.from_pretrained("clip")
    inputs = processor(text=prompts, images=[*map(Image.fromarray, images)], return_tensors="pt")
    cosines = (model(**inputs).logits_per_image.diag() / model.logit_scale.exp()).detach().numpy()
    assert scores == pytest.approx(100 * cosines.clip(0), abs=1e-2)
    assert scores.max() > 1
