"""Turn Hydra's composed config into a plain dict, and apply advbench's own directives."""

from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from advbench.errors import ConfigError
from advbench.launch.modes import apply_mode
from advbench.launch.overrides import validate_mode_overrides


def to_unresolved_dict(hydra_config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(hydra_config))


def resolve_config(hydra_config: DictConfig) -> dict[str, Any]:
    """The job's config with interpolations resolved, and with the experiment's name first."""
    hydra = HydraConfig.get()
    validate_mode_overrides(hydra.overrides.hydra, is_sweep=hydra.mode == RunMode.MULTIRUN)
    if missing_keys := sorted(OmegaConf.missing_keys(hydra_config)):
        raise ConfigError(missing_keys[0], f"needs a value; add {missing_keys[0]}=...")
    # Each overridden key, split at its dots.
    overridden_keys = [
        override.partition("=")[0].lstrip("+").split(".") for override in hydra.overrides.task
    ]
    hydra_config = apply_mode(hydra_config, overridden_keys)
    config = cast(dict[str, Any], OmegaConf.to_container(hydra_config, resolve=True))
    _drop_keys_of_replaced_targets(config, hydra_config, overridden_keys)
    _reject_unused_overrides(config, overridden_keys)
    _expand_entries(config)
    _expand_module_paths(config)
    return {"experiment": hydra.runtime.choices.get("experiment"), **config}


def _drop_keys_of_replaced_targets(
    config: dict[str, Any], hydra_config: DictConfig, overridden_keys: list[list[str]]
) -> None:
    """After `GROUP._target_=...`, keep only the group's overridden and interpolated keys.

    The others were arguments of the previous class. Interpolations pass on a run-wide setting.
    """
    for group in (key[0] for key in overridden_keys if key[1:] == ["_target_"]):
        node = hydra_config[group]
        names = {key[1] for key in overridden_keys if key[0] == group and len(key) > 1}
        names |= {name for name in node if OmegaConf.is_interpolation(node, name)}
        config[group] = {name: value for name, value in config[group].items() if name in names}


def _reject_unused_overrides(config: dict[str, Any], overridden_keys: list[list[str]]) -> None:
    """Apply and remove each group's `_only_with_` and `_only_without_`.

    `_only_with_: {path: [a, b]}` rejects an override of `a` or `b` while `path` is null, and
    `_only_without_` while it is set.
    """
    for group, node in config.items():
        if not isinstance(node, dict):
            continue
        group_keys = [key for key in overridden_keys if key[0] == group and len(key) > 1]
        for directive, must_be_set in (("_only_with_", True), ("_only_without_", False)):
            for condition, names in node.pop(directive, {}).items():
                unused_keys = [".".join(key) for key in group_keys if key[1] in names]
                if unused_keys and (node.get(condition) is not None) != must_be_set:
                    preposition = "without" if must_be_set else "with"
                    problem = f"it has no effect {preposition} {group}.{condition}; remove it"
                    raise ConfigError(unused_keys[0], problem)


def _expand_entries(config: dict[str, Any]) -> None:
    """Apply `_entries_: {key: target}`: each list entry, a name or a dict, is a `target`."""
    for key, target in config.pop("_entries_", {}).items():
        entries = config[key] if isinstance(config[key], list) else [config[key]]
        config[key] = [
            {"_target_": target, **(entry if isinstance(entry, dict) else {"name": entry})}
            for entry in entries
        ]


def _expand_module_paths(node: Any) -> None:
    """Replace a classifier's `module: a.B` with a `_target_` node, by which users' code is found.

    The node is partial, because `load_classifier` decides whether and how to call the object.
    """
    if isinstance(node, dict):
        is_classifier = str(node.get("_target_")).endswith((".load_classifier", ".UserModelConfig"))
        if is_classifier and isinstance(node.get("module"), str):
            node["module"] = {"_target_": node["module"], "_partial_": True}
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _expand_module_paths(child)
