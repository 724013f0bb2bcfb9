"""What `benchmark_all.py` runs. Generators are tiny, as real ones need a GPU."""

from typing import NamedTuple


class Case(NamedTuple):
    """In `settings`, {n} is the size, and {earlier} the small run of `prerequisite`.

    `large_size` adds a few seconds on two cores. It equals `small_size` for a study that only
    repeats the training of another experiment.
    """

    settings: str
    small_size: int
    large_size: int
    unit: str
    prerequisite: str = ""


RESNET = "model.name=resnet18.a1_in1k data.path={photos}"
CODEC = "checkpoint={stored}/watermark-format-1/model.ckpt"
KEY = CODEC + " key_file={stored}/watermark-format-1/key.json"
TREE = "checkpoint={stored}/antispoof-format-2/model.ckpt"
STEPS = "trainer.max_epochs=1 trainer.steps_per_epoch={n}"
EVALUATION = "sampler.steps=5 quality.name=resnet18.a1_in1k"
GENERATOR = f"model=edm_tiny {STEPS} samples=8 {EVALUATION}"
SUSPECT = f"model.name={{earlier}}/generator {KEY} samples={{n}}"
TRIGGER_DIRECTORY = "{stored}/trigger-format-1"
TRIGGER_FILE = f"trigger_file={TRIGGER_DIRECTORY}/trigger.json"
TRIGGERED = f"model.name={TRIGGER_DIRECTORY}/pipeline {TRIGGER_FILE} samples={{n}}"
TRIGGER_TRAINING = f"model.name={{unmarked}} {STEPS} samples=8 prompts.count=16"
TRACES = "data.simulator.traces={n}"

CASES = {
    "attack": Case(RESNET, 1, 100, "photos"),
    "transfer": Case(f"{RESNET} targets=[resnet50.tv_in1k]", 1, 8, "photos"),
    "transfer_matrix": Case("data.path={photos}", 1, 2, "photos"),
    "robustness": Case(RESNET, 1, 20, "photos"),
    "classifier_train": Case("data.limit={n} trainer.max_epochs=1", 100, 3000, "images"),
    "watermark_train": Case(STEPS, 10, 60, "steps"),
    "watermark_embed": Case(CODEC + " data.path={photos}", 1, 200, "photos"),
    "watermark_detect": Case(KEY + " data.path={photos}", 1, 400, "photos"),
    "watermark_distortions": Case(KEY + " data.path={photos}", 1, 10, "photos"),
    "watermark_robustness": Case(KEY + " data.path={photos}", 1, 4, "photos"),
    "diffusion_watermark": Case(f"{GENERATOR} {KEY} control=false", 5, 20, "steps"),
    "diffusion_verify": Case(SUSPECT, 4, 40, "samples", "diffusion_watermark"),
    "diffusion_attack": Case(f"{SUSPECT} {EVALUATION}", 4, 16, "samples", "diffusion_watermark"),
    "diffusion_quality": Case(
        f"{GENERATOR} marked.name={{earlier}}/generator reference.path={{photos}}",
        *(5, 5, "steps", "diffusion_watermark"),
    ),
    "diffusion_capacity": Case(
        f"{GENERATOR} lengths=[4,64] codec_trainer.max_epochs=1", 5, 5, "steps"
    ),
    "trigger_watermark": Case(TRIGGER_TRAINING, 5, 30, "steps"),
    "trigger_verify": Case(TRIGGERED, 4, 64, "samples"),
    "trigger_attack": Case(f"{TRIGGERED} removal=prune prompts.count=16", 4, 16, "samples"),
    "trigger_penalty": Case(TRIGGER_TRAINING, 5, 5, "steps"),
    "trigger_wording": Case(TRIGGER_TRAINING, 5, 5, "steps"),
    "trigger_targets": Case(TRIGGER_TRAINING, 5, 5, "steps"),
    "antispoof_train": Case(STEPS, 10, 50, "steps"),
    "antispoof_zero_shot": Case(STEPS, 10, 10, "steps"),
    "antispoof_evaluate": Case(TREE + " data.path={labeled_faces}", 2, 50, "photos"),
    "antispoof_cross_dataset": Case(STEPS, 10, 10, "steps"),
    "antispoof_calibrate": Case(TREE + " data.path={faces}", 1, 50, "photos"),
    "antispoof_export": Case(TREE, 1, 1, "exports"),
    "antispoof_predict": Case(TREE + " data.path={faces}", 1, 50, "photos"),
    "antispoof_robustness": Case(TREE + " data.limit={n}", 1, 50, "spoofs"),
    "cpa_weights": Case(TRACES, 500, 5000, "traces"),
    "cpa_aes": Case(TRACES, 100, 50_000, "traces"),
    "leakage": Case(TRACES, 100, 50_000, "traces"),
    "activation_train": Case(TRACES, 200, 600, "traces"),
    "activation_predict": Case(
        TRACES + " checkpoint={earlier}/model.ckpt", 4, 1000, "traces", "activation_train"
    ),
    "table": Case("data.path={runs} rows=seed", 2, 50, "runs"),
    "dashboard": Case("data.path={runs}", 2, 200, "runs"),
}

# The scripts that time an experiment's work beside other tools, at equal quality.
PEERS = {
    "attack": "benchmark_attacks.py --imagenet {data}/imagenet --cifar10 {data}/cifar10",
    "transfer": "benchmark_transfer.py {data}/imagenet --skip 100",
    "watermark_embed": (
        "benchmark_watermark.py {stored}/watermark-format-1/model.ckpt {data}/imagenet"
    ),
    "trigger_watermark": "benchmark_trigger.py",
    "antispoof_train": "benchmark_tree.py",
    "cpa_aes": "benchmark_cpa.py",
}
