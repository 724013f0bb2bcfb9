"""Each model and training option takes effect, or is rejected with its key."""

import json
import re
from pathlib import Path

import pytest
import torch
import yaml

from advbench.adversarial import load_classifier
from advbench.adversarial.training.config import ClassifierConfig, ClassifierTrainingConfig
from advbench.errors import ConfigError
from tests import helpers

TRAINED_CHECKPOINT = Path(__file__).parents[1] / "stored" / "classifier-format-1" / "model.ckpt"


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        (
            ["model.module={_target_:tests.helpers.build_cnn}", "model.checkpoint=net.pt"],
            "Sequential",
        ),
        ([f"model.checkpoint={TRAINED_CHECKPOINT}"], "cnn"),
    ],
)
def test_run_directory_names_only_the_model_that_ran(advbench, photos, overrides, name):
    torch.save(helpers.build_cnn().state_dict(), "net.pt")
    common_overrides = ("experiment=attack", "data.path=photos", "logger=none", "hydra.run.dir=run")
    assert advbench(*common_overrides, *overrides)[0] == 0
    for file in ("config.yaml", "provenance.json", "result.json", "report.html"):
        assert "resnet50" not in Path("run", file).read_text(encoding="utf-8")
    assert yaml.safe_load(Path("run/config.yaml").read_bytes())["model"]["name"] is None
    provenance = json.loads(Path("run/provenance.json").read_bytes())
    assert provenance["model"]["name"].startswith(f"{name}:")


@pytest.mark.parametrize(
    ("build", "key"),
    [
        (lambda: ClassifierTrainingConfig(eps=8 / 255), "eps"),
        (lambda: ClassifierTrainingConfig(norm="l2"), "norm"),
        (lambda: ClassifierTrainingConfig(steps=3), "steps"),
        (lambda: ClassifierTrainingConfig(method="pgd", beta=1), "beta"),
        (lambda: ClassifierConfig(name="resnet18", width=8), "width"),
        (
            lambda: load_classifier(checkpoint=TRAINED_CHECKPOINT, checkpoint_key="ema"),
            "checkpoint_key",
        ),
        (lambda: load_classifier(str(TRAINED_CHECKPOINT), checkpoint_key="ema"), "checkpoint_key"),
        (
            lambda: load_classifier(module=helpers.build_linear_model(), checkpoint_key="ema"),
            "checkpoint_key",
        ),
        (lambda: load_classifier("resnet18", checkpoint=TRAINED_CHECKPOINT), "name"),
        (lambda: load_classifier("resnet18", module=helpers.build_linear_model()), "name"),
        (
            lambda: load_classifier(
                module=helpers.build_linear_model(), checkpoint=TRAINED_CHECKPOINT
            ),
            "module",
        ),
        (lambda: load_classifier(module=helpers.build_linear_model(), crop=0.9), "crop"),
        (
            lambda: load_classifier(module=helpers.build_cnn(), interpolation="bicubic"),
            "interpolation",
        ),
    ],
)
def test_option_without_effect_is_rejected(build, key):
    with pytest.raises(ConfigError) as error:
        build()
    assert error.value.key == key


def get_module_class():
    return torch.nn.Sigmoid


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["experiment=attack", f"model._target_={__name__}.get_module_class"], "model"),
        (["experiment=attack", "model.module={_target_:torch.get_num_threads}"], "model.module"),
        (
            ["experiment=classifier_train", "model._target_=tests.helpers.build_cnn"],
            "model._target_",
        ),
    ],
)
def test_target_of_the_wrong_type_gives_one_error_line(advbench, overrides, key):
    exit_code, _, errors = advbench(*overrides, "logger=none")
    assert exit_code == 1
    assert f"error: {key}:" in errors
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vit", "vit_b_16"),
        ("ViT-B/16", "vit_b_16"),
        ("microsoft/ResNet-50", "resnet50"),
        ("swin_tiny", "swin_tiny_patch4_window7_224"),
    ],
)
def test_unknown_name_lists_near_matches(name, expected, monkeypatch):
    def raise_not_found(*_):
        raise OSError("404")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_not_found)
    with pytest.raises(ConfigError, match=expected) as error:
        load_classifier(name)
    assert error.value.key == "name"


def test_mismatch_names_each_differing_tensor():
    weights = helpers.build_cnn(classes=7).state_dict()
    weights["extra.weight"] = weights.pop("0.bias")
    torch.save({f"module.{name}": value for name, value in weights.items()}, "weights.pt")
    with pytest.raises(ConfigError) as error:
        load_classifier(module=helpers.build_cnn(), checkpoint="weights.pt")
    assert error.value.key == "checkpoint"
    reshaped, missing, unexpected = error.value.problem.split("); ")[:3]
    assert re.search(r"8\.weight .*\(7, 128\).*\(5, 128\)", reshaped)
    assert missing.endswith("(0.bias")
    assert unexpected.endswith("(extra.weight")
