"""Every `_target_` of the built-in configs can be imported, and accepts its config's values."""

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from advbench.launch.config_groups import BUILTIN_CONFIG_DIRECTORY, list_config_options
from advbench.launch.config_validation import import_target, validate_node

GROUP_EXPERIMENTS = {
    "attack": "attack",
    "codec": "watermark_train",
    "data": "attack",
    "logger": "attack",
    "model": "attack",
    "removal": "diffusion_attack",
}
OVERRIDES = [
    [f"experiment={name}"] for name in list_config_options("experiment", [BUILTIN_CONFIG_DIRECTORY])
]
for group, experiment in GROUP_EXPERIMENTS.items():
    OVERRIDES += [
        [f"experiment={experiment}", f"{group}={n}"]
        for n in list_config_options(group, [BUILTIN_CONFIG_DIRECTORY])
    ]


def compose_config(overrides):
    with initialize_config_dir(str(BUILTIN_CONFIG_DIRECTORY), version_base="1.3"):
        config = compose("config", overrides)
    for key in config:
        if OmegaConf.is_missing(config, key):
            config[key] = "placeholder"
    for key in OmegaConf.missing_keys(config):
        OmegaConf.update(config, key, "placeholder")
    return OmegaConf.to_container(config, resolve=True)


@pytest.mark.parametrize("overrides", OVERRIDES, ids=lambda overrides: overrides[-1])
def test_targets_accept_their_config(overrides):
    config = compose_config(overrides)
    assert callable(import_target(config, ""))
    for target in config.get("_entries_", {}).values():
        assert callable(import_target({"_target_": target}, ""))
    # A mode's nodes are valid only with the values that select it. Its experiment's tests run it.
    config.pop("_modes_", None)
    group = overrides[-1].partition("=")[0]
    for key in config if group == "experiment" else [group]:
        node = config[key]
        if isinstance(node, dict):
            node = {name: value for name, value in node.items() if not name.startswith("_only_")}
        validate_node(node, f"{key}.")
