"""Saved pipelines contain no local path, and saving overwrites nothing."""

import json
from pathlib import Path

import diffusers
import pytest
import torch

from advbench.errors import InputError
from advbench.watermark.generator import EdmConfig, load_generator
from advbench.watermark.trigger import load_pipeline
from tests.watermark.trigger.pipelines import build_random_pipeline

PRIVATE_NAME = "confidential-project"


def load_model(model_type, name):
    return load_generator(name) if model_type == "generator" else load_pipeline(name)


def create_private_model(model_type):
    """A model loaded from a private directory, with configs that name other private paths."""
    source = Path(PRIVATE_NAME).absolute()
    if model_type == "generator":
        generator = EdmConfig(size=32, channels=[8], blocks=1, attention=[]).build_model()
        generator.unet.to(memory_format=torch.contiguous_format)
        generator.to_pipeline().save_pretrained(source)
    else:
        build_random_pipeline(model_type).save_pretrained(source)
    for path in source.glob("*/*config.json"):
        private = {"_name_or_path": f"{PRIVATE_NAME}/base", "trained_on": f"/data/{PRIVATE_NAME}"}
        path.write_text(json.dumps(json.loads(path.read_text()) | private))
    return load_model(model_type, str(source))


@pytest.mark.parametrize("model_type", ["generator", 1, "xl"])
def test_saved_pipeline_contains_no_local_path(model_type):
    model = create_private_model(model_type)
    model.save("new/published")
    files = [path for path in Path("new").rglob("*") if path.is_file()]
    assert [path for path in files if PRIVATE_NAME.encode() in path.read_bytes()] == []
    pipeline = diffusers.DiffusionPipeline.from_pretrained("new/published")
    assert type(pipeline).__name__.endswith("Pipeline")
    reloaded = load_model(model_type, "new/published")
    assert reloaded.describe()["sha256"] == model.describe()["sha256"]


@pytest.mark.parametrize("model_type", ["generator", 1])
def test_save_keeps_existing_directory_and_leaves_no_partial_output(model_type, monkeypatch):
    model = create_private_model(model_type)
    Path("output/existing").mkdir(parents=True)
    Path("output/existing/model_index.json").write_text("user content")
    with pytest.raises(InputError, match="existing"):
        model.save("output/existing")
    assert Path("output/existing/model_index.json").read_text() == "user content"

    def raise_disk_full(*_, **__):
        raise OSError("the disk is full")

    monkeypatch.setattr(type(model.unet), "save_pretrained", raise_disk_full)
    with pytest.raises(OSError, match="the disk is full"):
        model.save("output/new")
    assert [path.name for path in Path("output").iterdir()] == ["existing"]
