"""The black-box attacks of `watermark_robustness`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from skimage import data

from advbench.errors import ConfigError
from advbench.watermark import PhotoCodec, PhotoWatermark
from advbench.watermark.codec.attacks import regeneration
from advbench.watermark.codec.attacks.regeneration import RegenerationConfig, Regenerator
from advbench.watermark.codec.attacks.residuals import ResidualAccumulator, crop_to_square
from tests.helpers import CODEC_PATH, KEY_PATH, read_metrics
from tests.watermark.bench.oracles import AMPLITUDE

COMMAND = ("experiment=watermark_robustness", "logger=none", "hydra.run.dir=run")
FIXED_PATTERN = "watermark._target_=tests.watermark.bench.oracles.FixedPattern"
PATTERN_PER_IMAGE = "watermark._target_=tests.watermark.bench.oracles.PatternPerImage"
RESIDUAL_ATTACKS = "attacks=[averaging,copying]"
TILED = (f"checkpoint={CODEC_PATH}", f"key_file={KEY_PATH}")
CPU = torch.device("cpu")


@pytest.fixture
def images():
    """Six images of different sizes and levels, with little texture and no saturated pixel."""
    Path("images").mkdir()
    for index in range(6):
        texture = np.random.default_rng(100 + index).integers(8, size=(48 + 4 * index, 70, 3))
        Image.fromarray((30 + 35 * index + texture).astype(np.uint8)).save(f"images/{index}.png")
    return "data.path=images"


@pytest.fixture(scope="module")
def vae_directory(tmp_path_factory):
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    vae = AutoencoderKL(
        block_out_channels=(4, 4, 4),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        norm_num_groups=2,
    )
    directory = tmp_path_factory.mktemp("vae")
    vae.save_pretrained(directory)
    return directory


def run_attacks(advbench, *overrides):
    code, _, errors = advbench(*COMMAND, *overrides)
    assert code == 0, errors
    return read_metrics("run")


def read_result():
    return json.loads(Path("run/result.json").read_text())


def test_fixed_pattern_is_removed_by_averaging_and_forged_by_copying(advbench, images):
    overrides = (FIXED_PATTERN, RESIDUAL_ATTACKS, "residual_counts=[10,2]", "payload=17")
    metrics = run_attacks(advbench, images, *overrides, "distortions=[mirror]")
    assert metrics["detection_rate"] == metrics["payload_accuracy"] == metrics["forgery_rate"] == 1
    assert metrics["unmarked_detection_rate"] == 0
    for count in (2, 10):
        assert metrics[f"detection_rate/averaging_{count}"] == 0
        assert metrics[f"payload_accuracy/averaging_{count}"] == 0
    for source in ("mean_2", "mean_10", "single", "flat"):
        assert metrics[f"forgery_rate/copying_{source}"] == 1
        assert metrics[f"not_detected_rate/copying_{source}"] == 0
        assert metrics[f"not_detected_rate/copying_{source}+mirror"] == 1
    psnr_values = [value for name, value in metrics.items() if name.startswith("psnr")]
    assert psnr_values == pytest.approx([20 * np.log10(255 / AMPLITUDE)] * 7)

    result = read_result()
    assert result["headline"] == "detection_rate/averaging_10"
    assert result["figures"] == {}
    assert "distinct random crops" in " ".join(result["notes"])
    assert set(pd.read_csv("run/samples.csv")["file"]) == {"0.png", "2.png", "4.png"}
    forgery_rate = json.loads(Path("run/metrics.json").read_text())["forgery_rate"]
    assert forgery_rate["ci95"] == pytest.approx([0.025 ** (1 / 3), 1])


def test_residual_gain_scales_both_attacks(advbench, images):
    overrides = (RESIDUAL_ATTACKS, "residual_counts=[2]", "residual_gain=0.25")
    metrics = run_attacks(advbench, images, FIXED_PATTERN, *overrides)
    assert metrics["detection_rate/averaging_2"] == 1
    assert metrics["forgery_rate"] == 0
    psnr_values = [value for name, value in metrics.items() if name.startswith("psnr/")]
    assert psnr_values == pytest.approx([20 * np.log10(255 / (0.25 * AMPLITUDE))] * 4)


def test_pattern_per_image_resists_both_attacks(advbench, images):
    metrics = run_attacks(
        advbench, images, PATTERN_PER_IMAGE, RESIDUAL_ATTACKS, "residual_counts=[16]"
    )
    assert metrics["detection_rate/averaging_16"] == metrics["payload_accuracy/averaging_16"] == 1
    assert metrics["forgery_rate"] == 0
    assert metrics["not_detected_rate/copying_mean_16"] == 1
    assert metrics["copied_rate/copying_single"] == 1
    # The mean of 16 independent patterns has a quarter of their amplitude, before rounding.
    expected_psnr = 10 * np.log10(255**2 / ((AMPLITUDE / 4) ** 2 + 1 / 8))
    assert metrics["psnr/averaging_16"] == pytest.approx(expected_psnr, abs=0.3)


@pytest.mark.parametrize(("decoded_payload", "accuracy"), [("18", 0), ("null", None)])
def test_payload_accuracy_needs_the_exact_payload(advbench, images, decoded_payload, accuracy):
    overrides = (FIXED_PATTERN, f"+watermark.decoded_payload={decoded_payload}", "payload=17")
    metrics = run_attacks(advbench, images, *overrides, "attacks=[copying]", "residual_counts=[1]")
    assert metrics["detection_rate"] == 1
    assert metrics.get("payload_accuracy") == accuracy
    assert read_result()["headline"] == "forgery_rate"


def test_targets_that_the_attacker_has_are_skipped(advbench, images):
    overrides = (FIXED_PATTERN, "attacks=[copying]", "residual_counts=[10]", images)
    code, _, errors = advbench(*COMMAND, *overrides, "attacker_data.path=images")
    assert (code, "every target equals" in errors) == (1, True)
    run_attacks(advbench, *overrides, "attacker_data.path=images", "attacker_data.limit=2")
    assert set(pd.read_csv("run/samples.csv")["file"]) == {"2.png", "3.png", "4.png", "5.png"}
    assert "were skipped: 2" in " ".join(read_result()["notes"])


def test_means_are_those_of_distinct_residuals():
    originals = [data.astronaut()[:90, :70], data.camera()[:32, :32, None], data.coffee()[:20, :40]]
    residuals_by_image = []

    def embed_inverse(image):
        residuals_by_image[-1].append(255 - 2 * image.astype(int))
        return 255 - image

    accumulator = ResidualAccumulator(embed_inverse, [2, 3, 31], 3, 32, seed=0)
    for image in originals:
        residuals_by_image.append([])
        accumulator.update(image)
    assert [len(residuals) for residuals in residuals_by_image] == [11, 10, 10]
    all_residuals = np.concatenate(residuals_by_image)
    assert len(np.unique(all_residuals, axis=0)) == 31
    first_residuals = np.array([residuals[0] for residuals in residuals_by_image])
    computed = accumulator.compute()
    assert np.allclose(computed.means[2], first_residuals[:2].mean(0))
    assert np.allclose(computed.means[3], first_residuals.mean(0))
    assert np.allclose(computed.means[31], all_residuals.mean(0))
    assert np.array_equal(computed.singles, first_residuals)
    assert (computed.flat == -1).all()


def test_image_of_the_common_size_is_not_resampled():
    image = data.coffee()[:64, :101]
    assert np.array_equal(crop_to_square(image, 64), image[:, 18:82])


@pytest.mark.slow
def test_photo_watermark_leaves_its_registry_unchanged(advbench, vae_directory):
    Path("keys").mkdir()
    PhotoWatermark.create("keys/key.json")
    PhotoCodec.load().save("photo.ckpt")
    contents = {path: path.read_bytes() for path in Path("keys").iterdir()}
    overrides = ("key_file=keys/key.json", "checkpoint=photo.ckpt", "data.limit=2", "size=256")
    vae = f"regeneration.name={vae_directory}"
    metrics = run_attacks(advbench, *overrides, "residual_counts=[10]", "psnr=40", vae)
    assert metrics["payload_accuracy"] == 1
    assert metrics["psnr"] == pytest.approx(40.3, abs=0.3)
    assert metrics["forgery_rate"] == metrics["detection_rate/regeneration"] == 0
    assert {path: path.read_bytes() for path in Path("keys").iterdir()} == contents
    secret = json.loads(Path("keys/key.json").read_text())["key"].encode()
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert not any(secret in path.read_bytes() or path.suffix == ".png" for path in files)


def test_tiled_codec_is_forged_by_a_flat_image(advbench):
    overrides = (RESIDUAL_ATTACKS, "residual_counts=[10]", "size=64", "data.limit=4")
    metrics = run_attacks(advbench, *TILED, *overrides)
    assert metrics["detection_rate"] == metrics["forgery_rate/copying_flat"] == 1
    assert metrics["unmarked_detection_rate"] == 0
    assert "payload_accuracy" not in metrics


def test_regeneration_has_its_own_limit(advbench, images, vae_directory):
    overrides = (
        f"regeneration.name={vae_directory}",
        "regeneration.limit=2",
        "residual_counts=[1]",
    )
    metrics = run_attacks(advbench, images, FIXED_PATTERN, *overrides)
    assert metrics["detection_rate/regeneration"] == 0
    assert metrics["psnr/regeneration"] < 25
    outcomes = read_result()["outcomes"]
    assert outcomes["values"]["detection_rate/regeneration"] == "00---"


def test_regeneration_equals_the_vae_and_tiles_large_images(vae_directory, monkeypatch):
    from diffusers import AutoencoderKL

    monkeypatch.setattr(regeneration, "TILE_SIZE", 64)
    regenerator = Regenerator(RegenerationConfig(str(vae_directory)), CPU)
    image = data.astronaut()[:64, :48]
    with torch.no_grad():
        inputs = torch.tensor(image).permute(2, 0, 1)[None] / 127.5 - 1
        outputs = AutoencoderKL.from_pretrained(vae_directory)(inputs).sample
    expected = (127.5 * (outputs[0].permute(1, 2, 0) + 1)).clamp(0, 255).numpy()
    assert np.abs(regenerator.regenerate_image(image) - expected).max() < 0.51

    sides = []

    def record_sides(module, inputs, _):
        if isinstance(module, torch.nn.Conv2d):
            sides.extend(inputs[0].shape[2:])

    with torch.nn.modules.module.register_module_forward_hook(record_sides):
        assert regenerator.regenerate_image(data.astronaut()[:101, :150]).shape == (101, 150, 3)
    assert 0 < max(sides) <= 64 + 1  # Downsampling pads by one pixel.


def test_vae_without_complete_safetensors_is_rejected(vae_directory):
    from safetensors.torch import load_file, save_file

    shutil.copytree(vae_directory, "vae")
    path = Path("vae/diffusion_pytorch_model.safetensors")
    weights = load_file(vae_directory / path.name)
    save_file({name: weights[name] for name in list(weights)[1:]}, path)
    with pytest.raises(ConfigError, match=r"regeneration\.name: vae lacks weights"):
        Regenerator(RegenerationConfig("vae"), CPU)
    path.unlink()
    torch.save(weights, path.with_suffix(".bin"))
    with pytest.raises(ConfigError, match=r"regeneration\.name: .*safetensors"):
        Regenerator(RegenerationConfig("vae"), CPU)


def test_missing_extra_is_named(advbench, monkeypatch):
    monkeypatch.setattr(regeneration, "find_spec", lambda name: None)
    code, _, errors = advbench(*COMMAND)
    assert (code, "the extra `diffusion`" in errors) == (1, True)


def test_gradient_mode_keeps_its_defaults(advbench):
    short_attack = ("attack.steps=2", "attack.queries=2", "attack.points=1")
    metrics = run_attacks(advbench, *TILED, "data.limit=1", *short_attack)
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["data"]["size"], config["data"]["goal"]) == (128, "remove")
    assert not {"attacks", "regeneration", "_modes_"} & config.keys()
    assert metrics["clean_accuracy"] == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["goal=forge"], "goal: it applies only to the gradient attacks"),
        ([*TILED, RESIDUAL_ATTACKS, "attack.eps=1/255"], "attack.eps: it applies only to"),
        ([*TILED, "residual_counts=[5]"], "residual_counts: it applies only to the black-box"),
        ([*TILED, "data.split=test"], "data.split: it has no effect with the gradient attacks"),
        ([*TILED, RESIDUAL_ATTACKS, "payload=1"], "payload: it has no effect"),
        ([*TILED, RESIDUAL_ATTACKS, "false_alarm_rate=1e-30"], "false_alarm_rate: a key of 64"),
        ([TILED[0]], "key_file: needs a value"),
        ([TILED[1]], "checkpoint: "),
        ([FIXED_PATTERN, "psnr=40"], "psnr: it has no effect"),
        (["attacks=[]"], "attacks: choose from"),
        (["attacks=[averging]"], "attacks: "),
        ([RESIDUAL_ATTACKS, "regeneration.limit=1"], "regeneration.limit: it has no effect"),
        (["attacks=[regeneration]", "residual_counts=[5]"], "residual_counts: it has no effect"),
        ([RESIDUAL_ATTACKS, "residual_counts=[0]"], "residual_counts: 0 is out of range"),
        ([RESIDUAL_ATTACKS, "data.limit=1"], "data.path: averaging and copying need 2"),
        ([RESIDUAL_ATTACKS, "distortions=[jpg:5]"], "distortions: there is no jpg"),
        (["regeneration.name=./absent"], "regeneration.name: ./absent is not a directory"),
    ],
)
def test_invalid_setting_is_one_clear_error(advbench, overrides, message):
    code, _, errors = advbench(*COMMAND, *overrides)
    assert (code, errors.count("\n")) == (1, 1)
    assert errors.startswith(f"error: {message}")
