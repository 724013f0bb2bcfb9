"""Turn Hydra's composition errors into a line that names the key and the likely fix."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from advbench.errors import InputError, format_error, get_first_line, suggest_name
from advbench.launch.config_groups import GROUPS, list_config_options


def format_hydra_error(error: Exception, arguments: list[str], directories: list[Path]) -> str:
    message = get_first_line(error)
    if isinstance(error, OSError) and error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    if isinstance(error, yaml.YAMLError | UnicodeDecodeError):
        return _explain_yaml_error(error, directories[0])
    if message.startswith("Config group override must be"):
        return _explain_group_value(arguments, directories) or message
    if isinstance(error, OverrideParseException):
        if "=" not in error.override:
            is_experiment = error.override in list_config_options("experiment", directories)
            fix = (
                f"did you mean experiment={error.override}?" if is_experiment else "write key=value"
            )
            return f"{error.override}: no '=' in this argument; {fix}"
        if re.match(r"(where|exclude)=.*=", error.override):
            return f"{error.override}: cannot be parsed; write each entry as KEY:VALUE"
        return f"{error.override}: cannot be parsed; close each bracket, and quote paths in lists"
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, name = str(error.missing_cfg_file).partition("/")
        suggestion = suggest_name(name, list_config_options(group, directories))
        return f"{group}: there is no {name}; {suggestion}"
    if match := re.match(r"Could not override '(.+?)'", message):
        key = match[1]
        if not any(text.startswith("experiment=") for text in arguments):
            return f"{key}: no experiment is chosen; add experiment=NAME, from `advbench --help`"
        names = [text for text in arguments if text.startswith("experiment=")][-1].split("=")[1]
        for name in names.split(","):
            known_keys = _list_known_keys([*arguments, f"experiment={name}"], directories)
            if known_keys and key not in known_keys:
                which = name if "," in names else "this experiment"
                return f"{key}: {which} has no such key; {_suggest_key(key, known_keys)}"
    if match := re.match(r"Ambiguous value for argument '(.+?)=(.*)'", message):
        key, value = match.groups()
        return f"{key}: several values; add -m to sweep over them, or write a list: {key}=[{value}]"
    if isinstance(cause := error.__cause__ or error.__context__, OmegaConfBaseException):
        problem = f"{cause.full_key}: invalid value in a config: {get_first_line(cause)}"
        return problem if not str(error) else message
    is_explained = isinstance(error, InputError | HydraException | OmegaConfBaseException)
    return message if is_explained else f"cannot compose the config: {format_error(error)}"


def _explain_yaml_error(error: Exception, config_directory: Path) -> str:
    """Hydra parses a file's text, so the error has no path; parsing each file finds it."""
    for path in sorted(config_directory.rglob("*.yaml")):
        try:
            OmegaConf.load(path)
        except UnicodeDecodeError:
            return f"{path} is not UTF-8 text; save it as that"
        except yaml.MarkedYAMLError as file_error:
            if file_error.problem == getattr(error, "problem", None) and file_error.problem_mark:
                line_number = file_error.problem_mark.line + 1
                lines = path.read_text("utf-8").splitlines()[line_number - 1 : line_number]
                problem = "a tab; use spaces" if "\t" in "".join(lines) else file_error.problem
                return f"{path}, line {line_number}: invalid YAML: {problem}"
        except yaml.YAMLError as file_error:
            return f"{path}: invalid YAML: {get_first_line(file_error)}"
        except OSError, OmegaConfBaseException:
            continue
    return f"invalid YAML: {get_first_line(error)}"


def _explain_group_value(arguments: list[str], directories: list[Path]) -> str | None:
    """For an override such as `data=null`, which gives a config group no option's name."""
    for argument in arguments:
        group, _, value = argument.lstrip("+").partition("=")
        names = list_config_options(group, directories) if group.isidentifier() else {}
        if names and not {*value.split(",")} <= names.keys():
            return f"{group}: {value} is not an option of this group; {suggest_name(value, names)}"
    return None


def _suggest_key(key: str, known_keys: set[str]) -> str:
    leaf = key.rpartition(".")[2]
    if moved := sorted(name for name in known_keys if name.rpartition(".")[2] == leaf):
        return f"did you mean {moved[0]}?"
    # With their common prefix, any two keys of a group would be similar.
    group = key.removesuffix(leaf)
    siblings = {name.removeprefix(group) for name in known_keys if group and name.startswith(group)}
    if siblings:
        return suggest_name(leaf, siblings).replace("mean ", f"mean {group}")
    return suggest_name(key, known_keys)


def _list_known_keys(arguments: list[str], directories: list[Path]) -> set[str]:
    """The keys of the config that the user's choice of groups gives."""
    groups = ("experiment", *GROUPS)
    choices = [text.split(",")[0] for text in arguments if text.partition("=")[0] in groups]
    search = f"hydra.searchpath=['file://{directories[-1]}']"
    try:
        with initialize_config_dir(str(directories[0]), version_base="1.3"):
            config = compose("config", [search, *choices])
    except HydraException:
        return set()
    return {
        *groups,
        "hydra.run.dir",
        "hydra.sweep.dir",
        *_iter_keys(OmegaConf.to_container(config)),
    }


def _iter_keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        if not key.startswith("_"):
            yield prefix + key
            yield from _iter_keys(value, f"{prefix}{key}.")
