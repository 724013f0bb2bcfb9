"""Turn the value of `model.module` into a network."""

import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from advbench.errors import ConfigError, check_argument, get_first_line


def build_network(module: Any, arguments: Mapping[str, Any]) -> Callable[..., Any]:
    """Call `module` with `arguments` if it is a class or a factory; a network is returned as it is.

    A function is a factory if it gets `arguments` or needs none, and otherwise maps images to
    scores. A string is the dotted path of any of these.
    """
    if isinstance(module, str):
        try:
            module = pkgutil.resolve_name(module)
        except (ImportError, AttributeError, ValueError) as error:
            problem = f"cannot import {module}: {get_first_line(error)}"
            raise ConfigError("module", problem) from error
    # The launcher passes the object at a dotted path as an empty partial.
    if isinstance(module, partial) and not module.args and not module.keywords:
        module = module.func
    is_function = inspect.isroutine(module) or isinstance(module, partial)
    is_factory = is_function and (arguments or _find_binding_error(module, {}) is None)
    if not (inspect.isclass(module) or is_factory):
        check_argument(not arguments, "arguments", "requires a class or factory in model.module")
        return module
    if binding_error := _find_binding_error(module, arguments):
        name = getattr(module, "__name__", "model.module")
        raise ConfigError(
            "arguments", f"{name}: {binding_error}; set each as +model.arguments.NAME=VALUE"
        )
    return module(**arguments)


def _find_binding_error(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str | None:
    try:
        inspect.signature(function, annotation_format=Format.FORWARDREF).bind(**arguments)
    except (TypeError, ValueError) as error:
        return str(error)
    return None
