"""The watermark_* experiments with the photo watermark, or with a user's own class."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import ExifTags, Image
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from advbench.errors import ConfigError
from advbench.images import decoding
from advbench.images.decoding import read_image
from advbench.watermark import Codec, Detection, ImageWatermark, Key, PhotoCodec, PhotoKey
from advbench.watermark.codec.data import chunks
from advbench.watermark.codec.evaluation import saved_copies
from advbench.watermark.codec.evaluation.metrics import compute_payload_metrics
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadRecords
from advbench.watermark.codec.models.payloads import parse_payload
from advbench.watermark.codec.models.photo.registry import Registry
from tests.helpers import CODEC_PATH, KEY_PATH, read_metrics, read_table

ENTRY_POINT = Path(__file__).parents[3] / "run.py"
EMBED = ("experiment=watermark_embed", "logger=none")
DETECT = ("experiment=watermark_detect", "logger=none")
OWN_CLASS = f"watermark._target_={__name__}.CornerWatermark"


class CornerWatermark(ImageWatermark):
    """Overwrites the first pixels in place with a marker and the payload."""

    def __init__(self, fault: str = "") -> None:
        self._fault = fault

    def embed(self, image, payload):
        image[0, :8, 0] = [*b"mark", *payload.to_bytes(4)]
        return image / 255 if self._fault == "dtype" else image

    def detect(self, image):
        content = image[0, :8, 0].tobytes()
        if self._fault == "type":
            return True
        if self._fault == "prediction":
            return Detection("yes")
        payload = -1 if self._fault == "payload" else np.uint32(int.from_bytes(content[4:]))
        return Detection("detected" if content[:4] == b"mark" else "not detected", payload)


@pytest.fixture
def images(example_images):
    Path("images").mkdir()
    Image.fromarray(example_images[0]).save("images/a.png")
    return example_images


def create_key(key_file="key.json"):
    key = PhotoKey.random()
    Registry.create(key, key_file)
    key.save(key_file)
    return key


def list_records(key_file):
    registry = Registry.open(PhotoKey.load(key_file), key_file)
    records = map(registry.get_record, registry.list_ids())
    return sorted((record.source, record.payload) for record in records)


def read_predictions(directory):
    return {row["file"]: row for row in read_table(f"{directory}/predictions.csv")}


def test_round_trip_gives_the_payload_and_publishes_no_secret(advbench, images):
    arguments = ("data.path=images", "payload=4294967295", "hydra.run.dir=run")
    code, output, _ = advbench("experiment=watermark_embed", *arguments)
    key = PhotoKey.load("run/key.json")
    assert code == 0
    assert f"Commitment: {key.commitment}\n" in output

    shutil.copytree("run/marked", "found")
    shutil.copy("images/a.png", "found/original.png")
    Image.new("RGB", (20, 20)).save("found/icon.png")
    commitment = f"commitment={key.commitment.upper()}"
    arguments = ("key_file=run/key.json", "data.path=found", commitment, "hydra.run.dir=detected")
    _, output, _ = advbench(*DETECT, *arguments)
    rows = read_predictions("detected")
    assert {file: (row["prediction"], row["payload"]) for file, row in rows.items()} == {
        "a.png": ("detected", "4294967295"),
        "icon.png": ("not detected", ""),
        "original.png": ("not detected", ""),
    }
    box = [int(rows["a.png"][side]) for side in ("left", "top", "right", "bottom")]
    assert box == pytest.approx([0, 0, 256, 256], abs=2)
    assert (rows["a.png"]["source"], rows["a.png"]["mirrored"]) == ("a.png", "False")
    assert read_metrics("detected")["set_detected"] == 1
    assert "Too small to test, with a side below 32 pixels: 1 of 3 images" in output
    assert "matches the commitment" in output
    assert Path("detected/predictions.csv").stat().st_mode & 0o777 == 0o600

    contents = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for secret in (key.secret, key.salt):
        paths = [path for path in contents if secret.hex().encode() in contents[path]]
        assert paths == [Path("run/key.json")]
    assert len([path for path in contents if contents[path].startswith(b"SQLite")]) == 1


def test_figures_depend_on_neither_the_key_nor_the_images(advbench, images):
    advbench(*EMBED, "data.path=images", "hydra.run.dir=first")
    advbench(*EMBED, "data.limit=1", "payload=5", "hydra.run.dir=second")
    first, second = (
        [path.read_bytes() for path in sorted(Path(name, "figures").iterdir())]
        for name in ("first", "second")
    )
    assert len(first) == 6
    assert first == second


@pytest.mark.parametrize(("overrides", "min_psnr"), [([], 43), (["psnr=46"], 46)])
def test_saved_files_reach_the_psnr(advbench, images, overrides, min_psnr):
    noise = np.random.default_rng(0).integers(-25, 25, images[1].shape)
    Image.fromarray((images[1] + noise).clip(0, 255).astype(np.uint8)).save("images/noisy.jpg")
    Image.fromarray(images[2]).save("images/cat.jpg", quality=100, subsampling=0)
    _, output, _ = advbench(*EMBED, "data.path=images", *overrides, "hydra.run.dir=run")
    for file, row in read_predictions("run").items():
        pair = [np.asarray(Image.open(f"{name}/{file}")) for name in ("images", "run/marked")]
        assert min_psnr <= peak_signal_noise_ratio(*pair) < min_psnr + 4
        assert float(row["psnr"]) == pytest.approx(peak_signal_noise_ratio(*pair), abs=0.01)
        options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
        assert float(row["ssim"]) == pytest.approx(
            structural_similarity(*pair, **options), abs=2e-3
        )
        delta_e = deltaE_ciede2000(*map(rgb2lab, pair)).mean()
        assert float(row["ciede2000"]) == pytest.approx(delta_e, abs=0.02)
    assert "own loss" not in output
    assert len(list_records("run/key.json")) == 3


def test_format_that_cannot_reach_the_psnr_gets_a_note(advbench, images):
    Image.fromarray(images[0]).save("a.gif")
    code, output, _ = advbench(*EMBED, "data.path=a.gif", "hydra.run.dir=run")
    assert (code, read_metrics("run")["psnr"] < 43) == (0, True)
    assert "keeps the PSNR below 43 dB in a.gif" in output


def test_grayscale_stays_grayscale(advbench, images):
    gray = Image.fromarray(images[0]).convert("L")
    for name in ("b.jpg", "c.pgm"):
        gray.save(f"images/{name}")
    gray.putalpha(250)
    gray.save("images/d.png")
    advbench(*EMBED, "data.path=images", "hydra.run.dir=run")
    modes = []
    for path in sorted(Path("run/marked").iterdir()):
        with Image.open(path) as copy:
            modes.append(copy.mode)
    assert modes == ["RGB", "L", "L", "LA"]
    assert read_metrics("run")["payload_accuracy"] == 1

    with h5py.File("set.h5", "w") as file:
        file["images"] = images[:2, ..., 1]
    advbench(*EMBED, "data.path=set.h5", "key_file=run/key.json", "hydra.run.dir=set")
    arguments = ("data.path=set/marked/set.h5", "key_file=run/key.json", "hydra.run.dir=detected")
    advbench(*DETECT, *arguments)
    with h5py.File("set/marked/set.h5") as file:
        assert file["images"].shape == (2, 256, 256, 1)
    assert read_metrics("detected")["detection_rate"] == 1


def test_large_image_path_gives_the_same_files(advbench, images, monkeypatch):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(images[1, :200]).save("images/b.jpg", exif=exif)
    Image.fromarray(np.dstack([images[2], images[0, ..., 0] | 224])).save("images/c.png")
    create_key()
    arguments = (*EMBED, "data.path=images", "key_file=key.json")
    advbench(*arguments, "hydra.run.dir=small")
    monkeypatch.setattr(decoding, "LARGE_IMAGE_PIXELS", 0)
    monkeypatch.setattr(decoding, "STRIP_PIXELS", 7000)
    monkeypatch.setattr(chunks, "MAX_CHUNK_PIXELS", 0)
    monkeypatch.setattr(saved_copies, "MAX_CHUNK_PIXELS", 0)
    advbench(*arguments, "hydra.run.dir=large")
    for name in ("marked/a.png", "marked/b.jpg", "marked/c.png", "predictions.csv"):
        assert Path("large", name).read_bytes() == Path("small", name).read_bytes()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decoding_in_strips_equals_pillow(monkeypatch, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    pixels = np.random.default_rng(0).integers(256, size=(11, 7, 4), dtype=np.uint8)
    Image.fromarray(pixels).save(path := Path(f"a.{suffix}"), exif=exif)
    expected = read_image(path)
    monkeypatch.setattr(decoding, "LARGE_IMAGE_PIXELS", 0)
    monkeypatch.setattr(decoding, "STRIP_PIXELS", 22)
    assert np.array_equal(read_image(path), expected)


@pytest.mark.parametrize(
    ("value", "expected"), [(None, 0), ("007", 7), ("010", 10), ("0x11", 17), (2**32 - 1,) * 2]
)
def test_payload_spellings(value, expected):
    assert parse_payload(value) == expected


@pytest.mark.parametrize("value", [-1, 2**32, 17.0, True, "1e3", "", "0x100000000", "１７", [1]])  # noqa: RUF001
def test_invalid_payloads(value):
    with pytest.raises(ConfigError, match="payload"):
        parse_payload(value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((*EMBED, "payload=17.0"), "payload: 17.0 is not an integer"),
        ((*EMBED, "payload=0", f"checkpoint={CODEC_PATH}"), "payload: a tiled"),
        ((*EMBED, "psnr=80"), "psnr: 80"),
        ((*EMBED, "distortions=[mirror:1]"), "distortions:"),
        ((*EMBED, "data.path=small.png"), "codec=tiled"),
        ((*EMBED, f"key_file={KEY_PATH}"), "add checkpoint="),
        ((*EMBED, f"key_file={KEY_PATH}", "checkpoint=photo.ckpt"), "is a photo codec"),
        ((*EMBED, "key_file=lost/key.json"), "is missing"),
        ((*EMBED, OWN_CLASS, "psnr=40"), "psnr: it has no effect"),
        ((*EMBED, OWN_CLASS, "+watermark.fault=dtype"), "embed must return a uint8"),
        ((*DETECT, OWN_CLASS, "+watermark.fault=type"), "must return a Detection"),
        ((*DETECT, OWN_CLASS, "+watermark.fault=prediction"), "prediction='yes'"),
        ((*DETECT, OWN_CLASS, "+watermark.fault=payload"), "payload=-1"),
        (DETECT, "key_file: needs a value"),
        ((*DETECT, "key_file=lost/key.json"), "is missing"),
        ((*DETECT, "key_file=key.json", f"checkpoint={CODEC_PATH}"), "remove checkpoint="),
        ((*DETECT, "key_file=key.json", "commitment="), "64 hexadecimal digits"),
        ((*DETECT, "key_file=key.json", f"commitment={'1' * 64}"), "does not match"),
        ((*DETECT, "key_file=key.json", f"commitment={'1' * 61}e10"), "does not match"),
        (
            (*DETECT, f"key_file={KEY_PATH}", f"checkpoint={CODEC_PATH}", f"commitment={'a' * 64}"),
            "format_version 1",
        ),
    ],
)
def test_invalid_input_gives_one_line_error_and_no_output(advbench, overrides, message):
    create_key()
    Path("lost").mkdir()
    shutil.copy("key.json", "lost")
    PhotoCodec().save("photo.ckpt")
    Image.new("RGB", (300, 100)).save("small.png")
    code, _, errors = advbench(*overrides, "hydra.run.dir=run")
    assert (code, errors.count("\n")) == (1, 1)
    assert message in errors
    assert not [*Path("run").glob("key.json"), *Path("run").rglob("*.png")]


def test_tiled_commitment_covers_the_bits_the_codec_and_the_salt(advbench):
    checkpoint = f"checkpoint={CODEC_PATH}"
    _, output, _ = advbench(*EMBED, checkpoint, "data.limit=1", "hydra.run.dir=run")
    fields = json.loads(Path("run/key.json").read_text())
    text = f"advbench watermark key\0{fields['codec_sha256']}:{fields['key']}"
    commitment = hashlib.sha256(text.encode() + bytes.fromhex(fields["salt"])).hexdigest()
    assert commitment in output

    arguments = (*DETECT, checkpoint, "key_file=run/key.json", "data.path=run/marked")
    assert "No commitment was checked" in advbench(*arguments)[1]
    assert "matches the commitment" in advbench(*arguments, f"commitment={commitment}")[1]


def test_photo_files_are_rejected_where_tiled_ones_are_needed(advbench):
    create_key()
    PhotoCodec().save("photo.ckpt")
    with pytest.raises(ConfigError, match="codec=tiled"):
        Codec.load("photo.ckpt")
    with pytest.raises(ConfigError, match="codec=tiled"):
        Key.load("key.json")


def test_own_class_embeds_detects_and_is_measured_after_distortions(advbench, images):
    distortions = "distortions=[mirror,brightness:1+noise:0,brightness:2+noise:0]"
    arguments = (OWN_CLASS, "data.path=images", "payload=17", distortions, "hydra.run.dir=run")
    advbench("experiment=watermark_distortions", "logger=none", *arguments)
    metrics = read_metrics("run")
    assert (metrics["payload_accuracy"], metrics["payload_accuracy/mirror"]) == (1, 0)
    assert metrics["payload_accuracy/brightness_1+noise_0"] == 1
    assert metrics["psnr"] < 100  # The class modified its input, but not the original.
    plots = json.loads(Path("run/plots.json").read_text())
    assert [*plots] == ["The watermark after brightness+noise:0"]
    assert not Path("run/key.json").exists()

    shutil.copy("run/marked/a.png", "images/b.png")
    advbench(*DETECT, OWN_CLASS, "data.path=images", "hydra.run.dir=detected")
    assert [row["payload"] for row in read_predictions("detected").values()] == ["", "17"]


def test_rates_are_fractions_of_all_images():
    detections = [
        *(Detection("detected", 1, bit_acc=1), Detection("detected", 0, bit_acc=1)),
        *(Detection("detected", 7), Detection("copied"), Detection("not detected")),
    ]
    metrics = compute_payload_metrics(PayloadRecords(detections, [1, 0, 0, 0, 0]))
    assert {name: metric.value for name, metric in metrics.items()} == {
        "detection_rate": 0.6,
        "payload_accuracy": 0.4,
        "wrong_payload_rate": 0.2,
        "copied_rate": 0.2,
    }
    zero_bit_metrics = compute_payload_metrics(PayloadRecords([Detection("detected")], [1]))
    assert zero_bit_metrics["payload_accuracy"].value is None


def test_failed_run_keeps_its_key_and_records_and_resumes(advbench, images, monkeypatch):
    def interrupt_save(*_):
        assert list_records("run/key.json") == [("a.png", 3)]
        raise OSError("the device is gone")

    arguments = (*EMBED, "data.path=images", "payload=3", "hydra.run.dir=run")
    with monkeypatch.context() as patch:
        patch.setattr("advbench.watermark.codec.data.writers.save_image", interrupt_save)
        assert advbench(*arguments)[0] == 1
    key = PhotoKey.load("run/key.json")
    advbench(*EMBED, "data.path=images", "payload=4", "key_file=run/key.json")
    assert advbench(*arguments)[0] == 0
    assert PhotoKey.load("run/key.json") == key
    assert list_records("run/key.json") == [("a.png", 3), ("a.png", 4)]


@pytest.mark.slow
def test_killed_run_resumes_with_its_key(advbench):
    arguments = [*EMBED, "hydra.run.dir=run"]
    with subprocess.Popen([sys.executable, ENTRY_POINT, *arguments]) as process:
        while process.poll() is None and not any(Path("run/unfinished").glob("marked/*")):
            time.sleep(0.005)
        process.kill()
    assert not Path("run/metrics.json").exists()
    key = PhotoKey.load("run/key.json")
    assert list_records("run/key.json")

    assert advbench(*arguments)[0] == 0
    assert PhotoKey.load("run/key.json") == key
    assert len(list_records("run/key.json")) == 8


@pytest.mark.slow
def test_rerun_sweep_job_shares_its_key_and_records(advbench, images):
    arguments = ("-m", *EMBED, "data.path=images", "payload=1", "hydra.sweep.dir=sweep")
    advbench(*arguments)
    advbench(*EMBED, "data.path=images", "payload=2", "key_file=sweep/0/key.json")
    advbench(*arguments)
    assert len([*Path("sweep").glob("*/key.json")]) == 1

    for name, image in (("b.png", images[1]), ("c.png", images[2])):
        shutil.rmtree("images")
        Path("images").mkdir()
        Image.fromarray(image).save(f"images/{name}")
        assert advbench(*arguments)[0] == 0
    key_files = [*Path("sweep").glob("*/key.json")]
    assert (len(key_files), len({*map(PhotoKey.load, key_files)})) == (3, 1)
    for key_file in key_files:
        assert list_records(key_file) == [("a.png", 1), ("a.png", 2), ("b.png", 1), ("c.png", 1)]


@pytest.mark.slow
def test_parallel_sweep_extends_one_registry_and_invalidates_nothing(advbench, images):
    create_key("images/key.json")
    shared = ("-m", "data.path=images", "key_file=images/key.json")
    detect_arguments = (*shared, *DETECT, "hydra.sweep.dir=detected")
    advbench(*detect_arguments)
    embed_arguments = (*shared, *EMBED, "payload=1,2,3", "hydra.sweep.dir=sweep")
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    subprocess.run([sys.executable, ENTRY_POINT, *embed_arguments, *launcher], check=True)
    assert list_records("images/key.json") == [("a.png", 1), ("a.png", 2), ("a.png", 3)]
    advbench(*embed_arguments)
    advbench(*detect_arguments)
    assert len([*Path().glob("*/*/metrics.json")]) == 4

    shutil.copy("sweep/1/marked/a.png", "images")
    advbench(*detect_arguments)
    assert [read_predictions(f"detected/{job}")["a.png"]["payload"] for job in "01"] == ["", "2"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has another unit")
@pytest.mark.parametrize("name", ["large.jpg", "large.png"])
def test_48_megapixels_need_less_than_450_megabytes_beyond_a_small_image(images, name):
    def measure_peak_bytes(*arguments):
        # A child's ru_maxrss starts at its parent's size, so a small process is the parent.
        script = (
            "import resource, subprocess, sys\n"
            "subprocess.run(sys.argv[1:], check=True)\n"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = [sys.executable, "-c", script, sys.executable, ENTRY_POINT, *arguments]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        return 1024 * int(subprocess.check_output(command, env=environment).split()[-1])

    Image.fromarray(images[0]).resize((8000, 6000)).save(name, compress_level=1)
    max_bytes = measure_peak_bytes(*EMBED, "data.path=images") + 450e6
    assert measure_peak_bytes(*EMBED, f"data.path={name}", "hydra.run.dir=run") < max_bytes
    assert measure_peak_bytes(*DETECT, "data.path=run", "key_file=run/key.json") < max_bytes
