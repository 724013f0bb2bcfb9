"""A user's architecture by its class, factory or dotted path."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from advbench.adversarial import load_classifier
from advbench.errors import ConfigError
from tests import helpers

SOURCE = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Flatten(), nn.Linear(256, width), nn.Dropout(), nn.Linear(width, 4))
"""


@pytest.mark.parametrize("module", [helpers.build_cnn, "tests.helpers.build_cnn"])
def test_factory_gets_its_arguments_and_the_checkpoint(module):
    expected = helpers.build_cnn(classes=7, seed=1)
    torch.save(expected.state_dict(), "best.pt")
    model = load_classifier(module=module, arguments={"classes": 7}, checkpoint="best.pt")
    images = torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(model(images), expected(images))


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("arguments", {"arguments": {"width": 1}}),
        ("arguments", {"module": nn.Flatten(), "arguments": {"width": 1}}),
        ("arguments", {"module": nn.Linear}),
        ("arguments", {"module": helpers.build_cnn, "arguments": {"width": 1}}),
        ("module", {"module": "tests.helpers.Absent"}),
        ("channels", {"module": nn.Flatten, "channels": 2}),
        ("mean", {"module": nn.Flatten, "channels": 1, "mean": [0.1, 0.2, 0.3]}),
    ],
)
def test_invalid_arguments_are_rejected(key, options):
    with pytest.raises(ConfigError, check=lambda error: error.key == key):
        load_classifier(**options)


def test_command_imports_the_class_from_the_working_directory(advbench, photos, monkeypatch):
    Path("my_net.py").write_text(SOURCE)
    namespace = {}
    exec(SOURCE, namespace)
    torch.save(namespace["Net"](6).state_dict(), "best.pt")
    monkeypatch.delitem(sys.modules, "my_net", raising=False)
    arguments = ["experiment=attack", "model.module=my_net.Net", "model.checkpoint=best.pt"]
    arguments += ["model.channels=1", "data.path=photos", "logger=none", "attack.eps=64/255"]
    code, _, errors = advbench(*arguments)
    assert code == 1
    assert "+model.arguments.NAME" in errors
    code, _, errors = advbench(*arguments, "+model.arguments.width=6", "hydra.run.dir=run")
    assert code == 0, errors
    assert helpers.read_metrics("run")["robust_accuracy"] == 0
