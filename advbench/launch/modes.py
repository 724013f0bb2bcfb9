"""The directive `_modes_`, with which one experiment chooses among several tasks.

Its `selector` names a function that takes top-level config values, and returns a name in its
`options`. An option has these entries, of which the last three are optional:

- `keys`: the top-level keys that only this mode reads. Other modes drop them.
- `description`: completes "it applies only to ...", where such a key is overridden in vain.
- `config`: top-level keys that replace the experiment's, such as `_target_`.
- `keep`: the dotted keys whose values outlast that replacement.
- `defaults`: values for top-level keys that are null.
"""

from copy import deepcopy
from inspect import signature
from typing import Any, cast

from hydra.utils import get_method
from omegaconf import DictConfig, OmegaConf, open_dict

from advbench.errors import check_argument
from advbench.launch.startup import pause_garbage_collection

MODES_KEY = "_modes_"


def apply_mode(hydra_config: DictConfig, overridden_keys: list[list[str]]) -> DictConfig:
    """The unresolved config of the selected mode. `overridden_keys` are split at their dots."""
    if MODES_KEY not in hydra_config:
        return hydra_config
    modes = _to_dict(hydra_config[MODES_KEY])
    other_modes = modes["options"]
    mode = other_modes.pop(_select_mode(modes["selector"], hydra_config))
    _reject_unused_overrides(mode, [*other_modes.values()], overridden_keys)
    config = deepcopy(hydra_config)
    with open_dict(config):
        for key in (MODES_KEY, *(key for other in other_modes.values() for key in other["keys"])):
            del config[key]
        for key, value in mode.get("config", {}).items():
            config[key] = value
        for key in mode.get("keep", []):
            group, name = key.split(".")
            config[group][name] = _to_dict(hydra_config[group])[name]
        for key, value in mode.get("defaults", {}).items():
            if config[key] is None:
                config[key] = value
    return config


def _to_dict(node: DictConfig) -> dict[str, Any]:
    """Interpolations stay unresolved."""
    return cast(dict[str, Any], OmegaConf.to_container(node))


def _select_mode(selector_name: str, hydra_config: DictConfig) -> str:
    with pause_garbage_collection():
        selector = get_method(selector_name)
    return selector(**{name: hydra_config[name] for name in signature(selector).parameters})


def _reject_unused_overrides(
    mode: dict[str, Any], other_modes: list[dict[str, Any]], overridden_keys: list[list[str]]
) -> None:
    for parts in overridden_keys:
        key = ".".join(parts)
        is_replaced = parts[0] in mode.get("config", {}) and key not in mode.get("keep", [])
        problem = f"it has no effect with {mode['description']}; remove it"
        check_argument(not is_replaced, key, problem)
        for other in other_modes:
            problem = f"it applies only to {other['description']}; remove it"
            check_argument(parts[0] not in other["keys"], key, problem)
