"""Errors for settings that the rest of the config leaves without effect."""

from collections.abc import Mapping
from typing import Any

from advbench.errors import check_argument


def reject_unused(key: str, value: Any, default: Any, reason: str) -> None:
    """Raise unless `value` is its `default`. `reason` completes "it has no effect ...".

    Mappings are compared by entry, so that the error names the entry's key.
    """
    if isinstance(default, Mapping):
        for name, entry_default in default.items():
            reject_unused(f"{key}.{name}", value[name], entry_default, reason)
    else:
        check_argument(value == default, key, f"it has no effect {reason}; remove it")
