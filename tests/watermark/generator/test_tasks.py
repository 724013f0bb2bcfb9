"""The `diffusion_*` experiments, end to end on small generators."""

import json
import re
import subprocess
import sys
from pathlib import Path

import diffusers
import h5py
import numpy as np
import pytest

from advbench.images.conversion import to_pixels
from advbench.watermark import Codec
from advbench.watermark.generator import load_generator
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from tests import helpers
from tests.helpers import KEY_OVERRIDES, read_metrics
from tests.runs.test_resume import interrupt_after
from tests.watermark.generator.helpers import (
    CODEC_TRAINER_OVERRIDES,
    EMBED_EXPERIMENT,
    EVALUATION_OVERRIDES,
    SAMPLING_OVERRIDES,
    TRAINER_OVERRIDES,
)

VERIFY_EXPERIMENT = "experiment=diffusion_verify"
ATTACK_EXPERIMENT = "experiment=diffusion_attack"
PAPER_EXPERIMENT = "experiment=paper/diffusion_watermark"
FAST_OVERRIDES = (*TRAINER_OVERRIDES, *EVALUATION_OVERRIDES)
SMALL_EDM_OVERRIDES = (
    "model.channels=[8,16]",
    "model.blocks=1",
    "model.attention=[]",
    "trainer.accumulate=1",
)
REMOVAL_TRAINER_OVERRIDES = tuple(f"removal.{override}" for override in TRAINER_OVERRIDES)
# The outputs of a diffusion_watermark run in the directory `run`.
SUSPECT_OVERRIDES = (
    "model.name=run/generator",
    "checkpoint=run/model.ckpt",
    "key_file=run/key.json",
)
PRETRAINED = "model.name=pretrained"
KERNEL_METRIC = "kernel/resnet18.a1_in1k"


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_pretrained_pipeline_is_watermarked_on_its_own_samples(advbench, pipeline):
    original = load_generator("pretrained").describe()
    overrides = (*FAST_OVERRIDES, *CODEC_TRAINER_OVERRIDES, "own_samples=4", "control=true")
    code, output, _ = advbench(EMBED_EXPERIMENT, pipeline, *overrides, "hydra.run.dir=run")
    assert code == 0
    assert load_generator("pretrained").describe() == original
    assert load_generator("run/generator").describe()["sha256"] != original["sha256"]
    metrics = read_metrics("run")
    assert {f"original/{KERNEL_METRIC}", f"control/{KERNEL_METRIC}"} < metrics.keys()
    assert "fid" not in metrics
    assert "private_samples.png" in Path("run/report.html").read_text(encoding="utf-8")

    key = read_json("run/key.json")["key"]
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert [path.name for path in files if key.encode() in path.read_bytes()] == ["key.json"]
    assert key not in output

    advbench(VERIFY_EXPERIMENT, *SUSPECT_OVERRIDES, *SAMPLING_OVERRIDES, "hydra.run.dir=verify")
    assert read_metrics("verify")["bit_acc"] == metrics["bit_acc"]


@pytest.mark.slow
def test_edm_trained_from_scratch_generates_watermark_in_diffusers(advbench, watermark):
    with h5py.File("gray.h5", "w") as file:
        file["images"] = np.stack([np.full((32, 32, 3), 128 + i, np.uint8) for i in range(8)])
    overrides = ("model=edm_tiny", "data.path=gray.h5", "marking.psnr=22", "control=false")
    overrides += (*FAST_OVERRIDES, "trainer.steps_per_epoch=200", "sampler.steps=18")
    advbench(EMBED_EXPERIMENT, *KEY_OVERRIDES, *overrides, "hydra.run.dir=run")
    assert read_metrics("run")["set_detected"] == 1
    saved_pipeline = diffusers.DiffusionPipeline.from_pretrained("run/generator")
    images = saved_pipeline(batch_size=4, num_inference_steps=30, output_type="pt").images
    assert watermark.read(to_pixels(images)).set_p_value < 1e-6


def test_verify_does_not_detect_unwatermarked_generator(advbench, pipeline):
    overrides = (pipeline, *KEY_OVERRIDES, *SAMPLING_OVERRIDES, "hydra.run.dir=run")
    _, output, _ = advbench(VERIFY_EXPERIMENT, *overrides)
    assert read_metrics("run")["set_detected"] == 0
    assert "not detected" in output


@pytest.mark.slow
def test_verify_does_not_import_lightning():
    module = "advbench.watermark.generator.tasks.verify"
    program = f"import sys, {module}; sys.exit('lightning' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[3])


def test_paper_preset_trains_class_conditional_edm(advbench, image_directory_override):
    overrides = (*FAST_OVERRIDES, *CODEC_TRAINER_OVERRIDES, *SMALL_EDM_OVERRIDES)
    overrides += ("model.conditional=true", "codec_trainer.batch_size=2")
    advbench(PAPER_EXPERIMENT, image_directory_override, *overrides, "hydra.run.dir=run")
    assert load_generator("run/generator").class_count == 2
    assert f"control/{KERNEL_METRIC}" in read_metrics("run")


def test_paper_preset_accepts_checkpoint(advbench, image_directory_override):
    Codec(64, 32, None, "article").save("codec.ckpt")
    overrides = ("checkpoint=codec.ckpt", *FAST_OVERRIDES, *SMALL_EDM_OVERRIDES, "control=false")
    assert advbench(PAPER_EXPERIMENT, image_directory_override, *overrides)[0] == 0


@pytest.mark.parametrize(
    "removal_overrides",
    [
        ("removal=weight_noise", "removal.sigmas=[0.01]"),
        ("removal=prune", "removal.shares=[0.03]"),
        ("removal=prune_finetune", "data.path=labeled_images", *REMOVAL_TRAINER_OVERRIDES),
        ("removal=student", "removal.samples=4", *REMOVAL_TRAINER_OVERRIDES),
    ],
    ids=lambda overrides: overrides[0],
)
@pytest.mark.slow
def test_attack_plots_generator_before_and_after(
    advbench, pipeline, image_directory_override, removal_overrides
):
    overrides = (pipeline, *KEY_OVERRIDES, *EVALUATION_OVERRIDES, *removal_overrides)
    advbench(ATTACK_EXPERIMENT, *overrides, "hydra.run.dir=run")
    plots = read_json("run/plots.json")
    before, after = plots["Kernel distance"]["curves"][KERNEL_METRIC]["y"]
    assert before != after
    assert len(plots["Bit-Acc"]["curves"]["bit_acc"]["y"]) == 2


@pytest.mark.slow
def test_capacity_plots_one_curve_per_size(advbench, image_directory_override):
    overrides = ("model=edm_tiny", *SMALL_EDM_OVERRIDES, "lengths=[4]", "sizes=[32,64]")
    overrides += (*FAST_OVERRIDES, *CODEC_TRAINER_OVERRIDES)
    advbench(
        "experiment=diffusion_capacity", image_directory_override, *overrides, "hydra.run.dir=run"
    )
    curves = read_json("run/plots.json")["Fréchet distance"]["curves"]
    assert {name: curve["x"] for name, curve in curves.items()} == {"32px": [0, 4], "64px": [0, 4]}


@pytest.mark.parametrize(("sample_count", "passes"), [(4, False), (100, True)])
def test_quality_passes_equal_generator_only_with_enough_samples(
    advbench, pipeline, monkeypatch, sample_count, passes
):
    def extract_channel_means(_extractor, _context, images_uint8):
        return images_uint8.mean((1, 2)) / 255

    monkeypatch.setattr(FeatureExtractor, "extract_features", extract_channel_means)
    with h5py.File("dark.h5", "w") as file:
        file["images"] = helpers.make_random_images(16, 32, high=32)
    overrides = (pipeline, "data.path=dark.h5", "reference.path=dark.h5", "marked.name=pretrained")
    overrides += (*FAST_OVERRIDES, f"samples={sample_count}", "degrade=1e-9", "hydra.run.dir=run")
    _, output, _ = advbench("experiment=diffusion_quality", *overrides)
    assert read_metrics("run")["marked/passes"] == passes
    assert ("The marked generator is inconclusive" in output) == (not passes)
    assert ("raise degrade" in output) == passes


@pytest.mark.parametrize(
    ("experiment", "overrides", "key"),
    [
        ("watermark", (PRETRAINED, *KEY_OVERRIDES, "bits=32"), "bits"),
        ("watermark", (PRETRAINED, *KEY_OVERRIDES, "codec=article"), "codec.architecture"),
        (
            "watermark",
            (PRETRAINED, *KEY_OVERRIDES, "codec_trainer.max_epochs=1"),
            "codec_trainer.max_epochs",
        ),
        ("watermark", (PRETRAINED, "data.path=labeled_images", "own_samples=8"), "own_samples"),
        ("watermark", ("model=edm_tiny", "+marking.plant=false"), "marking.plant"),
        ("capacity", ("model=edm_tiny", "bits=8"), "bits"),
        ("capacity", (PRETRAINED, "sizes=[64]"), "sizes"),
        ("attack", (PRETRAINED, *KEY_OVERRIDES, "data.path=labeled_images"), "data.path"),
    ],
)
@pytest.mark.usefixtures("pipeline", "image_directory_override")
def test_setting_without_effect_is_rejected(advbench, experiment, overrides, key):
    code, _, errors = advbench(
        f"experiment=diffusion_{experiment}", *overrides, *EVALUATION_OVERRIDES
    )
    assert code == 1
    assert f"error: {key}:" in errors


@pytest.mark.parametrize(
    ("overrides", "expected_pattern"),
    [
        (
            (
                "model=edm_tiny",
                *KEY_OVERRIDES,
                "marking.learning_rate=1e30",
                "trainer.steps_per_epoch=9",
            ),
            "error: .*marked generator.*loss",
        ),
        (("model.name=constant", "own_samples=4"), r"error: constant .*blank.*\(4 of 4\)"),
        (("model.name=labeled_images",), "error: model.name: labeled_images "),
        (("model.name=latent",), "error: model.name: latent .*vae"),
        ((PRETRAINED, "sampler.method=heun"), "error: sampler.method: "),
        ((PRETRAINED, f"key_file={helpers.KEY_PATH}"), "error: key_file: "),
        (("model=edm_tiny", "model.conditional=true"), "error: .*data.labels"),
    ],
)
@pytest.mark.usefixtures("pipeline", "image_directory_override")
def test_invalid_input_fails_with_its_cause(advbench, overrides, expected_pattern):
    saturated = load_generator("pretrained")
    saturated.unet.conv_out.bias.data += 1000
    saturated.save("constant")
    Path("latent").mkdir()
    Path("latent/model_index.json").write_text('{"unet": ["a", "b"], "vae": ["a", "c"]}')
    code, _, errors = advbench(EMBED_EXPERIMENT, *FAST_OVERRIDES, *overrides, "hydra.run.dir=run")
    assert code == 1
    assert re.match(expected_pattern, errors.splitlines()[-1])
    assert not Path("run/metrics.json").exists()


def test_failure_after_training_keeps_trained_artifacts(advbench, pipeline, monkeypatch):
    def raise_os_error(*_):
        raise OSError("out of memory")

    monkeypatch.setattr("advbench.watermark.generator.tasks.embed.verify_watermark", raise_os_error)
    overrides = (*FAST_OVERRIDES, *CODEC_TRAINER_OVERRIDES, "own_samples=4", "marking.plant=false")
    assert advbench(EMBED_EXPERIMENT, pipeline, *overrides, "hydra.run.dir=run")[0] == 1
    assert advbench(VERIFY_EXPERIMENT, *SUSPECT_OVERRIDES, *SAMPLING_OVERRIDES)[0] == 0


@pytest.mark.parametrize("save_count", [1, 2])
@pytest.mark.slow
def test_resumed_attack_evaluates_every_epoch(
    advbench, pipeline, image_directory_override, monkeypatch, save_count
):
    command = [ATTACK_EXPERIMENT, "removal=finetune", pipeline, image_directory_override]
    command += [*KEY_OVERRIDES, *EVALUATION_OVERRIDES]
    command += [
        f"removal.trainer.{key}=2" for key in ("max_epochs", "steps_per_epoch", "batch_size")
    ]
    assert advbench(*command, "hydra.run.dir=expected")[0] == 0
    interrupt_after(monkeypatch, save_count)
    assert advbench(*command, "hydra.run.dir=run")[0] == 130
    assert advbench(*command, "hydra.run.dir=run")[0] == 0
    for name in ("metrics.json", "plots.json"):
        assert Path("run", name).read_bytes() == Path("expected", name).read_bytes()


@pytest.mark.slow
def test_second_rank_contributes_gradients(advbench, pipeline):
    """Rank 0 has the batches of a single device, so only rank 1's gradients make a difference."""
    command = (EMBED_EXPERIMENT, pipeline, *KEY_OVERRIDES, *FAST_OVERRIDES)
    command += ("own_samples=4", "marking.plant=false")
    initial_weight = load_generator("pretrained").unet.conv_out.weight
    updates = {}
    for devices in (1, 2):
        assert advbench(*command, f"devices={devices}", f"hydra.run.dir=run{devices}")[0] == 0
        weight = load_generator(f"run{devices}/generator").unet.conv_out.weight
        updates[devices] = weight - initial_weight
    assert updates[2].norm() > 0.3 * updates[1].norm() > 0
    assert (updates[2] - updates[1]).norm() > 0.05 * updates[1].norm()
