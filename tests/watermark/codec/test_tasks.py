"""The watermark_* experiments, run through the command line."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from advbench.images.decoding import read_image
from advbench.watermark import Codec, Key, Watermark
from tests.helpers import CODEC_PATH, KEY_OVERRIDES, KEY_PATH, read_metrics, read_table

EMBED = "experiment=watermark_embed"
DETECT = "experiment=watermark_detect"
FILE_NAMES = ["a.png", "trip/b.JPG", "trip/c d.webp", "e.tiff", "f.bmp", "g.avif", "h.gif"]


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def image_directory(example_images):
    Path("images/trip").mkdir(parents=True)
    for index, name in enumerate(FILE_NAMES):
        Image.fromarray(example_images[index % 4]).resize((200 + 30 * index, 240)).save(
            f"images/{name}"
        )
    return "images"


def test_directory_round_trip_keeps_key_only_in_its_file(advbench, image_directory):
    originals = read_files(image_directory)
    _, *printed = advbench(
        EMBED, f"checkpoint={CODEC_PATH}", "data.path=images", "hydra.run.dir=run"
    )
    assert read_files(image_directory) == originals
    for name in FILE_NAMES:
        with Image.open(f"images/{name}") as original, Image.open(f"run/marked/{name}") as copy:
            assert (original.size, original.format) == (copy.size, copy.format)

    detect_arguments = (DETECT, f"checkpoint={CODEC_PATH}", "key_file=run/key.json")
    printed += advbench(*detect_arguments, "data.path=run/marked", "hydra.run.dir=detected")[1:]
    printed += advbench(*detect_arguments, "data.path=images", "hydra.run.dir=clean")[1:]
    for directory, prediction in (("detected", "detected"), ("clean", "not detected")):
        rows = read_table(f"{directory}/predictions.csv")
        assert {row["file"]: row["prediction"] for row in rows} == dict.fromkeys(
            FILE_NAMES, prediction
        )
        assert read_metrics(directory)["set_detected"] == (directory == "detected")

    key = json.loads(Path("run/key.json").read_text())["key"]
    paths_with_key = [path for path, content in read_files(".").items() if key.encode() in content]
    assert paths_with_key == [Path("run/key.json")]
    assert key not in "".join(printed)


def test_copy_is_upright_and_keeps_profile_and_exif(advbench, example_images):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "me"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(example_images[0, :200]).save("phone.jpg", exif=exif, icc_profile=profile)
    advbench(EMBED, *KEY_OVERRIDES, "data.path=phone.jpg", "hydra.run.dir=run")
    with Image.open("run/marked/phone.jpg") as copy:
        assert (copy.size, copy.info["icc_profile"]) == ((200, 256), profile)
        assert dict(copy.getexif()) == {ExifTags.Base.Artist: "me"}
    assert read_metrics("run")["psnr"] > 35
    assert not Path("run/key.json").exists()


def test_copy_keeps_alpha_channel(advbench, watermark, example_images):
    alpha = np.broadcast_to(np.linspace(0, 600, 256).clip(0, 255).astype(np.uint8), (256, 256))
    Image.fromarray(np.dstack([example_images[1], alpha])).save("logo.png")
    advbench(EMBED, *KEY_OVERRIDES, "data.path=logo.png", "hydra.run.dir=run")
    with Image.open("run/marked/logo.png") as copy:
        assert np.array_equal(copy.getchannel("A"), alpha)
    assert watermark.read(read_image(Path("run/marked/logo.png"))[None]).p_value[0] < 1e-6


def test_hdf5_copy_keeps_labels(advbench, watermark, example_images):
    with h5py.File("set.h5", "w") as file:
        file["images"] = example_images[:, 100:132, 100:132, 0]
        file["labels"] = [1, 0, 1, 1]
        file["labels"].attrs["names"] = ["cat", "dog"]
    advbench(EMBED, *KEY_OVERRIDES, "data.path=set.h5", "data.limit=3", "hydra.run.dir=run")
    with h5py.File("run/marked/set.h5") as file:
        assert file["labels"][:].tolist() == [1, 0, 1]
        assert list(file["labels"].attrs["names"]) == ["cat", "dog"]
        assert watermark.read(file["images"][:]).bit_acc.tolist() == [1, 1, 1]


def test_distortion_study_plots_each_distortion_type(advbench):
    advbench(
        "experiment=watermark_distortions", *KEY_OVERRIDES, "data.limit=1", "hydra.run.dir=run"
    )
    assert len(json.loads(Path("run/plots.json").read_text())) == 11
    metrics = read_metrics("run")
    assert (metrics["detection_rate/jpeg_50"], metrics["detection_rate/saturation_0"]) == (1, 0)


@pytest.mark.parametrize(
    ("overrides", "prefix", "detail"),
    [
        ((EMBED, "data.path=tiny.png"), "tiny.png", "20×20"),
        ((EMBED, "data.path=animated.gif"), "animated.gif", "2 frames"),
        ((EMBED, "data.path=set/labels.csv"), "../valid.png", "outside"),
        ((EMBED, "psnr=80"), "psnr:", "80"),
        ((EMBED, "distortions=[jpg:50]"), "distortions:", "jpeg"),
        ((EMBED, "distortions=[crop:80]"), "distortions:", "crop:80"),
        ((DETECT, "checkpoint=other.ckpt"), "key_file:", "64-bit"),
        ((DETECT, f"checkpoint={KEY_PATH}"), "checkpoint:", "key.json"),
        ((DETECT, f"key_file={CODEC_PATH}"), "key_file:", "4,096"),
        ((DETECT, "false_alarm_rate=0"), "false_alarm_rate:", "0"),
    ],
)
def test_invalid_input_gives_one_line_error(advbench, overrides, prefix, detail):
    Image.new("RGB", (20, 20)).save("tiny.png")
    Image.new("RGB", (40, 40)).save("valid.png")
    Image.new("RGB", (40, 40)).save(
        "animated.gif", append_images=[Image.new("RGB", (40, 40), "red")]
    )
    Path("set").mkdir()
    Path("set/labels.csv").write_text("file,label\n../valid.png,0\n")
    Codec(32).save("other.ckpt")
    code, _, errors = advbench(*KEY_OVERRIDES, *overrides)
    assert (code, errors.count("\n")) == (1, 1)
    assert errors.startswith(f"error: {prefix}")
    assert detail in errors


def test_tiled_codec_rejects_gamma(advbench):
    code, _, errors = advbench("experiment=watermark_train", "codec.gamma=10", "logger=none")
    assert code == 1
    assert errors.startswith("error: codec.gamma:")


@pytest.mark.slow
def test_short_key_trains_but_gives_no_prediction(advbench):
    training_overrides = (
        "trainer.max_epochs=1",
        "trainer.steps_per_epoch=40",
        "data.limit=3",
        "logger=none",
    )
    advbench("experiment=watermark_train", "bits=8", *training_overrides, "hydra.run.dir=codec")
    metrics = read_metrics("codec")
    assert (metrics["bit_acc"], metrics["detection_rate"]) == (1, None)
    assert metrics["psnr"] >= 38

    codec_overrides = ("checkpoint=codec/model.ckpt", "logger=none")
    advbench(EMBED, *codec_overrides, "data.limit=1", "hydra.run.dir=run")
    detect_arguments = (DETECT, *codec_overrides, "key_file=run/key.json", "data.path=run/marked")
    _, output, _ = advbench(*detect_arguments, "hydra.run.dir=strict")
    assert "20 bits" in output
    assert read_table("strict/predictions.csv")[0]["prediction"] == "no verdict"
    advbench(*detect_arguments, "false_alarm_rate=0.01", "hydra.run.dir=lenient")
    (row,) = read_table("lenient/predictions.csv")
    assert row["prediction"] == "detected"
    assert float(row["p_value"]) == pytest.approx(1 / 256, rel=1e-3)


def test_unet_codec_trains_and_publishes_no_image(advbench):
    training_overrides = (
        "trainer.max_epochs=1",
        "trainer.steps_per_epoch=3",
        "trainer.batch_size=4",
    )
    advbench(
        "experiment=paper/watermark_codec", *training_overrides, "data.limit=2", "hydra.run.dir=run"
    )
    codec = Codec.load("run/model.ckpt")
    assert (codec.architecture, codec.psnr) == ("article", None)
    assert read_metrics("run")["psnr"] < 30  # The image loss has no weight yet.
    assert not list(Path("run").rglob("*.png"))  # Any watermarked image reveals its patterns.


def test_seed_reproduces_metrics_but_not_carrier_signs(advbench, example_images):
    with h5py.File("planes.h5", "w") as file:
        file["images"] = example_images[:, ::8, ::8].transpose(0, 3, 1, 2)
    training_overrides = (
        "trainer.max_epochs=1",
        "trainer.steps_per_epoch=2",
        "data.path=planes.h5",
    )
    for directory in "ab":
        advbench(
            "experiment=watermark_train",
            *training_overrides,
            "logger=none",
            f"hydra.run.dir={directory}",
        )
    assert read_metrics("a") == read_metrics("b")
    assert Path("a/model.ckpt").stat().st_mode & 0o777 == 0o600
    codec, retrained_codec = (Codec.load(f"{directory}/model.ckpt") for directory in "ab")
    key = Key.random(codec)
    watermark = Watermark(codec, key)
    watermarked = watermark.embed(example_images)
    assert watermark.read(watermarked).set_p_value < 1e-6
    assert (
        Watermark(retrained_codec, Key(key.bits, retrained_codec.sha256))
        .read(watermarked)
        .set_p_value
        > 1e-6
    )


def test_detect_names_the_watermarked_image_in_a_set(
    advbench, image_directory, watermark, example_images
):
    Image.fromarray(watermark.embed(example_images[:1])[0]).save("images/watermarked.jpg")
    _, output, _ = advbench(DETECT, *KEY_OVERRIDES, "data.path=images")
    assert "1 of 8 images, such as watermarked.jpg" in output


def test_detect_on_run_directory_reads_only_copies(advbench):
    advbench(EMBED, *KEY_OVERRIDES[:2], "data.limit=1", "hydra.run.dir=run")
    advbench(DETECT, *KEY_OVERRIDES, "data.path=run", "hydra.run.dir=detected")
    assert [row["file"] for row in read_table("detected/predictions.csv")] == ["marked/chelsea.png"]


def test_embed_and_detect_do_not_import_lightning():
    script = (
        "import sys, advbench.watermark.codec.tasks.embed, advbench.watermark.codec.tasks.detect\n"
        "assert 'lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], check=True)
