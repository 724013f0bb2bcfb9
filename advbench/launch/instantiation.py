"""Build the `Run` and a task's arguments from a resolved config."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig

from advbench.errors import ConfigError, get_first_line
from advbench.io.fingerprint import Fingerprint
from advbench.launch.config_validation import (
    get_signature,
    validate_arguments,
    validate_node,
    validate_task_argument,
)
from advbench.launch.input_fingerprint import import_user_code, trace_user_code
from advbench.launch.top_level_keys import RUN_KEYS, validate_top_level_keys
from advbench.runs import Run
from advbench.runtime.seeding import seed_everything


def prepare_run(
    task: Callable[..., Any],
    config: dict[str, Any],
    hydra_config: DictConfig,
    directory: Path,
    fingerprint: Fingerprint,
    previous_directories: Sequence[Path],
    assign_device: Callable[[str, int], str] | None = None,
) -> tuple[Run, dict[str, Any]]:
    """Validate all of `config`, converting its values in place, and only then build objects.

    `assign_device` maps the settings `device` and `devices` to the run's device. The config, which
    identifies the run when it is resumed, keeps the setting.

    Returns:
        The run, which is not entered yet, and the task's other keyword arguments. Those are built
        in the order of its signature, so a task lists its cheap arguments before its models.
    """
    parameters = get_signature(task).parameters
    validate_top_level_keys(config, hydra_config, parameters)
    names = [name for name in parameters if name in config]
    import_user_code(config, fingerprint)
    config |= validate_arguments(Run, {key: config[key] for key in RUN_KEYS}, "")
    config |= validate_arguments(task, {name: config[name] for name in names}, "")
    config["logger"] = validate_node(config["logger"], "logger.")

    run_options = {key: config[key] for key in RUN_KEYS}
    if assign_device:
        run_options["device"] = assign_device(config["device"], config["devices"])
    run = Run(
        directory,
        config=config,
        tracker=_instantiate_node("logger", config["logger"]),
        fingerprint=fingerprint,
        previous_directories=previous_directories,
        **run_options,
    )
    run.check_directory_available()
    seed_everything(run.seed)
    arguments = {}
    for name in names:
        with trace_user_code(config[name], fingerprint):
            arguments[name] = _instantiate_node(name, config[name])
        validate_task_argument(name, arguments[name], parameters[name].annotation)
    return run, arguments


def _instantiate_node(key: str, node: Any) -> Any:
    """Build the config `node`, and raise a target's own error with `key` as its prefix."""
    if isinstance(node, list):
        return [_instantiate_node(f"{key}.{index}", entry) for index, entry in enumerate(node)]
    try:
        return instantiate({"value": node}, _convert_="all")["value"]
    except InstantiationException as error:
        cause = error.__cause__ or error
        if isinstance(cause, ConfigError):
            raise ConfigError(f"{key}.{cause.key}", cause.problem) from cause
        # Without a frame of the target's own, the call itself failed.
        if isinstance(cause, TypeError) and len(traceback.extract_tb(cause.__traceback__)) == 1:
            problem = f"cannot be called with these arguments: {get_first_line(cause)}"
            raise ConfigError(f"{key}._target_", problem) from cause
        raise cause from None
