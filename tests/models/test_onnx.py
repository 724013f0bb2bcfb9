"""ONNX files, compared with the torch modules that they were exported from."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from advbench.adversarial import PGD, load_classifier
from advbench.adversarial.models.victim import Victim
from advbench.errors import ConfigError
from advbench.models.ensemble import has_shared_member
from advbench.runs.provenance import hash_weights
from tests import helpers

IMAGES = helpers.to_float_images(helpers.make_random_images(5))


def expect_config_error(key, pattern):
    return pytest.raises(ConfigError, match=pattern, check=lambda error: error.key == key)


def export_onnx(module, path="model.onnx", example=IMAGES[:2], **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (example,), path, **{"dynamo": False, **options})
    return path


def export_without_gradients(module, path="opaque.onnx"):
    """Append an identity that onnxruntime supports, but that is not a standard operator."""
    model = onnx.load(export_onnx(module, path))
    output_name = model.graph.output[0].name
    model.graph.node[-1].output[0] = "scores"
    model.graph.node.append(
        helper.make_node(
            "FusedMatMul", ["scores", "identity"], [output_name], domain="com.microsoft"
        )
    )
    model.graph.initializer.append(numpy_helper.from_array(np.eye(5, dtype="f"), "identity"))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return path


def assert_same_attack(model, module):
    labels = module(IMAGES).argmax(1)
    attack = PGD(eps=4 / 255, steps=3)
    difference = attack(Victim(model, precision="float32"), IMAGES, labels)
    difference -= attack(Victim(module, precision="float32"), IMAGES, labels)
    assert (difference != 0).float().mean() < 0.01


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}},
        pytest.param({"dynamo": True, "opset_version": 23}, marks=pytest.mark.slow),
    ],
)
def test_logits_and_attack_match_the_module(options):
    module = helpers.build_cnn()
    model = load_classifier(checkpoint=export_onnx(module, **options))
    assert model.preprocessing.size == (16, 16)
    torch.testing.assert_close(model(IMAGES), module(IMAGES))
    assert_same_attack(model, module)
    assert_same_attack(pickle.loads(pickle.dumps(model)), module)


FINAL_ACTIVATIONS = {
    "softmax": lambda z: (500 * z).softmax(1),
    "log_softmax": lambda z: (500 * z).log_softmax(1),
    "log_of_softmax": lambda z: (500 * z).softmax(1).log(),
    "percent": lambda z: 100 * (500 * z)[:, :, None, None].softmax(1).flatten(1),
    "sigmoid": lambda z: (z * 500).sigmoid(),
    "single_sigmoid": lambda z: (z[:, 0] + 40).sigmoid(),
    "temperature": lambda z: (z / 1000).softmax(1),
    "relu": lambda z: z.relu(),
    "clip": lambda z: z.clamp(-0.01, 0.01),
    "label_and_softmax": lambda z: (z.argmax(1), (500 * z).softmax(1)),
}


@pytest.mark.parametrize("form", FINAL_ACTIVATIONS)
def test_logits_before_the_final_activation_match_the_module(form):
    module = helpers.ModelWrapper(helpers.build_cnn(), after=FINAL_ACTIVATIONS[form])
    model = pickle.loads(pickle.dumps(load_classifier(export_onnx(module))))
    victims = [Victim(network, precision="float32") for network in (model, module)]
    logits, expected_logits = (victim.compute_loss_logits(IMAGES) for victim in victims)
    torch.testing.assert_close(logits, expected_logits, rtol=1e-4, atol=1e-3)
    assert victims[0].decoder.activations == victims[1].decoder.activations
    attack = PGD(eps=4 / 255, steps=3)
    images, expected_images = (attack(victim, IMAGES, logits.argmax(1)) for victim in victims)
    assert (images != expected_images).float().mean() < 0.01


def test_softmax_over_another_axis_stays_in_the_graph():
    module = helpers.ModelWrapper(
        helpers.build_cnn(classes=6), after=lambda z: z.view(-1, 2, 3).softmax(2).flatten(1)
    )
    torch.testing.assert_close(load_classifier(export_onnx(module))(IMAGES), module(IMAGES))


@pytest.mark.parametrize("dynamic_axes", [None, {"x": {0: "batch"}}])
def test_dynamic_quantization_does_not_depend_on_the_batch(dynamic_axes):
    from onnxruntime import InferenceSession
    from onnxruntime.quantization import QuantType, quantize_dynamic

    export_onnx(helpers.build_cnn(), input_names=["x"], dynamic_axes=dynamic_axes)
    quantize_dynamic("model.onnx", "quantized.onnx", weight_type=QuantType.QUInt8)
    session = InferenceSession("quantized.onnx")
    images = IMAGES * torch.linspace(0.2, 1, len(IMAGES)).view(-1, 1, 1, 1)
    expected = [session.run(None, {"x": np.stack([image] * 2)})[0][0] for image in images.numpy()]
    model = load_classifier("quantized.onnx")
    torch.testing.assert_close(model(images), torch.from_numpy(np.stack(expected)))
    with expect_config_error("attack", "attack=square.*dynamically quantized"):
        PGD()(model, IMAGES, torch.zeros(5, dtype=torch.int64))


def test_uint8_nhwc_input():
    module = helpers.build_cnn()
    wrapper = helpers.ModelWrapper(module, before=lambda x: x.permute(0, 3, 1, 2).float() / 255)
    export_onnx(wrapper, example=torch.zeros(1, 16, 16, 3, dtype=torch.uint8))
    model = load_classifier("model.onnx")
    torch.testing.assert_close(model(IMAGES), module(IMAGES))
    assert_same_attack(model, module)
    with expect_config_error("mean", "uint8"):
        load_classifier("model.onnx", mean=[0.5])


def test_logits_are_selected_among_several_outputs():
    module = helpers.build_cnn()
    wrapper = helpers.ModelWrapper(module, after=lambda y: (y.argmax(1), y[:, :3], y))
    model = load_classifier(export_onnx(wrapper, output_names=["label", "features", "logits"]))
    torch.testing.assert_close(model(IMAGES), module(IMAGES))
    assert_same_attack(model, module)


def test_float16_grayscale_input():
    module = nn.Sequential(nn.Flatten(), nn.Linear(256, 4))
    expected = module(IMAGES[:, :1])
    model = load_classifier(export_onnx(module.half(), example=IMAGES[:1, :1].half()))
    assert model.preprocessing.channels == 1
    assert model.is_differentiable
    torch.testing.assert_close(model(IMAGES[:, :1]), expected, atol=5e-3, rtol=0)


def test_equal_weights_that_the_exporter_stores_once_have_gradients():
    layers = [nn.Conv2d(3, 3, 3), nn.Conv2d(3, 3, 3)]
    layers[1].load_state_dict(layers[0].state_dict())
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(432, 4))
    assert_same_attack(load_classifier(export_onnx(module)), module)


def test_a_conversion_with_other_logits_is_not_used(monkeypatch):
    from onnx2pytorch import ConvertModel

    forward = ConvertModel.forward
    monkeypatch.setattr(ConvertModel, "forward", lambda self, x: forward(self, x) * 1.05)
    model = load_classifier(export_onnx(helpers.build_cnn()))
    with expect_config_error("attack", "attack=square.*differ from onnxruntime"):
        PGD()(model, IMAGES, torch.zeros(5, dtype=torch.int64))


def test_hash_identifies_the_weights():
    first, copy, second = (
        load_classifier(export_without_gradients(helpers.build_cnn(seed=seed)))
        for seed in (0, 0, 1)
    )
    assert hash_weights(first) == hash_weights(copy) != hash_weights(second)
    assert has_shared_member(first, copy)
    assert not has_shared_member(first, second)


def test_session_has_the_thread_count_of_torch():
    model = load_classifier(export_onnx(helpers.build_cnn()))
    (network,) = (module for module in model.modules() if hasattr(module, "get_session"))
    options = network.get_session().get_session_options()
    assert options.intra_op_num_threads == torch.get_num_threads()


def test_external_data_is_confined_to_the_directory():
    module = helpers.build_cnn()
    Path("inner").mkdir()
    graph = onnx.load(export_onnx(module))
    onnx.save(graph, "inner/model.onnx", save_as_external_data=True, location="weights.bin")
    torch.testing.assert_close(load_classifier("inner/model.onnx")(IMAGES), module(IMAGES))

    Path("inner/weights.bin").rename("weights.bin")
    graph = onnx.load("inner/model.onnx", load_external_data=False)
    for tensor in graph.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.external_data[0].value = "../weights.bin"
    Path("inner/model.onnx").write_bytes(graph.SerializeToString())
    with expect_config_error("checkpoint", "outside its directory"):
        load_classifier("inner/model.onnx")


@pytest.mark.parametrize(
    ("key", "value"), [("size", 32), ("channels", 1), ("name", "resnet18"), ("allow_code", True)]
)
def test_conflicting_arguments_are_rejected(key, value):
    with expect_config_error(key, None):
        load_classifier(checkpoint=export_onnx(helpers.build_cnn()), **{key: value})


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_damaged_file_is_rejected(content):
    Path("model.onnx").write_bytes(content)
    with expect_config_error("checkpoint", "model.onnx"):
        load_classifier("model.onnx")


def test_ensemble_has_the_gradients_of_its_members():
    modules = [helpers.build_cnn(seed=seed) for seed in (0, 1)]
    names = [export_onnx(module, f"{index}.onnx") for index, module in enumerate(modules)]
    mean = helpers.ModelWrapper(
        nn.Identity(), after=lambda x: torch.stack([m(x) for m in modules]).mean(0)
    )
    assert_same_attack(load_classifier("+".join(names)), mean)
    assert not load_classifier(f"0.onnx+{export_without_gradients(modules[1])}").is_differentiable
    with expect_config_error("name", "different classes"):
        load_classifier(f"0.onnx+{export_onnx(helpers.build_cnn(classes=7))}")(IMAGES)


def test_command_matches_the_module(advbench, photos):
    export_onnx(helpers.build_cnn())
    arguments = ["experiment=robustness", "data.path=photos", "logger=none", "attack.steps=10"]
    arguments += ["attack.queries=20", "attack.points=2", "attack.eps=16/255"]
    for name, model in (
        ("onnx", "model.checkpoint=model.onnx"),
        ("torch", "model.module=tests.helpers.build_cnn"),
    ):
        assert advbench(*arguments, model, f"hydra.run.dir={name}")[0] == 0
    expected = helpers.read_metrics("torch")
    assert helpers.read_metrics("onnx") == pytest.approx(expected, rel=0.02)


def test_robustness_without_gradients_is_score_based(advbench, photos):
    arguments = [f"model.checkpoint={export_without_gradients(helpers.build_cnn())}"]
    arguments += ["data.path=photos", "logger=none", "attack.eps=64/255"]
    code, _, errors = advbench("experiment=attack", "attack=pgd", *arguments)
    assert code == 1
    assert "attack=square" in errors
    assert "FusedMatMul" in errors

    options = ["attack.queries=100", "attack.points=2", "hydra.run.dir=run"]
    code, output, _ = advbench("experiment=robustness", *arguments, *options)
    assert code == 0
    assert "worst" not in output.lower()
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["robust_accuracy"]["value"] < 1
    assert "score_based_only" in metrics["robust_accuracy"]["caveats"]
    assert "score_based_only" not in metrics["clean_accuracy"]["caveats"]
