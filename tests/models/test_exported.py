"""`torch.export` archives and TorchScript files, including archives that would run code."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import cloudpickle
import pytest
import torch
from torch import nn

from advbench.adversarial import PGD, load_classifier
from advbench.adversarial.models.victim import Victim
from advbench.errors import ConfigError
from tests import helpers

IMAGES = helpers.to_float_images(helpers.make_random_images(5))
PAYLOAD = "open('marker', 'w').close()"
PROGRAM = "models/model.json"


class MarkerWriter:
    def __reduce__(self):
        return eval, (f"{PAYLOAD} or __import__('torch').zeros(1)",)


def expect_config_error(key, pattern):
    return pytest.raises(ConfigError, match=pattern, check=lambda error: error.key == key)


def serialize_value(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def write_archive(entries):
    with zipfile.ZipFile("model.pt2", "w") as archive:
        for name, content in entries.items():
            archive.writestr(f"model/{name}", content)


@pytest.fixture(scope="module")
def archive_entries():
    program = torch.export.export(
        helpers.build_cnn(), (IMAGES,), dynamic_shapes=({0: torch.export.Dim("batch")},)
    )
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    with zipfile.ZipFile(buffer) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("batch_size", [None, 2])
def test_logits_and_attack_match_the_module(archive_entries, batch_size):
    module = helpers.build_cnn()
    write_archive(archive_entries)
    if batch_size:
        torch.export.save(torch.export.export(module, (IMAGES[:batch_size],)), "model.pt2")
    model = load_classifier(checkpoint="model.pt2")
    assert model.preprocessing.size == (16, 16)
    labels = module(IMAGES).argmax(1)
    attack = PGD(eps=4 / 255, steps=3)
    for copy in (model, pickle.loads(cloudpickle.dumps(model))):
        torch.testing.assert_close(copy(IMAGES), module(IMAGES))
        difference = attack(Victim(copy, precision="float32"), IMAGES, labels)
        difference -= attack(Victim(module, precision="float32"), IMAGES, labels)
        assert (difference != 0).float().mean() < 0.01


def test_dynamic_size_and_grayscale_input():
    layers = [nn.Conv2d(1, 4, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    module = helpers.ModelWrapper(nn.Sequential(*layers), before=lambda x: x - torch.tensor(0.5))
    shapes = (dict.fromkeys([0, 2, 3], torch.export.Dim.AUTO),)
    images = IMAGES[:, :1].contiguous()
    torch.export.save(torch.export.export(module, (images,), dynamic_shapes=shapes), "model.pt2")
    model = load_classifier("model.pt2")
    assert (model.preprocessing.size, model.preprocessing.channels) == (None, 1)
    torch.testing.assert_close(model(images[..., :12]), module(images[..., :12]))


def test_keyword_input():
    module = helpers.ModelWrapper(helpers.build_cnn())
    torch.export.save(torch.export.export(module, (), {"images": IMAGES}), "model.pt2")
    torch.testing.assert_close(load_classifier("model.pt2")(IMAGES), module(IMAGES))


def test_cuda_archive_loads_on_the_cpu(archive_entries):
    entries = dict(archive_entries)
    for name in (PROGRAM, "data/weights/model_weights_config.json"):
        assert b'"cpu"' in entries[name]
        entries[name] = entries[name].replace(b'"cpu"', b'"cuda"')
    write_archive(entries)
    torch.testing.assert_close(load_classifier("model.pt2")(IMAGES), helpers.build_cnn()(IMAGES))


def inject_sample_inputs(entries, _):
    entries["data/sample_inputs/model.pt"] = serialize_value(((IMAGES, MarkerWriter()), {}))


def inject_weight(entries, _):
    name = "data/weights/model_weights_config.json"
    config = json.loads(entries[name])
    config["config"]["extra"] = {
        "path_name": "weight_99",
        "is_param": False,
        "use_pickle": True,
        "tensor_meta": None,
    }
    entries[name] = json.dumps(config)
    entries["data/weights/weight_99"] = serialize_value(MarkerWriter())


def inject_legacy_constants(entries, _):
    entries["data/constants/model.pt"] = serialize_value({"extra": MarkerWriter()})


def inject_guard(_, program):
    program["guards_code"] = [f"{PAYLOAD} is None"]


def inject_shape_expression(_, program):
    for tensor in program["graph_module"]["graph"]["tensor_values"].values():
        if tensor["sizes"] and (size := tensor["sizes"][0].get("as_expr")):
            size["expr_str"] = f"exec({PAYLOAD!r}) or {size['expr_str']}"


def inject_argument_name(_, program):
    signature = program["graph_module"]["module_call_graph"][0]["signature"]
    signature["forward_arg_names"] = [f"images={PAYLOAD}"]


def inject_operator(_, program):
    argument = {"name": "", "arg": {"as_string": "marker"}, "kind": 1}
    node = {"target": "torch.os.mkdir", "inputs": [argument], "outputs": [], "metadata": {}}
    program["graph_module"]["graph"]["nodes"].append(node)


def write_malicious_archive(archive_entries, inject):
    entries = dict(archive_entries)
    program = json.loads(entries[PROGRAM])
    inject(entries, program)
    write_archive(entries | {PROGRAM: json.dumps(program)})


@pytest.mark.parametrize(
    "inject",
    [
        inject_sample_inputs,
        inject_weight,
        inject_legacy_constants,
        inject_guard,
        inject_shape_expression,
        inject_argument_name,
        inject_operator,
    ],
)
def test_archive_with_code_needs_the_opt_in(archive_entries, inject):
    write_malicious_archive(archive_entries, inject)
    with expect_config_error("allow_code", "model.allow_code=true"):
        load_classifier("model.pt2")
    assert not Path("marker").exists()


@pytest.mark.parametrize("inject", [inject_weight, inject_guard, inject_shape_expression])
def test_the_opt_in_runs_the_code(archive_entries, inject):
    write_malicious_archive(archive_entries, inject)
    load_classifier("model.pt2", allow_code=True)(IMAGES)
    assert Path("marker").exists()


def test_damaged_archive_is_rejected():
    Path("model.pt2").write_bytes(b"not a model")
    with expect_config_error("checkpoint", "cannot read"):
        load_classifier("model.pt2")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_needs_the_opt_in():
    module = helpers.build_cnn()
    torch.jit._script.script(module).save("model.pt")
    with expect_config_error("allow_code", "TorchScript"):
        load_classifier(checkpoint="model.pt")
    model = pickle.loads(cloudpickle.dumps(load_classifier(checkpoint="model.pt", allow_code=True)))
    torch.testing.assert_close(model(IMAGES), module(IMAGES))


def test_transfer_to_an_archive_matches_the_module(advbench, photos, archive_entries):
    write_archive(archive_entries)
    code, _, errors = advbench(
        "experiment=transfer",
        "model.checkpoint=model.pt2",
        "targets=[model.pt2,{module:tests.helpers.build_cnn}]",
        *("data.path=photos", "logger=none", "hydra.run.dir=run", "attack.eps=64/255"),
    )
    assert code == 0, errors
    metrics = helpers.read_metrics("run")
    assert metrics["robust_accuracy/model.pt2"] == metrics["robust_accuracy/Sequential"] < 1
