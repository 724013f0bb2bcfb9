"""Validate a config against the signatures of its `_target_`s, before anything is built."""

import inspect
import os
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from hydra.utils import get_object
from pydantic import ConfigDict, TypeAdapter, ValidationError

from advbench.errors import ConfigError, get_first_line, suggest_name
from advbench.validation import describe_bound_violation

HYDRA_KEYS = {"_target_", "_partial_", "_args_", "_convert_", "_recursive_"}
# Values are converted to these types, and to unions, lists and literals of them.
PRIMITIVE_TYPES: dict[Any, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number such as 0.03 or 8/255",
    str: "a string",
    Path: "a path",
    NoneType: "null",
}
PYDANTIC_CONFIG = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


def import_target(node: dict[str, Any], prefix: str) -> Callable[..., Any]:
    """The class or function that `node` names. `prefix` is the node's key with a trailing dot."""
    name = str(node["_target_"])
    try:
        target = get_object(name)
    except (ImportError, ValueError) as error:
        cause = get_first_line(error.__cause__ or error)
        raise ConfigError(f"{prefix}_target_", f"cannot import {name}: {cause}") from error
    if not callable(target):
        raise ConfigError(f"{prefix}_target_", f"{name} is not a class or function")
    return target


def validate_node(node: Any, prefix: str) -> Any:
    """A copy of `node` with each value converted to the type that its target declares."""
    if isinstance(node, list):
        return [validate_node(item, f"{prefix}{index}.") for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if "_target_" not in node:
        return {key: validate_node(value, f"{prefix}{key}.") for key, value in node.items()}
    target = import_target(node, prefix)
    arguments = {key: value for key, value in node.items() if key not in HYDRA_KEYS}
    is_complete = not (node.get("_partial_") or node.get("_args_"))
    return node | validate_arguments(target, arguments, prefix, is_complete=is_complete)


def validate_arguments(
    target: Callable[..., Any], arguments: dict[str, Any], prefix: str, *, is_complete: bool = False
) -> dict[str, Any]:
    """The converted keyword `arguments`. With `is_complete`, a missing one is an error too."""
    parameters, accepts_any_name = _collect_parameters(target)
    converted = {}
    for name, value in arguments.items():
        parameter = parameters.get(name)
        if parameter is None and not accepts_any_name:
            suggestion = suggest_name(name, parameters) if parameters else "it takes none"
            raise ConfigError(prefix + name, f"{target.__name__} has no such key; {suggestion}")
        converted[name] = validate_node(value, f"{prefix}{name}.")
        # `size: int = None` is common in users' classes, so a default of None always passes.
        if parameter and not (value is None and parameter.default is None):
            converted[name] = _convert_value(converted[name], parameter.annotation, prefix + name)
    for name, parameter in parameters.items():
        if is_complete and name not in arguments and parameter.default is parameter.empty:
            problem = f"{target.__name__} is called once, to build the object, and needs it"
            raise ConfigError(prefix + name, f"{problem}; add +{prefix}{name}=...")
    return converted


def validate_task_argument(key: str, value: Any, annotation: Any) -> None:
    """Check a built object against the advbench or torch class that its task declares."""
    members = _get_union_members(annotation)
    if not all(isinstance(member, type) for member in members):
        return
    packages = {member.__module__.partition(".")[0] for member in members}
    is_config_value = isinstance(value, (*PRIMITIVE_TYPES, dict, list))
    # Apart from torch modules, any object with the same methods is accepted.
    is_checked = "torch" in packages or (is_config_value and "advbench" in packages)
    if is_checked and not isinstance(value, members):
        expected = " or ".join(member.__name__ for member in members if member is not NoneType)
        actual = "null" if value is None else f"a value of type {type(value).__name__}"
        raise ConfigError(key, f"expected {expected}, but the config gives {actual}")


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature, with those annotations evaluated that can be."""
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # Annotations that only a type checker can resolve stay unchecked.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    except ValueError:  # A built-in function may have no signature.
        return inspect.signature(lambda *args, **kwargs: None)


def _collect_parameters(target: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters, and whether any name passes. A class's `**kwargs` go to its bases."""
    bases = [base for base in getattr(target, "__mro__", ())[1:-1] if "__init__" in vars(base)]
    collected: dict[str, inspect.Parameter] = {}
    for function in (target, *bases):
        parameters = get_signature(function).parameters.values()
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                continue
            # The class itself may supply an argument that its base requires.
            if function is not target and parameter.default is parameter.empty:
                parameter = parameter.replace(default=None)
            collected.setdefault(parameter.name, parameter)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            return collected, False
    return collected, True


def _convert_value(value: Any, annotation: Any, key: str) -> Any:
    if not _is_primitive(annotation) or (isinstance(value, dict) and "_target_" in value):
        return value
    members = _get_union_members(annotation)
    if isinstance(value, bool) and bool not in members:
        raise ConfigError(key, f"{str(value).lower()} is not {_describe_type(annotation)}")
    if isinstance(value, str) and float in members and str not in members:
        with suppress(ValueError, ArithmeticError):  # Pydantic rejects what is not a fraction.
            numerator, slash, denominator = value.partition("/")
            value = float(Fraction(numerator) / Fraction(denominator if slash else 1))
    if Path in members and isinstance(value, str):
        return Path(os.path.expanduser(value))
    try:
        return TypeAdapter(annotation, config=PYDANTIC_CONFIG).validate_python(value)
    except ValidationError as error:
        type_problem = f"{'null' if value is None else value} is not {_describe_type(annotation)}"
        raise ConfigError(key, describe_bound_violation(error) or type_problem) from None


def _strip_constraints(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _get_union_members(annotation: Any) -> tuple[Any, ...]:
    annotation = _strip_constraints(annotation)
    members = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    return tuple(map(_strip_constraints, members))


def _is_primitive(annotation: Any) -> bool:
    annotation = _strip_constraints(annotation)
    if get_origin(annotation) in (Union, list):
        return all(map(_is_primitive, get_args(annotation)))
    return annotation in [*PRIMITIVE_TYPES] or get_origin(annotation) is Literal


def _describe_type(annotation: Any) -> str:
    annotation = _strip_constraints(annotation)
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if get_origin(annotation) is list:
        return f"a list in brackets, each entry {_describe_type(arguments[0])}"
    return PRIMITIVE_TYPES.get(annotation) or ", or ".join(map(_describe_type, arguments))
