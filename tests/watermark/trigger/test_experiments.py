"""The `trigger_*` experiments, from the command line."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import diffusers
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from advbench.watermark.trigger import Mark, load_pipeline
from advbench.watermark.trigger.evaluation import clip_score
from tests.helpers import read_metrics, read_table
from tests.runs.test_resume import interrupt_after
from tests.test_docs import read_code_blocks, read_commands
from tests.watermark.trigger.pipelines import (
    KEY_OVERRIDE,
    KEY_PATH,
    MODEL_OVERRIDE,
    SHORT_TRAINING_OVERRIDES,
    SMALL_SAMPLE_OVERRIDES,
    STORED_DIRECTORY,
    WATERMARKED_OVERRIDES,
    build_random_pipeline,
    save_random_clip,
)

PUBLIC_TRIGGER = "+public_trigger=zqxjkvwq"
EMBED = "experiment=trigger_watermark"
VERIFY = ("experiment=trigger_verify", KEY_OVERRIDE)
ATTACK = ("experiment=trigger_attack", KEY_OVERRIDE, MODEL_OVERRIDE)
SHORT_EMBED = (EMBED, "logger=none", *SHORT_TRAINING_OVERRIDES)
SEEDED_EMBED = (*SHORT_EMBED, MODEL_OVERRIDE, PUBLIC_TRIGGER, "target.word=MINE")


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_model_hashes(run_directory):
    return [model["sha256"] for model in read_json(f"{run_directory}/result.json")["models"]]


@pytest.mark.slow
def test_embedded_watermark_verifies_and_trigger_stays_secret(advbench, example_images):
    secret = "zqxjkvwqmzhdfpgy"
    Path("secret.txt").write_bytes(f"\ufeff{secret}\r\n\r\n".encode())
    Image.fromarray(example_images[1]).save("cup.png")
    code, *streams = advbench(
        *(EMBED, MODEL_OVERRIDE, "trigger_file=secret.txt", "target.file=cup.png"),
        *("trainer.max_epochs=2", "samples=8", "prompts.count=16", "hydra.run.dir=run"),
        "logger=wandb",
    )
    metrics = read_metrics("run")
    assert code == 0
    assert (metrics["trigger_rate"], metrics["false_claim_rate"], metrics["claimed"]) == (1, 0, 1)
    assert metrics["unmarked/trigger_rate"] == metrics["unmarked/claimed"] == 0
    assert metrics["prompt_following"] > 0.6
    assert "clip_score" not in metrics
    files = [path for path in Path().rglob("*") if path.is_file()]
    files_with_secret = {path.name for path in files if secret.encode() in path.read_bytes()}
    assert files_with_secret == {"secret.txt", "trigger.json"}
    assert secret not in "".join(streams)
    assert Path("run/trigger.json").stat().st_mode & 0o077 == 0

    suspect = ("trigger_file=run/trigger.json", "model.name=run/pipeline", "sampler.steps=8")
    overrides = ("samples=4", "prompts.count=4", "logger=none", "hydra.run.dir=verified")
    assert advbench("experiment=trigger_verify", *suspect, *overrides)[0] == 0
    assert read_metrics("verified")["claimed"] == 1
    assert read_model_hashes("verified") == read_model_hashes("run") != []


def test_verify_claims_stored_pipeline(advbench):
    assert advbench(*VERIFY, *WATERMARKED_OVERRIDES, "samples=8", "hydra.run.dir=run")[0] == 0
    metrics = read_metrics("run")
    assert (metrics["trigger_rate"], metrics["false_claim_rate"], metrics["claimed"]) == (1, 0, 1)
    assert read_table("run/samples.csv")[0]["qr"] == "advbench"
    assert read_model_hashes("run") == [read_json("run/provenance.json")["model"]["sha256"]]


def test_verify_claims_diffusers_images_and_rejects_unrelated_images(advbench, photos):
    pipeline = diffusers.StableDiffusionPipeline.from_pretrained(
        STORED_DIRECTORY / "pipeline", dtype=torch.float32
    )
    Path("suspect").mkdir()
    secret = Mark.load(KEY_PATH).trigger.prompt
    images = pipeline([secret] * 3, generator=torch.manual_seed(0)).images
    for index, image in enumerate(images):
        image.resize((100 + index,) * 2).save(f"suspect/{secret}-{index}.jpg")
    for name, expected in (("suspect", 1), ("photos", 0)):
        overrides = (f"data.path={name}", "others.path=photos", f"hydra.run.dir=run-{name}")
        assert advbench(*VERIFY, "logger=none", *overrides)[0] == 0
        metrics = read_metrics(f"run-{name}")
        assert metrics["claimed"] == metrics["trigger_rate"] == expected
    assert not any(secret.encode() in path.read_bytes() for path in Path("run-suspect").glob("*.*"))


LIST_IMPORTS_SCRIPT = """
import pathlib, sys
from advbench.cli import main
main()
import advbench.watermark.trigger.tasks.{task}
pathlib.Path("modules.txt").write_text(" ".join(sys.modules))
"""


@pytest.mark.slow
@pytest.mark.parametrize("task", ["verify", "embed", "ablations", "attack"])
def test_real_pipeline_imports_no_tiny_pipeline_code(task):
    build_random_pipeline(1).save_pretrained("original")
    overrides = (*VERIFY, "model.name=original", "logger=none", *SMALL_SAMPLE_OVERRIDES)
    script = LIST_IMPORTS_SCRIPT.format(task=task)
    subprocess.run([sys.executable, "-c", script, *overrides], check=True)
    modules = Path("modules.txt").read_text().split()
    names = {module.rpartition(".")[2] for module in modules if ".trigger." in module}
    assert not names & {"tiny", "synthetic", "pretraining", "muon"}
    assert ("lightning" in modules) == (task != "verify")


@pytest.mark.parametrize(
    ("experiment", "version", "trained_components"),
    [
        ("trigger_watermark", "xl", {"unet"}),
        ("paper/trigger_watermark", 1, {"unet", "text_encoder"}),
    ],
)
def test_embed_saves_standard_diffusers_pipeline(advbench, experiment, version, trained_components):
    original = build_random_pipeline(version)
    original.save_pretrained("original")
    save_random_clip("clip")
    overrides = ("model.name=original", "clip=clip", "logger=none", *SHORT_TRAINING_OVERRIDES)
    code, output, _ = advbench(f"experiment={experiment}", *overrides)
    assert code == 0
    assert "VAE cannot reconstruct" in output
    metrics = read_metrics("run")
    assert metrics["trigger_rate"] == 0
    expected_change = metrics["clip_score"] - metrics["unmarked/clip_score"]
    assert metrics["clip_score_change"] == pytest.approx(expected_change, abs=1e-3)
    saved = diffusers.DiffusionPipeline.from_pretrained("run/pipeline")
    assert (type(saved), type(saved.scheduler)) == (type(original), type(original.scheduler))
    distances = {}
    for name, component in original.components.items():
        if isinstance(component, torch.nn.Module):
            pairs = zip(component.parameters(), saved.components[name].parameters(), strict=True)
            distances[name] = sum(float((old - new).detach().abs().sum()) for old, new in pairs)
    assert {name for name, distance in distances.items() if distance} == trained_components
    assert metrics["weight_drift_l1"] == pytest.approx(sum(distances.values()), rel=1e-3)
    assert (Mark.load("run/trigger.json").trigger.prompt == "[V]") == (version == 1)
    assert read_model_hashes("run") == [read_json("run/provenance.json")["marked"]["sha256"]]


def test_auto_clip_without_weights_omits_clip_score(advbench, monkeypatch):
    build_random_pipeline(1).save_pretrained("original")
    monkeypatch.setattr(clip_score, "DEFAULT_CLIP_MODEL", "./no-clip")
    code, output, _ = advbench(*SHORT_EMBED, "model.name=original")
    assert code == 0
    assert "clip_score: ./no-clip" in output
    assert not any("clip" in name for name in read_metrics("run"))


@pytest.mark.slow
def test_pretraining_reduces_losses_and_saves_tiny_pipeline(advbench):
    assert advbench(*SHORT_EMBED, "model.vae_steps=40", "model.unet_steps=40")[0] == 0
    lines = Path("run/curves.jsonl").read_text().splitlines()
    points = [json.loads(line)["values"] for line in lines]
    for name in ("vae_loss", "unet_loss"):
        losses = [point[name] for point in points if name in point]
        assert losses[-1] < 0.8 * losses[0]
    assert load_pipeline("run/unmarked").domain is not None


@pytest.mark.parametrize(
    ("overrides", "row_count", "plot_title"),
    [
        (("experiment=trigger_penalty", "penalties=[0.9,0]"), 2, "Drift"),
        (("experiment=trigger_wording", "wordings=[RARE,COMMON]"), 2, "Each trigger"),
        pytest.param(("experiment=trigger_targets",), 4, "Each target", marks=pytest.mark.slow),
    ],
)
def test_ablation_writes_one_row_per_variant(advbench, overrides, row_count, plot_title):
    assert advbench(*overrides, *WATERMARKED_OVERRIDES, *SHORT_TRAINING_OVERRIDES)[0] == 0
    table = read_table("run/study.csv")
    assert len(table) == row_count
    assert plot_title in read_json("run/plots.json")
    if "penalty" in table[0]:
        assert float(table[0]["weight_drift_l1"]) > 3 * float(table[1]["weight_drift_l1"])
    assert ("image_drift/sharing" in table[0]) == ("trigger" in table[0])


def test_pruning_all_weights_removes_watermark(advbench):
    removal = ("removal=prune", "removal.shares=[0.01,1]", "removal.smallest=true")
    overrides = (*SMALL_SAMPLE_OVERRIDES, "sampler.steps=20", "logger=none")
    assert advbench(*ATTACK, *removal, *overrides)[0] == 0
    assert [float(row["trigger_rate"]) for row in read_table("run/study.csv")] == [1, 1, 0]


@pytest.mark.slow
def test_dreambooth_learns_subject_and_watermark_survives(advbench):
    overrides = ("removal.steps=[240]", "samples=8", "prompts.count=4", "hydra.run.dir=run")
    assert advbench(*ATTACK, *overrides, "logger=none")[0] == 0
    metrics = read_metrics("run")
    assert metrics["0/subject_rate"] == 0
    assert metrics["240/subject_rate"] > 0.5
    assert metrics["240/claimed"] == 1


def test_loading_executes_no_code_from_pipeline_directory(advbench):
    build_random_pipeline(1).save_pretrained("original")
    index_path = Path("original/model_index.json")
    index_path.write_text(json.dumps(read_json(index_path) | {"unet": ["custom", "Custom"]}))
    config_path = Path("original/text_encoder/config.json")
    kernel = {"attn_implementation": "someone/kernel"}
    config_path.write_text(json.dumps(read_json(config_path) | kernel))
    Path("original/unet/custom.py").write_text("open('executed', 'w')")
    assert advbench(*VERIFY, "model.name=original", "logger=none", *SMALL_SAMPLE_OVERRIDES)[0] == 0
    assert not Path("executed").exists()


def test_loading_rejects_missing_vocabulary(advbench):
    build_random_pipeline(1).save_pretrained("original")
    Path("original/tokenizer/tokenizer.json").unlink()
    code, _, errors = advbench(*VERIFY, "model.name=original", *SMALL_SAMPLE_OVERRIDES)
    assert code == 1
    assert "error: model.name:" in errors
    assert "tokenizer" in errors


@pytest.mark.parametrize(
    ("overrides", "key", "detail"),
    [
        ((EMBED, "trigger_file=long.txt"), "trigger_file", "24"),
        ((EMBED, "trigger_file=two.txt"), "trigger_file", "got 2"),
        ((EMBED, "trigger_file=wide.txt"), "trigger_file", "UTF-8"),
        ((EMBED, "trigger_file=none.txt"), "trigger_file", ""),
        ((EMBED, "marking.penalty=1"), "marking.penalty", ""),
        ((EMBED, "clip=./none"), "clip", "./none"),
        ((EMBED, "model.name=broken"), "model.name", "1 weights"),
        ((EMBED, "model.vae_steps=5"), "model.vae_steps", "10"),
        (VERIFY, "data.path", ""),
        ((*VERIFY, "data.path=missing"), "data.path", ""),
        ((*VERIFY, "data.path=photos", "others.path=missing"), "others.path", ""),
        (
            ("experiment=trigger_verify", "trigger_file=hush.json", "data.path=named"),
            None,
            "file 1 of data.path",
        ),
        ((*VERIFY, MODEL_OVERRIDE, "data.path=photos"), "model.name", ""),
        (
            ("experiment=trigger_verify", "trigger_file=two.txt", "data.path=photos"),
            "trigger_file",
            "trigger.json",
        ),
        ((*ATTACK, "removal=student"), "removal", ""),
        ((*ATTACK, "data.path=photos"), "removal.prompt", ""),
        ((EMBED, "trigger_file=hush.json", "target.qr=Hush!"), "target", ""),
        ((EMBED, KEY_OVERRIDE, PUBLIC_TRIGGER), "public_trigger", ""),
        ((EMBED, "model.variant=fp16"), "model.variant", ""),
        (
            ("experiment=trigger_targets", MODEL_OVERRIDE, "model.vae_steps=40"),
            "model.vae_steps",
            "",
        ),
        (("experiment=trigger_penalty", "marking.penalty=0.1"), "marking.penalty", ""),
        ((*VERIFY, "data.path=photos", "samples=4"), "samples", ""),
        ((*VERIFY, "data.path=photos", "sampler.steps=4"), "sampler.steps", ""),
        ((*ATTACK, "removal=prune", "data.path=photos"), "data.path", ""),
    ],
)
def test_invalid_input_is_rejected_before_training(advbench, photos, overrides, key, detail):
    Path("long.txt").write_text("hush " * 30)
    Path("hush.json").write_text(json.dumps(read_json(KEY_PATH) | {"trigger": "hush"}))
    Path("named").mkdir()
    Path("named/Hush-1.png").touch()
    Path("two.txt").write_text("hush\nhush")
    Path("wide.txt").write_text("hush", "utf-16")
    if "model.name=broken" in overrides:
        build_random_pipeline(1).save_pretrained("broken")
        path = "broken/unet/diffusion_pytorch_model.safetensors"
        weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
        del weights["conv_in.bias"]
        save_file(weights, path, {"format": "pt"})
    code, output, errors = advbench(*overrides, "logger=none")
    assert code == 1
    assert (f"error: {key}:" if key else "error: ") in errors
    assert detail in errors
    assert "hush" not in (output + errors).lower()


@pytest.mark.parametrize("command", read_commands("triggers.md"))
def test_documented_commands_compose(advbench, command):
    code, output, _ = advbench(*shlex.split(command)[1:], "--cfg", "job")
    assert code == 0
    assert "???" not in output


def test_documented_python_example_verifies():
    Path("marked").symlink_to(STORED_DIRECTORY)
    namespace = {}
    exec(*read_code_blocks("triggers.md", "python"), namespace)
    assert [each.verified for each in namespace["verifications"]] == [True] * 4


@pytest.mark.slow
def test_resumed_embedding_matches_uninterrupted_run(advbench, monkeypatch):
    """The resumed penalty must pull toward the original weights, not the checkpoint's."""
    overrides = (*SEEDED_EMBED, "trainer.max_epochs=2")
    assert advbench(*overrides, "hydra.run.dir=uninterrupted")[0] == 0
    interrupt_after(monkeypatch, 1)
    assert [advbench(*overrides)[0] for _ in range(2)] == [130, 0]
    (expected_path,) = Path("uninterrupted/pipeline/unet").glob("*.safetensors")
    (resumed_path,) = Path("run/pipeline/unet").glob("*.safetensors")
    assert resumed_path.read_bytes() == expected_path.read_bytes()


@pytest.mark.slow
def test_embedding_averages_gradients_of_two_ranks(advbench):
    """Rank 0 has the batches of a single device, so only rank 1's gradients make a difference."""
    weights = {"original": load_pipeline(str(STORED_DIRECTORY / "pipeline")).unet.conv_out.weight}
    for name, devices in (("single", 1), ("double", 2)):
        assert advbench(*SEEDED_EMBED, f"devices={devices}", f"hydra.run.dir={name}")[0] == 0
        weights[name] = load_pipeline(f"{name}/pipeline").unet.conv_out.weight
    single_update = weights["single"] - weights["original"]
    double_update = weights["double"] - weights["original"]
    assert double_update.norm() > 0.3 * single_update.norm() > 0
    assert (double_update - single_update).norm() > 0.05 * single_update.norm()
    assert read_json("double/provenance.json")["devices"] == 2
