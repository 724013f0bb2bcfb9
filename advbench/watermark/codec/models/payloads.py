"""The config key `payload`."""

import re
from numbers import Integral

from advbench.errors import check_argument
from advbench.watermark.codec.models.interface import MAX_PAYLOAD


def is_payload(value: object) -> bool:
    """Whether `value` is a Python or NumPy integer from 0 to MAX_PAYLOAD."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        return False
    return 0 <= int(value) <= MAX_PAYLOAD


def parse_payload(value: object) -> int:
    """An integer, or its text in decimal ("007" is 7) or hexadecimal ("0x11" is 17). None is 0.

    A float is rejected even if it is whole, since it may be a rounded identifier.
    """
    number = 0 if value is None else value
    if isinstance(value, str) and re.fullmatch("[0-9]{1,20}|0x[0-9a-f]+", value.lower()):
        number = int(value, 16 if "x" in value.lower() else 10)
    problem = f"{value!r} is not an integer from 0 to {MAX_PAYLOAD}"
    check_argument(is_payload(number), "payload", problem)
    assert isinstance(number, Integral)
    return int(number)
