"""A hash of a secret key that can be published, to prove later that the key is not a new one."""

import hashlib
import re

from advbench.errors import ConfigError, check_argument

SALT_BYTES = 32


def compute_commitment(domain: str, key_material: bytes, salt: bytes) -> str:
    """The hexadecimal SHA-256 of `domain`, a zero byte, `key_material` and `salt`.

    `salt` is secret, so that even a short key cannot be found by brute force. It has SALT_BYTES
    bytes, so that no other split of the hashed bytes is valid.
    """
    return hashlib.sha256(domain.encode() + b"\0" + key_material + salt).hexdigest()


def check_commitment(expected: str, actual: str | None) -> None:
    """Raise a `ConfigError` unless `expected`, in either letter case, is the key's commitment.

    Args:
        expected: The value of the config key `commitment`. No message quotes it, because a key
            has the same form.
        actual: The commitment of the key. None for a key without a salt.
    """
    expected = expected.strip().lower()
    problem = "it must be the 64 hexadecimal digits that embedding printed, quoted in a YAML file"
    check_argument(re.fullmatch("[0-9a-f]{64}", expected), "commitment", problem)
    if actual is None:
        raise ConfigError(
            "commitment",
            "key_file has format_version 1, which has no salt and therefore no commitment; "
            "remove commitment=",
        )
    check_argument(
        expected == actual,
        "commitment",
        f"it does not match key_file, whose commitment is {actual}; use the key that was "
        "committed to",
    )
