"""The manual's examples run as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
from PIL import Image

DOCS = Path(__file__).parents[1] / "docs"


def read_code_blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def read_commands(page):
    return [line for block in read_code_blocks(page, "sh") for line in block.splitlines()]


@pytest.mark.parametrize("command", read_commands("adversarial.md") + read_commands("runs.md"))
@pytest.mark.slow
def test_commands(advbench, command):
    small_overrides = ("model.name=resnet18.a1_in1k", "data.limit=1", "logger=none")
    assert advbench(*shlex.split(command)[1:], *small_overrides)[0] == 0
    assert list(Path("outputs").rglob("metrics.json"))


def test_sweep_commands(advbench):
    sweep, page = (shlex.split(command)[1:] for command in read_commands("sweeps.md"))
    assert advbench(*sweep, "model.name=resnet18.a1_in1k", "data.limit=1", "logger=none")[0] == 0
    assert "Dashboard of 4 runs" in advbench(*page)[1]


@pytest.mark.slow
def test_robustness_commands_and_python_example(advbench):
    train, own, named, *others = (shlex.split(line)[1:] for line in read_commands("robustness.md"))
    assert advbench(*train, "trainer.max_epochs=1", "data.limit=100", "logger=none")[0] == 0
    overrides = ("data.limit=1", "attack.points=2", "attack.steps=10", "attack.queries=10")
    assert all(advbench(*command, *overrides, "logger=none")[0] == 0 for command in (own, named))
    assert all(advbench(*command, "--cfg", "job")[0] == 0 for command in others)
    names = {}
    exec(*read_code_blocks("robustness.md", "python"), names)
    assert names["outcome"].fooled.any()


@pytest.mark.slow
def test_side_channel_commands(advbench):
    for command in read_commands("sidechannel.md"):
        small_overrides = ["data.simulator.traces=1000", "curve=false"] * ("cpa_weights" in command)
        assert advbench(*shlex.split(command)[1:], *small_overrides, "logger=none")[0] == 0, command
    assert len(list(Path("outputs").rglob("metrics.json"))) == 8


def test_side_channel_python_example():
    names = {}
    exec(*read_code_blocks("sidechannel.md", "python"), names)
    assert names["recovery"].layers[0].known.all()


@pytest.mark.slow
def test_python_examples():
    script = "\n".join(read_code_blocks("adversarial.md", "python"))
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("outputs/from-python/metrics.json").exists()


@pytest.mark.parametrize("extra", [[], ["attack._target_=my_parts.Brighten"]])
def test_the_plug_in_example(advbench, extra):
    Path("mine/attack").mkdir(parents=True)
    Path("mine/my_parts.py").write_text(*read_code_blocks("extending.md", "python"))
    Path("mine/attack/margin.yaml").write_text(*read_code_blocks("extending.md", "yaml"))
    code, output, _ = advbench(*shlex.split(*read_commands("extending.md"))[1:], *extra)
    assert code == 0
    assert ("Brighten" if extra else "MarginAttack") in output


@pytest.mark.slow
def test_photo_watermark_commands_and_python_example(advbench):
    Path("photos").mkdir()
    for name in ("astronaut", "chelsea"):
        Image.fromarray(getattr(skimage.data, name)()).save(f"photos/{name}.png")
    for command in read_commands("watermark.md"):
        is_training = "watermark_train" in command
        overrides = ["trainer.max_epochs=1", "trainer.steps_per_epoch=2"] if is_training else []
        assert advbench(*shlex.split(command)[1:], *overrides, "logger=none")[0] == 0, command
    names = {}
    exec(*read_code_blocks("watermark.md", "python"), names)
    assert names["detection"].payload == 17


@pytest.mark.slow
def test_tiled_watermark_commands_and_python_example(advbench):
    commands = read_commands("tiled-watermark.md")
    train, *others = (shlex.split(command)[1:] for command in commands)
    overrides = ("trainer.max_epochs=1", "trainer.steps_per_epoch=20")
    assert advbench(*train, *overrides, "logger=none")[0] == 0
    assert all(advbench(*command, "data.limit=1", "logger=none")[0] == 0 for command in others)
    names = {}
    exec(*read_code_blocks("tiled-watermark.md", "python"), names)
    assert names["detections"].set_p_value < 1e-6


@pytest.mark.parametrize("command", read_commands("generators.md"))
def test_generator_commands_compose(advbench, command):
    """tests/watermark runs these experiments on a small model."""
    code, output, _ = advbench(*shlex.split(command)[1:], "--cfg", "job")
    assert code == 0
    assert "???" not in output
