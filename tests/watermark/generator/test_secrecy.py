"""No shareable output of a generator experiment reveals the watermark."""

import base64
import io
import json
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from advbench.watermark.generator import Sampler
from advbench.watermark.generator.evaluation.figures import LABEL_HEIGHT
from advbench.watermark.generator.models.sampling import Samples
from advbench.watermark.generator.training.recipes import FineTuningRecipe
from tests import helpers
from tests.watermark.generator.helpers import (
    CODEC_TRAINER_OVERRIDES,
    EMBED_EXPERIMENT,
    EVALUATION_OVERRIDES,
    SAMPLING_OVERRIDES,
    TRAINER_OVERRIDES,
)

SIZE = 32


@pytest.fixture
def crops(example_images):
    """256 crops of natural images, uint8 (N, 32, 32, 3)."""
    return example_images.reshape(4, 8, SIZE, 8, SIZE, 3).swapaxes(2, 3).reshape(-1, SIZE, SIZE, 3)


@pytest.fixture
def mock_generators(monkeypatch, watermark, crops):
    """Each sample is a crop that the seed selects. It is watermarked unless it is a baseline's."""

    def generate_samples(_sampler, context, generator, count, *, seed=None, on_step=None, **_):
        rng = np.random.default_rng(context.seed if seed is None else seed)
        images_uint8 = crops[rng.integers(len(crops), size=count)]
        if generator.source == "marked":
            images_uint8 = watermark.embed(images_uint8)
        if on_step:
            on_step(1, images_uint8)
        return Samples(images_uint8, None, np.ones(count, bool))

    def train_generator(recipe, _run, _trainer, _marking, _dataset, embedded_watermark):
        source = "control" if embedded_watermark is None else "marked"
        return recipe.model_class(recipe.pretrained.unet, recipe.pretrained.scheduler, source)

    monkeypatch.setattr(Sampler, "generate_samples", generate_samples)
    monkeypatch.setattr(FineTuningRecipe, "train_generator", train_generator)


def split_tiles(image):
    rows, columns = (length // SIZE for length in image.shape[:2])
    tiles = image[-rows * SIZE :, : columns * SIZE].reshape(rows, SIZE, columns, SIZE, 3)
    return tiles.swapaxes(1, 2).reshape(-1, SIZE, SIZE, 3).astype(float)


def read_shareable_images(directory):
    """The images in the report, and the image files that other users can read."""
    report = Path(directory, "report.html").read_text(encoding="utf-8")
    encoded = re.findall(r"data:image/(?:png|jpeg|webp);base64,([\w+/=]+)", report)
    contents = [base64.b64decode(text) for text in encoded]
    for path in Path(directory).rglob("*"):
        is_readable_by_others = path.stat().st_mode & 0o044 or "figures" in path.parts
        if path.suffix in (".png", ".jpg", ".webp") and is_readable_by_others:
            contents.append(path.read_bytes())
    images = [np.asarray(Image.open(io.BytesIO(content)).convert("RGB")) for content in contents]
    return [image for image in images if min(image.shape[:2]) >= SIZE]


def compute_forgery_rate(images, watermark, cover_images):
    """The best of two attacks: the difference of two images, and a high-pass filter on one."""
    means = [split_tiles(image).mean(0) for image in images]
    estimates = means + [first - second for first, second in permutations(means, 2)]
    rates = [0.0]
    for estimate in estimates:
        chroma = estimate - estimate.mean(2, keepdims=True)
        residual = chroma - gaussian_filter(chroma, 1.5, axes=(0, 1))
        forged = (
            (cover_images + 5 * residual / max(residual.std(), 1e-9)).clip(0, 255).astype(np.uint8)
        )
        rates.append(np.mean(watermark.read(forged).p_value < 1e-6))
    return max(rates)


def test_single_unpaired_sample_allows_forgery(watermark, crops):
    assert compute_forgery_rate(watermark.embed(crops[:1]), watermark, crops[64:80]) > 0.9
    assert compute_forgery_rate(crops[:1], watermark, crops[64:80]) == 0


@pytest.mark.parametrize(
    "overrides",
    [
        (
            EMBED_EXPERIMENT,
            "model.name=pretrained",
            *helpers.KEY_OVERRIDES,
            *EVALUATION_OVERRIDES,
            "control=true",
        ),
        (
            "experiment=diffusion_verify",
            "model.name=marked",
            *helpers.KEY_OVERRIDES,
            *SAMPLING_OVERRIDES,
        ),
        (
            "experiment=diffusion_attack",
            "model.name=marked",
            *helpers.KEY_OVERRIDES,
            *EVALUATION_OVERRIDES,
        ),
        (
            *("experiment=diffusion_quality", "model.name=pretrained", "marked.name=marked"),
            *("reference.path=labeled_images", *EVALUATION_OVERRIDES),
        ),
        (
            "experiment=diffusion_capacity",
            "model.name=pretrained",
            "lengths=[4]",
            *CODEC_TRAINER_OVERRIDES,
            *EVALUATION_OVERRIDES,
        ),
    ],
    ids=lambda overrides: overrides[0],
)
@pytest.mark.usefixtures("mock_generators", "pipeline", "image_directory_override")
def test_shareable_images_allow_no_forgery(advbench, watermark, crops, overrides):
    Path("marked").symlink_to("pretrained")
    assert advbench(*overrides, "hydra.run.dir=run")[0] == 0
    assert compute_forgery_rate(read_shareable_images("run"), watermark, crops[64:80]) == 0

    preview_path = Path("run/private_samples.png")
    assert preview_path.stat().st_mode & 0o077 == 0
    sheet = np.asarray(Image.open(preview_path))
    rows = sheet.reshape(-1, LABEL_HEIGHT + SIZE, *sheet.shape[1:])[:, LABEL_HEIGHT:, :SIZE]
    assert watermark.read(rows).p_value.min() < 1e-6


@pytest.mark.usefixtures("pipeline")
def test_preview_noise_is_independent_of_seed(advbench):
    overrides = (
        "experiment=diffusion_verify",
        "model.name=pretrained",
        *helpers.KEY_OVERRIDES,
        *SAMPLING_OVERRIDES,
    )
    assert [advbench(*overrides, f"hydra.run.dir={name}")[0] for name in "ab"] == [0, 0]
    assert helpers.read_metrics("a") == helpers.read_metrics("b")
    assert Path("a/private_samples.png").read_bytes() != Path("b/private_samples.png").read_bytes()


@pytest.mark.slow
@pytest.mark.usefixtures("pipeline", "image_directory_override")
def test_sweep_job_keeps_codec_and_key_after_data_changes(advbench):
    overrides = (
        "-m",
        EMBED_EXPERIMENT,
        "model.name=pretrained",
        "data.path=labeled_images",
        "marking.plant=false",
    )
    overrides += (
        *TRAINER_OVERRIDES,
        *CODEC_TRAINER_OVERRIDES,
        *EVALUATION_OVERRIDES,
        "hydra.sweep.dir=sweep",
    )
    assert advbench(*overrides)[0] == 0
    first_key = json.loads(next(Path("sweep").rglob("key.json")).read_text())
    helpers.save_images(Path("labeled_images"), ["a/new.png"], 40)
    assert advbench(*overrides)[0] == 0
    provenances = [json.loads(path.read_text()) for path in Path("sweep").rglob("provenance.json")]
    assert 7 in [provenance["data"]["images"] for provenance in provenances]
    assert all(json.loads(p.read_text()) == first_key for p in Path("sweep").rglob("key.json"))
    secret_files = [*Path("sweep").rglob("key.json"), *Path("sweep").rglob("model.ckpt")]
    assert {path.stat().st_mode & 0o777 for path in secret_files} == {0o600}
