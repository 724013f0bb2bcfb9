"""Which config values and files are secret, and how they are kept out of all other output."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from advbench.io.atomic import write_atomically

# "personal" data stays in the run directory. "secret" data is also kept off its pages.
Sensitivity = Literal["public", "personal", "secret"]

REDACTED = "<redacted>"
SECRET_FILE_MODE = 0o600
SECRET_DIRECTORY_MODE = 0o700
# These keys take the path of a secret. Any other value may be the secret itself.
SECRET_FILE_KEY = re.compile(r"(^|\.)(key_file|trigger_file|secret|data\.keys)$")
DATA_FILE_NAME = re.compile(r".+\.(json|txt|csv|np[yz]|h5|hdf5|mat)", re.IGNORECASE)
# `data.keys` also takes the name of an array. An AES-128 key has 16 characters or more.
ARRAY_NAME = re.compile(r"[A-Za-z_/][\w/]{0,14}")
# Such as the settings of a user's own logger or model loader.
CREDENTIAL_KEY = re.compile(r"(^|\.)(password|api_key|((hf|api|auth|access)_)?token)$")
MIN_CREDENTIAL_LENGTH = 8
# An experiment lists further keys under this one. Their values are always secret.
DECLARATION_KEY = "_secrets_"
# The values of the keys that are listed under this one stay in the run directory.
PERSONAL_DECLARATION_KEY = "_personal_"
# OmegaConf's missing value, and its interpolations.
PLACEHOLDER = re.compile(r"\?\?\?|\$\{[\w.]+\}")


def write_secret_file(path: Path | str, *, overwrite: bool = True) -> AbstractContextManager[Path]:
    """`write_atomically`, for a file that only its owner may read."""
    return write_atomically(path, mode=SECRET_FILE_MODE, overwrite=overwrite)


def redact_personal_values(config: Mapping[str, Any]) -> Any:
    """A copy of `config` for a tracker."""
    return Redactor({DECLARATION_KEY: config.get(PERSONAL_DECLARATION_KEY)}).redact_config(config)


class Redactor:
    """Removes the secret values of one config from that config, and from any text."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._declared_keys = frozenset(config.get(DECLARATION_KEY) or ())
        self._spellings: set[str] = set()
        self.add_value("", config)

    def add_value(self, key: str, value: Any, *, spelling: str = "") -> None:
        """Find the secrets in `value`, which is at the dotted `key` and was typed as `spelling`."""
        if self.is_secret(key, value):
            self._spellings |= _get_spellings(str(value)) | _get_spellings(spelling)
        elif isinstance(value, Mapping):
            for name, child in value.items():
                self.add_value(_join(key, name), child)
        elif isinstance(value, list):
            for entry in value:
                self.add_value(key, entry)

    def add_arguments(self, arguments: Iterable[str]) -> None:
        """Find the secrets in `key=value` arguments, also where the shell split them at spaces."""
        is_continuation = False
        for argument in arguments:
            key, equals, value = argument.partition("=")
            if equals:
                is_continuation = self.is_secret(key.lstrip("+"), value)
            if is_continuation and not argument.startswith("-"):
                text = value if equals else argument
                self._spellings |= _get_spellings(text) | _get_spellings(text.replace("'", r"\'"))

    def has_secrets(self) -> bool:
        return bool(self._spellings)

    def is_secret(self, key: str, value: object) -> bool:
        """Whether `value` must be redacted under the dotted config key `key`."""
        text = str(value)
        if value is None or isinstance(value, bool) or PLACEHOLDER.fullmatch(text):
            return False
        if key in self._declared_keys:
            return True
        if CREDENTIAL_KEY.search(key):
            return len(text) >= MIN_CREDENTIAL_LENGTH
        if not SECRET_FILE_KEY.search(key) or DATA_FILE_NAME.fullmatch(text):
            return False
        is_array_name = key.endswith("data.keys") and ARRAY_NAME.fullmatch(text)
        # Unlike Path.exists, os.path.exists accepts any string.
        return not (is_array_name or os.path.exists(os.path.expanduser(text)))  # noqa: PTH110

    def redact_config(self, node: Any, key: str = "") -> Any:
        """A copy of the config `node`, which is at the dotted `key`, without secret values."""
        if self.is_secret(key, node):
            return REDACTED
        if isinstance(node, Mapping):
            return {name: self.redact_config(node[name], _join(key, name)) for name in node}
        if isinstance(node, list):
            return [self.redact_config(entry, key) for entry in node]
        return self.redact(node)

    def redact(self, content: Any) -> Any:
        """A copy of a string, or of nested dicts and lists, without the secret values."""
        if not self._spellings:
            return content
        if isinstance(content, str | Path):
            longest_first = sorted(self._spellings, key=len, reverse=True)
            pattern = rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)"
            return re.sub(pattern, REDACTED, str(content))
        if isinstance(content, Mapping):
            return {key: self.redact(value) for key, value in content.items()}
        if isinstance(content, list | tuple):
            return [self.redact(entry) for entry in content]
        return content


def _join(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)


def _get_spellings(text: str) -> set[str]:
    """The strings in which a message may quote the value `text`: as typed, or as a path."""
    if not text.strip(" '\""):
        return set()
    path = Path(os.path.expanduser(text))
    # A short directory name, such as "images", is also a word of ordinary messages.
    if os.path.isdir(path) and re.fullmatch(r"\w{1,11}|\W*", str(path)):  # noqa: PTH112
        return set()
    spellings = {text, str(path), str(path.absolute())}
    if os.path.isfile(path):  # noqa: PTH113
        spellings.add(path.name)
    return spellings
