"""Range constraints on arguments, which are declared in annotations and checked by pydantic."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

from annotated_types import Ge, Gt, Interval

from advbench.errors import ConfigError

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

PositiveInt = Annotated[int, Ge(1)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
UnitInterval = Annotated[float, Interval(ge=0, le=1)]
OpenUnitInterval = Annotated[float, Interval(gt=0, lt=1)]

BOUND_MESSAGES = {
    "greater_than_equal": "use {ge:g} or more",
    "greater_than": "use more than {gt:g}",
    "less_than_equal": "use {le:g} or less",
    "less_than": "use less than {lt:g}",
}


def validate_ranges[Target: Callable[..., Any]](target: Target) -> Target:
    """Decorate a function or class so that it checks each argument with an `Annotated` type.

    Arguments are passed on unchanged. A dataclass needs the decorator above `@dataclass`, and
    each of its subclasses needs its own.

    Raises:
        ConfigError: On a call, with the name of the argument that is out of range.
    """
    if isinstance(target, type):
        target.__init__ = validate_ranges(target.__init__)  # type: ignore[misc]
        return target

    @wraps(target)
    def call_validated(*arguments: Any, **keywords: Any) -> Any:
        positional_names, adapters = _inspect_parameters(target)
        values = dict(zip(positional_names, arguments, strict=False)) | keywords
        for name, adapter in adapters.items():
            if name in values:
                _validate_value(name, values[name], adapter)
        return target(*arguments, **keywords)

    return call_validated  # type: ignore[return-value]


def describe_bound_violation(error: ValidationError) -> str | None:
    """The problem in advbench's wording if `error` is about a numeric bound, else None."""
    for details in error.errors():
        if template := BOUND_MESSAGES.get(details["type"]):
            return f"{details['input']} is out of range; {template.format(**details['ctx'])}"
    return None


def _validate_value(name: str, value: Any, adapter: TypeAdapter[Any]) -> None:
    try:
        adapter.validate_python(value)
    except ValueError as error:
        problem = describe_bound_violation(error)  # type: ignore[arg-type]
        message = error.errors()[0]["msg"].lower()  # type: ignore[attr-defined]
        raise ConfigError(name, problem or f"{value!r} is invalid: {message}") from None


@cache
def _inspect_parameters(
    function: Callable[..., Any],
) -> tuple[list[str], dict[str, TypeAdapter[Any]]]:
    """The names of the positional parameters, and a validator for each constrained parameter."""
    from pydantic import TypeAdapter

    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    positional_names = [name for name, p in parameters.items() if p.kind < p.VAR_POSITIONAL]
    adapters = {
        name: TypeAdapter(parameter.annotation)
        for name, parameter in parameters.items()
        if _has_constraint(parameter.annotation)
    }
    return positional_names, adapters


def _has_constraint(annotation: Any) -> bool:
    return get_origin(annotation) is Annotated or any(map(_has_constraint, get_args(annotation)))
