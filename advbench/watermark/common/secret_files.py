"""Small JSON files that hold a secret. An error names the invalid field, but never its value."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from advbench.errors import ConfigError, check_argument
from advbench.io.secrecy import write_secret_file


class _FieldError(Exception):
    """Its message holds the name of a field and no value, so it is safe to display."""


class _Fields(dict[str, Any]):
    """A JSON object whose missing keys raise `_FieldError`."""

    def __missing__(self, name: str) -> NoReturn:
        raise _FieldError(f'the field "{name}" is missing')


def check_field(is_valid: object, name: str) -> None:
    """In the `build` function of `read_secret`, reject the field `name` unless `is_valid`."""
    if not is_valid:
        raise _FieldError(f'the field "{name}" is invalid')


def read_hex_field(fields: dict[str, Any], name: str, byte_count: int) -> bytes:
    """In the `build` function of `read_secret`, decode a field of exactly `byte_count` bytes."""
    text = fields[name]
    check_field(isinstance(text, str) and re.fullmatch(f"[0-9a-f]{{{2 * byte_count}}}", text), name)
    return bytes.fromhex(text)


def write_secret(path: Path | str, format_header: dict[str, Any], content: dict[str, Any]) -> None:
    """Write `content` under `format_header`, with mode 0600. Never overwrites a file."""
    with write_secret_file(path, overwrite=False) as temporary_path:
        temporary_path.write_text(json.dumps({"advbench": format_header, **content}, indent=2))


def resolve_secret_file(path: Path | str, key: str) -> Path:
    """The existing file that the config key `key` names.

    The error does not quote `path`, because a value that is not a file may be the secret itself.
    """
    expanded_path = Path(os.path.expanduser(path))
    problem = "there is no such file; give the path of the file, not the secret that it holds"
    check_argument(expanded_path.is_file(), key, problem)
    return expanded_path


def read_secret[Secret](
    path: Path | str,
    format_headers: Sequence[dict[str, Any]],
    build: Callable[[dict[str, Any]], Secret],
    *,
    kind: str,
    max_bytes: int,
) -> Secret:
    """Read a file that `write_secret` wrote.

    Args:
        path: The JSON file.
        format_headers: The accepted kinds and format versions.
        build: Converts the file's fields to the secret, and validates them with `check_field`.
        kind: Such as "key". Errors call the file `KIND.json`, and have the key `KIND_file`.
        max_bytes: The file size limit.
    """
    key = f"{kind}_file"
    path = resolve_secret_file(path, key)
    byte_count = path.stat().st_size
    problem = f"{path} has {byte_count:,} bytes; a {kind}.json has {max_bytes:,} at most"
    check_argument(byte_count <= max_bytes, key, problem)
    try:
        fields = json.loads(path.read_bytes(), object_hook=_Fields)
        if fields["advbench"] in format_headers:
            return build(fields)
        cause = 'the field "advbench" states another kind or format_version'
    except _FieldError as error:
        cause = str(error)
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at line {error.lineno}, column {error.colno}"
    except RecursionError:
        cause = "the JSON is nested too deeply"
    except ValueError, LookupError, TypeError:
        cause = "its content is invalid"
    # Raised outside the handlers, so that it does not chain an error that may quote the secret.
    raise ConfigError(key, f"{path} is damaged, or is not this version's {kind}.json: {cause}")
