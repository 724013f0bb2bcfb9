"""Every suite's main path at a tiny size, for the simulated device and for a real GPU."""

from pathlib import Path
from random import Random
from unittest import mock

import diffusers
import pytest
import torch

from advbench.watermark import PhotoKey
from advbench.watermark.codec.models.photo.registry import Registry
from tests import helpers
from tests.antispoof.backbones import save_tiny_backbone
from tests.antispoof.datasets import save_portrait
from tests.watermark.generator.helpers import build_random_edm

STORED_DIRECTORY = Path(__file__).parent / "stored"
CLASSIFIER = "model._target_=tests.helpers.build_cnn data.path=images"
SHORT_ENSEMBLE = "attack.steps=10 attack.queries=10 attack.points=2"
TRAINER = "trainer.max_epochs=1 trainer.steps_per_epoch=3 trainer.batch_size=4"
REMOVAL_TRAINER = TRAINER.replace("trainer.", "removal.trainer.")
CODEC = f"checkpoint={helpers.CODEC_PATH} key_file={helpers.KEY_PATH}"
DISTORTIONS = "noise:0.1,brightness:2,mask:0.5,jpeg:50,resize:0.5,crop:0.8,rotate:2,saturation:0.5"
SAMPLES = f"{CODEC} samples=4 sampler.steps=3"
QUALITY = f"{SAMPLES} quality.name=resnet18.a1_in1k"
TRIGGER_DIRECTORY = STORED_DIRECTORY / "trigger-format-1"
PIPELINE = f"model.name={TRIGGER_DIRECTORY}/pipeline samples=4 prompts.count=8 sampler.steps=3"
TRIGGER = f"{PIPELINE} trigger_file={TRIGGER_DIRECTORY}/trigger.json"
TREE = f"checkpoint={STORED_DIRECTORY}/antispoof-format-3/model.ckpt"
ARTICLE_TREE = f"checkpoint={STORED_DIRECTORY}/antispoof-format-1/model.ckpt"
SMALL_TREE = f"model.size=32 model.width=4 data.limit=90 {TRAINER} trainer.steps_per_epoch=6"

# Each value is an experiment with its overrides. These draw nothing from the device's generator.
EVALUATION_CASES = {
    "attack": f"attack {CLASSIFIER} attack=mdifgsm attack.eps=2/255",
    "transfer": f"transfer {CLASSIFIER} +model.classes=1000 targets=[resnet18.a1_in1k]",
    "robustness": f"robustness {CLASSIFIER} attack.eps=2/255 {SHORT_ENSEMBLE}",
    "watermark_distortions": f"watermark_distortions {CODEC} data.path=images "
    f"distortions=[{DISTORTIONS}]",
    "watermark_embed": f"watermark_embed {CODEC} data.path=images",
    "watermark_detect": f"watermark_detect {CODEC} data.path=images",
    "watermark_embed_photo": "watermark_embed data.limit=1 key_file=key.json distortions=[mirror]",
    "watermark_robustness": f"watermark_robustness {CODEC} data.path=images data.limit=2 size=64 "
    f"{SHORT_ENSEMBLE}",
    "watermark_black_box": "watermark_robustness data.path=images data.limit=2 size=128 "
    f"residual_counts=[2] regeneration.name={STORED_DIRECTORY}/trigger-format-1/pipeline/vae",
    "diffusion_verify": f"diffusion_verify {SAMPLES} model.name=ddpm",
    "trigger_verify": f"trigger_verify {TRIGGER}",
    "trigger_prune": f"trigger_attack {TRIGGER} removal=prune removal.shares=[0.1]",
    "antispoof_evaluate": f"antispoof_evaluate {TREE} data.path=labeled data.cache_dir=null",
    "antispoof_evaluate_model": "antispoof_evaluate model.module=tests.helpers.build_cnn "
    "model.size=16 model.live_class=1 threshold=0.2 data.path=labeled data.cache_dir=null",
    "antispoof_export": f"antispoof_export {TREE}",
    "antispoof_predict": f"antispoof_predict {TREE} data.path=faces",
    "antispoof_calibrate": f"antispoof_calibrate {TREE} data.path=faces",
    "antispoof_robustness": f"antispoof_robustness {TREE} data.limit=4 {SHORT_ENSEMBLE}",
    "antispoof_robustness_article": f"antispoof_robustness {ARTICLE_TREE} data.limit=1 "
    f"{SHORT_ENSEMBLE}",
    "cpa_aes": "cpa_aes data.simulator.traces=60",
    "cpa_weights": "cpa_weights layers=[3,2] data.simulator.traces=1000 curve=false",
    "cpa_single_weight": "paper/side_channel",
    "leakage": "leakage layers=[3,2] data.simulator.traces=400",
}
TRAINING_CASES = {
    "classifier_pgd": f"classifier_train model.width=4 data.limit=64 {TRAINER} recipe.method=pgd "
    "recipe.steps=2",
    "classifier_trades": f"classifier_train model=small_resnet data.limit=64 {TRAINER} "
    "recipe.method=trades recipe.steps=2",
    "watermark_train": f"watermark_train data.path=images {TRAINER}",
    "watermark_train_photo": f"watermark_train codec=photo data.limit=2 distortions=[] {TRAINER}",
    "diffusion_from_scratch": f"diffusion_watermark {QUALITY} {TRAINER} data.path=images "
    "model=edm_tiny model.channels=[8,16] control=false",
    "diffusion_pretrained": f"diffusion_watermark {QUALITY} {TRAINER} model.name=ddpm "
    "own_samples=4",
    "diffusion_attack": f"diffusion_attack {QUALITY} model.name=ddpm data.path=images "
    f"removal=prune_finetune {REMOVAL_TRAINER}",
    "trigger_watermark": f"trigger_watermark {PIPELINE} {TRAINER} trigger_file=trigger.txt "
    "target.file=faces/portrait.png",
    "antispoof_train": f"antispoof_train {SMALL_TREE}",
    "antispoof_cross_dataset": f"antispoof_cross_dataset {SMALL_TREE} held_out=synthetic_a",
    "antispoof_train_backbone": "antispoof_train model=dtn_backbone model.backbone=backbone "
    "model.size=56 model.blocks=[2] data.limit=40 protocol.calibration_folds=1",
    "antispoof_train_article": f"antispoof_train model=dtn_article {SMALL_TREE}",
    "activation_train": "activation_train data.simulator.traces=200 compression=5 "
    "trainer.max_epochs=1",
}
CASES = EVALUATION_CASES | TRAINING_CASES


def build_arguments(settings: str, directory: str, *overrides: str) -> list[str]:
    """The command's arguments for a case. It also writes the case's inputs, once."""
    if not Path("images").exists():
        helpers.save_images(Path("images"), [f"{index}.png" for index in range(8)], 64)
        save_portrait("faces/portrait.png")
        save_portrait("labeled/live/anna/portrait.png")
        save_portrait("labeled/spoof/print/anna/portrait.png", seed=1)
        Path("trigger.txt").write_text("zqxjkvwqmzhdfpgy")
        key = PhotoKey.random(Random(0))
        Registry.create(key, "key.json")
        key.save("key.json")
    if "model.name=ddpm" in settings and not Path("ddpm").exists():
        torch.manual_seed(0)
        unet = build_random_edm().unet.to(memory_format=torch.contiguous_format)
        diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained("ddpm")
    if "model.backbone=backbone" in settings and not Path("backbone").exists():
        save_tiny_backbone("backbone")
    options = ("logger=none", "precision=float32", f"hydra.run.dir={directory}")
    return [*f"experiment={settings}".split(), *options, *overrides]


def assert_metrics_match(directory: str, cpu_directory: str) -> None:
    """The tolerance allows for rounding, but not for one changed prediction."""
    expected_metrics = {
        name: None if value is None else pytest.approx(value, rel=0.01, abs=1e-3)
        for name, value in helpers.read_metrics(cpu_directory).items()
    }
    if "milliseconds_per_face" in expected_metrics:  # A time differs between any two runs.
        expected_metrics["milliseconds_per_face"] = mock.ANY
    assert helpers.read_metrics(directory) == expected_metrics
