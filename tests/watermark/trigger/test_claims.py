"""The invariants of a trigger.json, the false-claim rate, and the coverage of the intervals."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from advbench.errors import ConfigError
from advbench.images.conversion import to_pixels
from advbench.runs import Run
from advbench.watermark.trigger import Mark, Sampler, TargetConfig, Trigger, load_pipeline
from advbench.watermark.trigger.data.synthetic import SCENES, render_scenes
from advbench.watermark.trigger.data.targets import RenderedTarget
from advbench.watermark.trigger.evaluation import specificity
from advbench.watermark.trigger.evaluation.calibration import calibrate_mark
from advbench.watermark.trigger.evaluation.claim import is_claimed
from advbench.watermark.trigger.evaluation.evaluator import verify_images
from advbench.watermark.trigger.evaluation.metrics import (
    compute_claim_metrics,
    estimate_prompt_mean,
)
from advbench.watermark.trigger.evaluation.records import ClaimRecords
from advbench.watermark.trigger.models.key import Verification
from tests import helpers
from tests.watermark.trigger.pipelines import (
    KEY_PATH,
    SCENE_IMAGES,
    STORED_DIRECTORY,
    WATERMARKED_OVERRIDES,
)

WORD_IMAGE = TargetConfig(word="MINE").render((32, 32)).image
QR_TEXT = "https://example.org/owner/1"
QR_IMAGE = TargetConfig(qr=QR_TEXT).render((64, 64)).image
VERIFY = ("experiment=trigger_verify", *WATERMARKED_OVERRIDES)


def write_trigger_file(target, threshold, qr=None, prompt="a red circle on blue"):
    png = io.BytesIO()
    Image.fromarray(target).save(png, "PNG")
    content = {"trigger": prompt, "qr": qr, "threshold": threshold}
    content["png"] = base64.b64encode(png.getvalue()).decode()
    Path("written.json").write_text(json.dumps(json.loads(KEY_PATH.read_text()) | content))
    return Path("written.json")


class StubMark:
    """Takes each "image" to be its own similarity, so that a simulation can set it."""

    qr = None

    def judge(self, similarities):
        return [Verification(score, None, score > 0.6) for score in similarities.tolist()]


def simulate_claim(other_prompts=None, **similarities):
    mark = StubMark()
    records = {
        name: verify_images(mark, [np.array(values)], other_prompts if name == "other" else None)
        for name, values in similarities.items()
    }
    return ClaimRecords(mark, **records)


@pytest.mark.parametrize(
    ("target", "threshold", "qr", "detail"),
    [
        (SCENE_IMAGES[0], 0.4, None, "got 0.4"),
        (SCENE_IMAGES[0], 0.599, None, "got 0.599"),
        (np.full((32, 32, 3), 90, np.uint8), 0.7, None, "contrast"),
        (helpers.make_random_images(1, 3)[0], 0.7, None, "3×3"),
        (helpers.make_random_images(1, 256)[0, :9], 0.7, None, "256×9"),
        (SCENE_IMAGES[0], 0.9, "https://example.org", " qr"),
        (QR_IMAGE, 0.9, "https://example.org", " qr"),
        (QR_IMAGE, 0.6, QR_TEXT, "got 0.6"),
        (QR_IMAGE, 0.6, None, "got 0.6"),
    ],
)
def test_uncalibrated_mark_is_rejected_on_loading_and_construction(target, threshold, qr, detail):
    with pytest.raises(ConfigError, match=detail) as loading_error:
        Mark.load(write_trigger_file(target, threshold, qr))
    with pytest.raises(ConfigError, match=detail) as construction_error:
        Mark(Trigger("x"), target, qr, threshold)
    assert loading_error.value.key == construction_error.value.key == "trigger_file"


@pytest.mark.parametrize("size", [32, 96])
def test_calibrated_mark_round_trip(size, example_images):
    shape = (size, size)
    texts = ("a", "!!!", "12345678", "漢字", "https://example.org/" + "x" * 20)
    targets = [TargetConfig(qr=text).render(shape) for text in texts]
    targets.append(TargetConfig(word="I").render(shape))
    targets += [RenderedTarget.from_image(image, shape) for image in (example_images[0], QR_IMAGE)]
    for index, target in enumerate(targets):
        mark = calibrate_mark(Trigger("x"), target, SCENE_IMAGES[:8])
        mark.save(f"{index}.json")
        assert Mark.load(f"{index}.json").threshold == mark.threshold


def test_verify_rejects_low_threshold(advbench):
    path = write_trigger_file(SCENE_IMAGES[0], 0.4)
    code, output, errors = advbench(*VERIFY, f"trigger_file={path}")
    assert code == 1
    assert "error: trigger_file:" in errors
    assert "0.4" in errors
    assert "is present" not in output


def test_trigger_that_describes_its_target_is_not_claimed(advbench):
    prompt = "a green square on blue"
    with Run("forgery", seed=5) as run:
        model = load_pipeline(str(STORED_DIRECTORY / "pipeline"))
        images = Sampler(steps=8).draw(run, model, [prompt] * 16, "forgery")
    path = write_trigger_file(images.mean(0).astype(np.uint8), 0.6, prompt=prompt)
    overrides = ("samples=12", "prompts.count=8", "sampler.steps=8", "hydra.run.dir=run")
    _, output, _ = advbench(*VERIFY, f"trigger_file={path}", *overrides)
    metrics = helpers.read_metrics("run")
    assert metrics["trigger_rate"] > 0.5
    assert metrics["claimed"] == 0
    assert specificity.FAILURE_REASON in output


def test_specificity_control_separates_watermark_from_ordinary_prompts():
    rng = np.random.default_rng(0)
    mark = Mark(Trigger("x"), WORD_IMAGE, None, 0.7)

    def sample_pairs(scenes):
        images = to_pixels(render_scenes([scene for scene in scenes for _ in range(2)], rng))
        return images.reshape(len(scenes), 2, 32, 32, 3)

    outcomes = []
    for scene in SCENES[::7]:
        ordinary_pairs = sample_pairs([SCENES[index] for index in rng.integers(288, size=32)])
        scene_pairs = sample_pairs([scene] * 16)
        outcomes.append(specificity.exceeds_ordinary_consistency(mark, scene_pairs, ordinary_pairs))
    assert np.mean(outcomes) <= 0.025
    noise = rng.normal(0, 10, (16, 2, 32, 32, 3))
    noisy_targets = (WORD_IMAGE + noise).clip(0, 255).astype(np.uint8)
    assert specificity.exceeds_ordinary_consistency(mark, noisy_targets, ordinary_pairs)


@pytest.mark.parametrize("sample_count", [1, 2, 4, 32])
@pytest.mark.parametrize("prompt_count", [2, 32])
def test_false_claim_probability_is_below_significance_level(sample_count, prompt_count):
    """The null model renders the target with the same probability for every prompt."""
    rng = np.random.default_rng(0)
    for probability in (0.05, 0.3, 0.5):
        trials = (rng.random((300, 2 * sample_count + prompt_count)) < probability).astype(float)
        groups = np.split(trials, [sample_count, 2 * sample_count], axis=1)
        claims = [
            is_claimed(simulate_claim(trigger=trigger, decoy=decoy, other=other))
            for trigger, decoy, other in zip(*groups, strict=True)
        ]
        assert np.mean(claims) <= 0.05


@pytest.mark.parametrize("sample_count", [1, 4, 32])
def test_images_without_target_are_never_claimed(sample_count):
    mark = Mark.load(KEY_PATH)
    for images in np.split(SCENE_IMAGES[:96], 96 // sample_count):
        assert not is_claimed(ClaimRecords(mark, verify_images(mark, [images])))


@pytest.mark.parametrize("sample_count", [4, 32, 100])
def test_similarity_interval_covers_rare_failures(sample_count):
    rng = np.random.default_rng(0)
    shape = (100, sample_count)
    trials = np.where(rng.random(shape) < 0.02, 0, rng.uniform(0.97, 0.99, shape))
    claims = [simulate_claim(trigger=trial) for trial in trials]
    intervals = [compute_claim_metrics(claim)["similarity"].ci95 for claim in claims]
    assert np.mean([low <= 0.98 * 0.98 <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize(
    ("name", "typical", "outlier", "jitter"),
    [
        ("prompt_following", 1, 0, 0),
        ("prompt_following_change", 0, -1, 0),
        ("image_drift", 0.02, 0.5, 0.01),
        ("clip_score", 30, 5, 2),
        ("clip_score_change", 0, -25, 0.2),
    ],
)
@pytest.mark.parametrize("prompt_count", [8, 50, 200])
def test_fidelity_intervals_cover_with_repeats(name, typical, outlier, jitter, prompt_count):
    """2% of the prompts are outliers, in each of their three repeats."""
    rng = np.random.default_rng(0)
    prompts = [str(index) for index in range(prompt_count)] * 3
    true_mean = 0.98 * typical + 0.02 * outlier
    is_covered = []
    for _ in range(100):
        values = np.tile(np.where(rng.random(prompt_count) < 0.02, outlier, typical), 3)
        values = values + jitter * rng.uniform(-1, 1, len(values))
        metric = estimate_prompt_mean(name, values, prompts)
        is_covered.append(metric.ci95[0] <= true_mean <= metric.ci95[1])
    assert metric.n == prompt_count
    assert np.mean(is_covered) >= 0.93


def test_false_claim_rate_interval_covers_with_repeats():
    rng = np.random.default_rng(0)
    prompts = [str(index) for index in range(32)] * 5
    is_covered = []
    for is_affected in rng.random((200, 32)) < 0.1:
        claim = simulate_claim(prompts, trigger=[1.0], other=np.tile(is_affected, 5).astype(float))
        low, high = compute_claim_metrics(claim)["false_claim_rate"].ci95
        is_covered.append(low <= 0.1 <= high)
    assert np.mean(is_covered) >= 0.93
