"""Errors that the user can fix. The command line prints them as one line, with no traceback."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches

MAX_LISTED_NAMES = 24
OUT_OF_MEMORY_PATTERNS = (
    "OutOfMemoryError",
    "DefaultCPUAllocator",
    "std::bad_alloc",
    "MPS backend out of",
)


class InputError(ValueError):
    """A file, model or config value that cannot give a valid result."""


class ConfigError(InputError):
    """An invalid value of the argument `key`. The launcher prefixes `key` with its config path."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


def check_argument(condition: object, key: str, problem: str) -> None:
    """Raise `ConfigError(key, problem)` unless `condition` is true."""
    if not condition:
        raise ConfigError(key, problem)


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """The end of an error message: the closest match of a mistyped `name`, or the choices."""
    choices = sorted(known_names)
    if matches := get_close_matches(name.lower(), choices, n=1):
        return f"did you mean {matches[0]}?"
    ellipsis = ", ..." if len(choices) > MAX_LISTED_NAMES else ""
    return f"choose from {', '.join(choices[:MAX_LISTED_NAMES])}{ellipsis}"


def get_first_line(error: BaseException) -> str:
    """The first line of the message of `error`, or its type's name if it has none."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def format_error(error: BaseException) -> str:
    """One line for `error`, with its type unless the message was written for users."""
    if description := describe_resource_error(error):
        return description
    line = get_first_line(error)
    type_name = type(error).__name__
    if isinstance(error, InputError | OSError) or line == type_name:
        return line
    return f"{type_name}: {line}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host or a device ran out of memory. MPS raises a plain `RuntimeError`."""
    text = f"{type(error).__name__}: {error}"
    return isinstance(error, MemoryError) or any(p in text for p in OUT_OF_MEMORY_PATTERNS)


def describe_resource_error(error: BaseException | None) -> str | None:
    """A message if `error` or one of its causes is exhausted memory or disk space, else None."""
    visited_ids = set()  # `raise cause from None` can make the chain cyclic.
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        text = f"{type(error).__name__}: {error}"
        if is_out_of_memory(error):
            return "out of memory; lower the batch size, data.limit or the model's size"
        if any(os.strerror(number) in text for number in (errno.ENOSPC, errno.EDQUOT)):
            return "the disk is full; free some space, and run the same command again"
        error = error.__cause__ or error.__context__
    return None
