"""Match a config's top-level keys with a task's parameters and with the framework's own keys."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from advbench.errors import ConfigError, suggest_name
from advbench.io.secrecy import DECLARATION_KEY, PERSONAL_DECLARATION_KEY
from advbench.launch.config_validation import get_signature, validate_arguments
from advbench.launch.gate_config import GATE_KEYS

RUN_KEYS = ("seed", "device", "devices", "precision")
DIRECTIVE_KEYS = ("_target_", "_run_", DECLARATION_KEY, PERSONAL_DECLARATION_KEY)
FRAMEWORK_KEYS = ("experiment", "logger", "tag", *DIRECTIVE_KEYS, *RUN_KEYS)
# The launcher supplies these arguments itself.
SUPPLIED_PARAMETERS = ("run", "output_directory")


def validate_top_level_keys(
    config: dict[str, Any], hydra_config: DictConfig, parameters: Mapping[str, inspect.Parameter]
) -> None:
    """Raise `ConfigError` for a key that is missing, or that nothing reads."""
    required_keys = [
        name
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    ]
    for key in (*required_keys, "logger", *RUN_KEYS):
        if key not in config and key not in SUPPLIED_PARAMETERS:
            raise ConfigError(key, f"this experiment needs it; add +{key}=...")
    # A key that the task does not take may still be the source of an interpolation.
    unresolved_yaml = OmegaConf.to_yaml(hydra_config)
    for key in config.keys() - {*parameters, *FRAMEWORK_KEYS}:
        if "${" + key not in unresolved_yaml:
            known_keys = [*(config.keys() & parameters.keys()), *RUN_KEYS, *GATE_KEYS]
            suggestion = suggest_name(key, known_keys)
            raise ConfigError(key, f"this experiment has no such key; {suggestion}")


def select_task_arguments(
    task: Callable[..., Any], config: dict[str, Any], hydra_config: DictConfig
) -> dict[str, Any]:
    """The converted values of the keys that `task` takes. No node is instantiated."""
    parameters = get_signature(task).parameters
    validate_top_level_keys(config, hydra_config, parameters)
    return validate_arguments(task, {key: config[key] for key in parameters if key in config}, "")
