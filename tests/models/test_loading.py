"""Loading classifiers from checkpoints, timm and torchvision."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from omegaconf import OmegaConf
from safetensors.torch import save_file

from advbench.adversarial import load_classifier
from advbench.errors import ConfigError
from tests import helpers

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def expect_config_error(key, pattern):
    return pytest.raises(ConfigError, match=pattern, check=lambda error: error.key == key)


def add_prefix(weights, prefix):
    return {prefix + name: value for name, value in weights.items()}


CHECKPOINT_WRITERS = {
    "plain.pt": torch.save,
    "weights.safetensors": save_file,
    "parallel.pth": lambda weights, path: torch.save(add_prefix(weights, "module."), path),
    "epoch=1.ckpt": lambda weights, path: torch.save(
        {"state_dict": add_prefix(weights, "net._orig_mod."), "epoch": 1}, path
    ),
    "with_settings.pth.tar": lambda weights, path: torch.save(
        {
            "state_dict": weights,
            "hyper_parameters": OmegaConf.create({"rate": 0.1, "sizes": [1, 2], "inner": {"a": 1}}),
            "args": Namespace(data=Path("images")),
            "scores": [np.float64(0.9), np.arange(3)],
        },
        path,
    ),
}


@pytest.mark.parametrize("file", CHECKPOINT_WRITERS)
def test_checkpoint_determines_class_count_and_weights(file):
    network = timm.create_model("resnet10t", num_classes=7).eval()
    CHECKPOINT_WRITERS[file](network.state_dict(), file)
    model = load_classifier("resnet10t", checkpoint=file, size=32)
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(model(images), network((images - MEAN) / STD))
    assert model.classes is None


def test_checkpoint_with_callable_is_rejected_without_calling_it():
    class MaliciousPickle:
        def __reduce__(self):
            return Path.touch, (Path("executed"),)

    torch.save(
        {"state_dict": helpers.build_cnn().state_dict(), "extra": MaliciousPickle()}, "malicious.pt"
    )
    with expect_config_error("checkpoint", "malicious.pt"):
        load_classifier(module=helpers.build_cnn(), checkpoint="malicious.pt")
    assert not Path("executed").exists()


def test_ignored_globals_are_not_called_and_pickled_module_is_rejected():
    class MaliciousPickle:
        def __reduce__(self):
            return np.save, ("executed.npy", 1)

    weights = helpers.build_cnn().state_dict()
    torch.save({"state_dict": weights, "extra": MaliciousPickle()}, "malicious.pt")
    load_classifier(module=helpers.build_cnn(), checkpoint="malicious.pt")
    assert not Path("executed.npy").exists()
    torch.save({"state_dict": weights, "ema": helpers.build_cnn()}, "module.pt")
    with expect_config_error("checkpoint", r"torch\.nn"):
        load_classifier(module=helpers.build_cnn(), checkpoint="module.pt")


def test_checkpoint_key_selects_among_state_dicts():
    raw = helpers.build_cnn(seed=1)
    averaged = helpers.build_cnn(seed=2)
    optimizer = torch.optim.Adam(raw.parameters())
    raw(torch.rand(1, 3, 16, 16)).sum().backward()
    optimizer.step()
    content = {"model": raw.state_dict(), "optimizer": optimizer.state_dict(), "args": Namespace()}
    torch.save(content, "one.pt")
    torch.save(content | {"ema": averaged.state_dict()}, "two.pt")
    with expect_config_error("checkpoint_key", "model, ema"):
        load_classifier(module=helpers.build_cnn(), checkpoint="two.pt")
    for file, key, expected in (("one.pt", None, raw), ("two.pt", "ema", averaged)):
        model = load_classifier(module=helpers.build_cnn(), checkpoint=file, checkpoint_key=key)
        torch.testing.assert_close(model.network.state_dict(), expected.state_dict())


def test_incomplete_checkpoint_is_rejected():
    weights = helpers.build_cnn().state_dict()
    torch.save({"mean": torch.ones(3), **add_prefix(weights, "net.")}, "wrapped.pt")
    del weights["0.bias"]
    torch.save(weights, "partial.pt")
    Path("truncated.pt").write_bytes(Path("partial.pt").read_bytes()[:300])
    causes = {"partial.pt": "0.bias", "wrapped.pt": "mean", "truncated.pt": "truncated.pt"}
    for file, cause in causes.items():
        with expect_config_error("checkpoint", cause):
            load_classifier(module=helpers.build_cnn(), checkpoint=file)


def test_torchvision_weights_determine_preprocessing(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    network = torchvision.models.squeezenet1_1().eval()
    cache = tmp_path / "hub/checkpoints"
    cache.mkdir(parents=True)
    url = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url
    torch.save(network.state_dict(), cache / Path(url).name)
    model = load_classifier("squeezenet1_1")
    images = torch.rand(1, 3, 224, 224)
    torch.testing.assert_close(model(images), network((images - MEAN) / STD))
    assert (model.preprocessing.size, model.preprocessing.crop) == ((224, 224), 0.875)
    assert model.classes[172].startswith("whippet")


def test_fine_tuned_googlenet_gets_transform_input_normalization():
    network = torchvision.models.googlenet(transform_input=True, init_weights=False)
    network.fc = torch.nn.Linear(1024, 3)
    network = helpers.fit_batch_norm_statistics(network, 64)
    torch.save(network.state_dict(), "fine_tuned.pt")
    model = load_classifier("googlenet", checkpoint="fine_tuned.pt", size=64)
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(model(images), network((images - MEAN) / STD), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("class_count", "names", "expected"),
    [
        (2, ["intact", "cracked"], ["intact", "cracked"]),
        (2, {1: "b", 0: "a"}, ["a", "b"]),
        (1000, None, None),
    ],
)
def test_pretrained_config_determines_classes(class_count, names, expected):
    network = timm.create_model("test_resnet", num_classes=class_count)
    timm.models._hub.save_for_hf(network, "saved", {"label_names": names}, safe_serialization=True)
    assert load_classifier("local-dir:saved").classes == expected


def test_model_without_head_is_rejected():
    network = timm.create_model("test_resnet", num_classes=0)
    timm.models._hub.save_for_hf(network, "saved", safe_serialization=True)
    with expect_config_error("name", "local-dir:saved .*head"):
        load_classifier("local-dir:saved")


def test_hub_weights_match_timm():
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    images = torch.rand(1, 3, 224, 224)
    expected = network.eval()((images - MEAN) / STD)
    torch.testing.assert_close(load_classifier("resnet18.a1_in1k")(images), expected)


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("resnet_50", "resnet50"),
        ("resnet18.a1_1k", "resnet18.a1_in1k"),
        ("a.pt", "model.checkpoint"),
    ],
)
def test_unknown_name_gets_a_suggestion(name, suggestion):
    with expect_config_error("name", suggestion):
        load_classifier(name)
