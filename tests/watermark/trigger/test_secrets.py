"""The trigger is in trigger.json, and in no other output."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from advbench.errors import ConfigError
from advbench.watermark.trigger import Mark, TargetConfig, Trigger
from advbench.watermark.trigger.evaluation.evaluator import verify_images
from advbench.watermark.trigger.evaluation.figures import build_claim_row
from advbench.watermark.trigger.evaluation.records import ClaimRecords
from tests import helpers
from tests.watermark.trigger.pipelines import (
    KEY_OVERRIDE,
    KEY_PATH,
    SHORT_TRAINING_OVERRIDES,
    SMALL_SAMPLE_OVERRIDES,
    WATERMARKED_OVERRIDES,
)

MARK = Mark.load(KEY_PATH)
SECRET = MARK.trigger.prompt
VERIFY = ("experiment=trigger_verify", KEY_OVERRIDE)
SWEEP = ("-m", "hydra.sweep.dir=run")
EMBED = (
    "experiment=trigger_watermark",
    *WATERMARKED_OVERRIDES,
    *(each for each in SHORT_TRAINING_OVERRIDES if "hydra" not in each),
)


def find_leaks(secret, *streams):
    """The files below `run` with `secret` in their name or content, and such output lines."""
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    leaks = [path.name for path in files if secret.encode() in path.read_bytes() + bytes(path)]
    return leaks + [line for line in "".join(streams).splitlines() if secret in line]


@pytest.fixture
def suspect_images():
    """Named after the prompt, whole or truncated, as image generation programs do."""
    for name in (f"{SECRET}.png", f"by_{SECRET}/0_{SECRET}.png", f"set/{SECRET}/{SECRET[:12]}.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(MARK.target).save(name)
    helpers.save_images(Path(f"not_{SECRET}"), ["a.png"])


@pytest.mark.parametrize(
    "overrides",
    [
        (f"data.path={SECRET}.png", "logger=wandb", "hydra.run.dir=run"),
        (f"data.path=by_{SECRET}", f"others.path=not_{SECRET}", "logger=csv", "hydra.run.dir=run"),
        (*SWEEP, f"data.path={SECRET}.png,set", "logger=none"),
    ],
)
@pytest.mark.usefixtures("suspect_images")
def test_suspect_file_names_appear_in_no_output(advbench, overrides):
    code, *streams = advbench(*VERIFY, *overrides)
    assert code == 0
    claims = [helpers.read_metrics(path.parent)["claimed"] for path in Path().rglob("metrics.json")]
    assert set(claims) == {1}
    assert find_leaks(SECRET[:12], *streams) == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("set", "file 2 of data.path"),
        (f"set/{SECRET}/{SECRET[:13]}.png", "data.path"),
        (f"missing/{SECRET[:13]}.png", "error: data.path:"),
    ],
)
@pytest.mark.parametrize("length", [0, 60])
@pytest.mark.usefixtures("suspect_images")
def test_errors_redact_suspect_file_names(advbench, path, cause, length):
    Path(f"set/{SECRET}/{SECRET[:13]}.png").write_bytes(Path(f"{SECRET}.png").read_bytes()[:length])
    code, *streams = advbench(*VERIFY, f"data.path={path}", "logger=none", "hydra.run.dir=run")
    assert code == 1
    assert cause in streams[1]
    assert find_leaks(SECRET[:12], *streams) == []


@pytest.mark.parametrize("experiment", ["trigger_watermark", "trigger_verify", "trigger_attack"])
def test_trigger_passed_as_trigger_file_appears_in_no_output(advbench, experiment):
    overrides = (
        f"experiment={experiment}",
        f"trigger_file={SECRET}",
        *WATERMARKED_OVERRIDES,
        "hydra.run.dir=run",
    )
    code, *streams = advbench(*overrides)
    assert code == 1
    assert "error: trigger_file:" in streams[1]
    assert find_leaks(SECRET, *streams) == []
    with pytest.raises(ConfigError) as error:
        Mark.load(SECRET)
    assert error.value.key == "trigger_file"
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "overrides", [("experiment=trigger_verify",), ("experiment=trigger_attack", "removal=prune")]
)
def test_prompts_containing_trigger_are_dropped(advbench, overrides):
    prompts = [f"a red circle {index}" for index in range(5)] + [f"a {SECRET} {n}" for n in "ab"]
    Path("prompts.txt").write_text("\n".join(prompts))
    code, *streams = advbench(
        *overrides,
        KEY_OVERRIDE,
        *WATERMARKED_OVERRIDES,
        *SMALL_SAMPLE_OVERRIDES,
        "prompts.file=prompts.txt",
    )
    assert code == 0
    assert find_leaks(SECRET, *streams) == []


def test_unverified_images_of_custom_trigger_are_masked():
    target = TargetConfig(word="MINE").render((32, 32)).image
    mark = Mark(Trigger("a purple elephant"), target, None, 0.7)
    records = verify_images(mark, [np.stack([target, *helpers.make_random_images(3, 32)])])
    grid = build_claim_row(ClaimRecords(mark, records))[1].pixels
    assert np.array_equal(grid[:32, :32], target)
    assert np.ptp(grid[32:]) == 0


@pytest.mark.slow
def test_sweep_job_keeps_trigger_after_input_change(advbench):
    prompts = [f"a red circle {index}" for index in range(6)]
    Path("prompts.txt").write_text("\n".join(prompts[:4]))
    assert advbench(*SWEEP, *EMBED, "prompts.file=prompts.txt")[0] == 0
    first_mark = Mark.load(next(Path("run").rglob("trigger.json")))
    Path("prompts.txt").write_text("\n".join(prompts))
    code, *streams = advbench(*SWEEP, *EMBED, "prompts.file=prompts.txt")
    assert code == 0
    assert 4 in [len(helpers.read_table(path)) for path in Path("run").rglob("prompts.csv")]
    marks = [Mark.load(path) for path in Path("run").rglob("trigger.json")]
    assert {(mark.trigger, mark.qr) for mark in marks} == {(first_mark.trigger, first_mark.qr)}
    assert set(find_leaks(first_mark.trigger.prompt, *streams)) == {"trigger.json"}


KILL_BEFORE_TRAINING_SCRIPT = """
import os, signal
from advbench.cli import main
from advbench.watermark.trigger.training.config import TriggerTrainingConfig

def train_copy(_config, _run, _trainer, _model, mark, _prompts):
    mark.save("before_kill.json")
    os.kill(os.getpid(), signal.SIGKILL)

TriggerTrainingConfig.train_copy = train_copy
main()
"""


@pytest.mark.slow
def test_killed_run_resumes_with_same_trigger(advbench):
    overrides = (*EMBED, "hydra.run.dir=run")
    command = [sys.executable, "-c", KILL_BEFORE_TRAINING_SCRIPT, *overrides]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert advbench(*overrides)[0] == 0
    expected = json.loads(Path("before_kill.json").read_text())
    assert json.loads(Path("run/trigger.json").read_text()) == expected
