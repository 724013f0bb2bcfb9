"""Let users type paths as they are, although Hydra's grammar rejects or misreads many."""

import os
import re
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from advbench.errors import ConfigError, InputError

# Values of these keys are never numbers, lists or functions.
PATH_KEY = re.compile(
    r"(^|[._+])(path|dir|file|checkpoint|secret|data\.(traces|inputs|labels|keys))$|^\+*baseline$"
)
# These keys also take a list of paths in brackets, and a sweep takes several such lists.
PATH_LIST_KEYS = ("data.path",)
PATH_LIST = r"""\[((?:'[^']*'|"[^"]*"|[^][])*+)\]"""
PATH_LISTS = re.compile(f"{PATH_LIST}(?:,{PATH_LIST})*")
PATH_LIST_ENTRY = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,\s][^,]*)""")
# Values of these keys are text. Hydra would read the hexadecimal digits 12e3 as a number.
TEXT_KEYS = ("commitment",)
# The `_target_` of a node that is null by default, where Hydra would require a plus sign.
OPTIONAL_TARGET_KEYS = ("watermark._target_",)
SWEEP_ONLY_KEY = re.compile(r"hydra[./](sweep|sweeper|launcher)(\.|$)")


def validate_mode_overrides(overrides: Iterable[str], *, is_sweep: bool) -> None:
    """Reject the overrides that Hydra would ignore in this mode."""
    keys = [override.partition("=")[0].lstrip("+") for override in overrides]
    # A script may name both directories, to serve with and without -m.
    if "hydra.run.dir" in keys and "hydra.sweep.dir" in keys:
        keys = [key for key in keys if key not in ("hydra.run.dir", "hydra.sweep.dir")]
    if is_sweep and "hydra.run.dir" in keys:
        raise ConfigError("hydra.run.dir", "a sweep (-m) does not use it; set hydra.sweep.dir")
    for key in keys:
        if not is_sweep and SWEEP_ONLY_KEY.match(key):
            alternative = "set hydra.run.dir" if key == "hydra.sweep.dir" else "remove it"
            raise ConfigError(key, f"only a sweep uses it; add -m, or {alternative}")


def quote_override(argument: str, *, is_sweep: bool) -> str:
    """Quote the value of `key=value` where Hydra would not take it as typed."""
    key, equals, value = argument.partition("=")
    if key in OPTIONAL_TARGET_KEYS and equals:
        return quote_override(f"++{argument}", is_sweep=is_sweep)
    if argument.startswith("-") or not equals or _is_quoted(value) or value == "null":
        return argument
    is_path = bool(PATH_KEY.search(key))
    if is_path and not value:
        raise InputError(f"{key}: the path is empty")
    is_path_list = key.lstrip("+") in PATH_LIST_KEYS and PATH_LISTS.fullmatch(value)
    if is_path_list and not os.path.lexists(value):
        return f"{key}={','.join(map(_quote_path_list, re.findall(PATH_LIST, value)))}"
    is_text = is_path or (key.lstrip("+") in TEXT_KEYS and "${" not in value)
    if not is_text and (_is_parsable(argument) or value.startswith(("[", "{"))):
        return argument
    is_value_list = is_sweep and not (is_path and os.path.lexists(os.path.expanduser(value)))
    values = value.split(",") if is_value_list else [value]
    if is_path:
        values = [_escape_path(text) for text in values]
    quoted = (QuotedString(text, Quote.single).with_quotes() for text in values)
    return f"{key}={','.join(quoted)}"


def _quote_path_list(text: str) -> str:
    """Quote each comma-separated path of `text` that has no quotes yet, and add the brackets."""
    entries = (entry.strip() for entry in PATH_LIST_ENTRY.findall(text))
    quoted = (
        entry
        if _is_quoted(entry)
        else QuotedString(_escape_path(entry), Quote.single).with_quotes()
        for entry in entries
    )
    return f"[{','.join(quoted)}]"


def _escape_path(text: str) -> str:
    """Expand `~`. In the name of something that exists, `${` is no interpolation."""
    path = os.path.expanduser(text)
    return path.replace("${", r"\${") if os.path.lexists(path) else path


def _is_quoted(value: str) -> bool:
    return value[:1] in ("'", '"') and _is_parsable(f"key={value}")


def _is_parsable(argument: str) -> bool:
    try:
        OverridesParser.create().parse_override(argument)
    except HydraException:
        return False
    return True
