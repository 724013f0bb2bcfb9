"""No output but the key, the codec and the copies reveals the watermark, and no key is lost."""

import base64
import json
import re
import subprocess
import sys
import time
from io import BytesIO
from itertools import permutations
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image

from advbench.errors import ConfigError
from advbench.watermark import Codec, Key
from advbench.watermark.codec.models.classifier_adapter import load_attack_dataset
from tests.helpers import CODEC_PATH, KEY_OVERRIDES, KEY_PATH, read_table, save_images

ENTRY_POINT = Path(__file__).parents[3] / "run.py"
EMBED = "experiment=watermark_embed"
SHORT_TRAINING_OVERRIDES = ("trainer.max_epochs=1", "trainer.steps_per_epoch=2", "logger=none")


@pytest.fixture
def image_directory(example_images):
    Path("images").mkdir()
    Image.fromarray(example_images[1]).save("images/coffee.png")
    Image.new("RGB", (256, 256), (90, 140, 200)).save("images/flat.png")
    return Path("images")


def read_published_images(run_directory):
    """Every image in `figures/` and in the report, at 256 pixels."""
    files = [path.read_bytes() for path in sorted(Path(run_directory).glob("figures/**/*.png"))]
    report = Path(run_directory, "report.html").read_text()
    files += map(base64.b64decode, re.findall(r'<img[^>]+base64,([^"]+)"', report))
    images = [Image.open(BytesIO(content)) for content in dict.fromkeys(files)]
    return np.stack([image.convert("RGB").resize((256, 256)) for image in images])


def count_forgeries(watermark, known_images, victim_image):
    """Add the difference of each pair of `known_images` to `victim_image`, and detect."""
    residuals = np.stack([a.astype(int) - b for a, b in permutations(known_images, 2)])
    forgeries = (victim_image + residuals).clip(0, 255).astype(np.uint8)
    return int((watermark.read(forgeries).p_value <= 1e-6).sum())


def assert_no_original(figures, originals):
    """An original reveals the watermark as soon as its copy is published."""
    differences = np.stack(originals)[:, None].astype(np.int16) - figures
    assert np.abs(differences).mean((2, 3, 4)).min() > 10


@pytest.mark.parametrize("experiment", ["watermark_embed", "watermark_distortions"])
def test_figures_do_not_allow_forgery(
    advbench, watermark, example_images, image_directory, experiment
):
    overrides = ("data.path=images", "distortions=[jpeg:50]", "hydra.run.dir=run")
    advbench(f"experiment={experiment}", *KEY_OVERRIDES, *overrides)
    figures = read_published_images("run")
    originals = [np.asarray(Image.open(path)) for path in sorted(image_directory.iterdir())]
    copies = [np.asarray(Image.open(path)) for path in sorted(Path("run/marked").iterdir())]

    assert count_forgeries(watermark, [originals[0], copies[0]], example_images[0]) == 1
    assert watermark.read(figures).p_value.min() > 1e-3
    assert count_forgeries(watermark, [*figures, *originals], example_images[0]) == 0
    assert_no_original(figures, originals)


def test_figures_are_independent_of_secrets(advbench, watermark, image_directory):
    watermark.codec.copy_with_random_signs(Random(1)).save("other.ckpt")
    advbench(EMBED, *KEY_OVERRIDES, "data.path=images", "hydra.run.dir=first")
    advbench(EMBED, "checkpoint=other.ckpt", "data.limit=1", "logger=none", "hydra.run.dir=second")
    assert np.array_equal(read_published_images("first"), read_published_images("second"))


@pytest.mark.slow
def test_training_figures_reveal_no_watermark(advbench, image_directory):
    advbench(
        "experiment=watermark_train",
        "codec=tiled",
        "data.path=images",
        *SHORT_TRAINING_OVERRIDES,
        "hydra.run.dir=run",
    )
    codec = Codec.load("run/model.ckpt")
    figures = read_published_images("run")
    assert_no_original(figures, [np.asarray(Image.open(p)) for p in image_directory.iterdir()])

    codec.copy_with_random_signs(Random(1)).save("other.ckpt")
    advbench(EMBED, "checkpoint=other.ckpt", "data.limit=1", "logger=none", "hydra.run.dir=other")
    assert np.array_equal(figures, read_published_images("other"))


@pytest.mark.parametrize("goal", ["remove", "forge"])
def test_attack_dataset_is_secret(goal):
    assert load_attack_dataset(goal, CODEC_PATH, KEY_PATH, 32, limit=1).sensitivity == "secret"


def test_scores_that_determine_key_are_not_published(advbench, watermark, example_images):
    tiles = example_images[:2].reshape(2, 8, 32, 8, 32, 3).swapaxes(2, 3).reshape(-1, 32, 32, 3)
    Path("tiles").mkdir()
    for index, tile in enumerate(tiles):
        Image.fromarray(tile).save(f"tiles/{index:03}.png")
    advbench("experiment=watermark_detect", *KEY_OVERRIDES, "data.path=tiles", "hydra.run.dir=run")

    rows = read_table("run/predictions.csv")
    key_signs = watermark.signs.numpy()
    decoded_signs = np.sign(watermark.read(tiles).signed_logits * key_signs)
    correlations = [2 * float(row["bit_acc"]) - 1 for row in rows]
    solution = np.linalg.lstsq(decoded_signs, correlations)[0]
    assert np.array_equal(np.sign(solution), key_signs)

    assert Path("run/predictions.csv").stat().st_mode & 0o777 == 0o600
    assert json.loads(Path("run/result.json").read_text())["tables"] == {"samples": "samples.csv"}
    assert read_table("run/samples.csv")[0] == {"file": "000.png", "prediction": "not detected"}
    assert "<th>p_value</th>" not in Path("run/report.html").read_text()


def test_saved_codec_is_private_and_never_overwritten(watermark):
    watermark.codec.save("model.ckpt")
    assert Path("model.ckpt").stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileExistsError):
        Codec(8).save("model.ckpt")
    assert Codec.load("model.ckpt").sha256 == watermark.codec.sha256


@pytest.mark.parametrize("secret", ["1011" * 16, "1011" * 100, '{"key": "10111011"}', "1011\0"])
def test_key_passed_as_path_is_not_quoted(secret):
    with pytest.raises(ConfigError) as raised:
        Key.load(secret)
    assert raised.value.key == "key_file"
    assert "1011" not in str(raised.value)


@pytest.mark.parametrize("secret", ["1011" * 16, "'" + "1011" * 100 + "'"])
@pytest.mark.parametrize("experiment", ["watermark_detect", "watermark_robustness"])
def test_key_passed_as_key_file_reaches_no_output(advbench, experiment, secret):
    overrides = (f"checkpoint={CODEC_PATH}", f"key_file={secret}", "logger=none")
    code, output, errors = advbench(f"experiment={experiment}", *overrides)
    assert (code, errors.count("\n")) == (1, 1)
    assert re.match(r"error: (\w+\.)?key_file:", errors)
    written = [path.read_text() for path in Path().rglob("*") if path.is_file()]
    assert not any("10111011" in text for text in (output, errors, *written))


@pytest.mark.slow
def test_killed_run_resumes_with_its_key(advbench):
    arguments = ["experiment=watermark_distortions", f"checkpoint={CODEC_PATH}", "data.limit=1"]
    arguments += ["logger=none", "hydra.run.dir=run"]
    staged_key = Path("run/unfinished/key.json")
    with subprocess.Popen([sys.executable, ENTRY_POINT, *arguments]) as process:
        while process.poll() is None and not staged_key.exists():
            time.sleep(0.005)
        process.kill()
    assert not Path("run/metrics.json").exists()
    first_key = Key.load(staged_key)

    assert advbench(*arguments)[0] == 0
    assert Key.load("run/key.json") == first_key


@pytest.mark.slow
def test_sweep_keeps_its_keys_after_image_is_added(advbench, example_images, image_directory):
    Codec.load(CODEC_PATH).save("model.ckpt")
    arguments = ["-m", EMBED, "checkpoint=model.ckpt", "data.path=images", "psnr=38,40"]
    arguments += ["logger=none", "hydra.sweep.dir=sweep"]

    def run_sweep():
        assert advbench(*arguments)[0] == 0
        return {Key.load(path) for path in Path("sweep").rglob("key.json")}

    first_keys = run_sweep()
    assert len(first_keys) == 2
    Image.fromarray(example_images[0]).save("images/new.png")
    assert run_sweep() == first_keys
    assert len(list(Path("sweep").rglob("marked/new.png"))) == 2

    Path("model.ckpt").unlink()
    Codec.load(CODEC_PATH).copy_with_random_signs(Random(1)).save("model.ckpt")
    new_keys = run_sweep() - first_keys
    assert [key.codec_sha256 for key in new_keys] == [Codec.load("model.ckpt").sha256] * 2


@pytest.mark.parametrize(("overrides", "expected_count"), [([], 3), (["data.split=test"], 1)])
def test_embed_covers_every_split_by_default(advbench, overrides, expected_count):
    save_images(Path("dataset"), ["train/a.png", "train/b.png", "test/c.png"], 64)
    code, _, _ = advbench(
        EMBED, *KEY_OVERRIDES, "data.path=dataset", *overrides, "hydra.run.dir=run"
    )
    assert code == 0
    assert len([*Path("run/marked").rglob("*.png")]) == expected_count
