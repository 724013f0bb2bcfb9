from dataclasses import dataclass

import numpy as np
import pytest

from advbench.errors import ConfigError
from advbench.launch.config_validation import validate_arguments
from advbench.validation import OpenUnitInterval, PositiveInt, validate_ranges


@validate_ranges
@dataclass(frozen=True)
class Config:
    count: PositiveInt | None = None
    rate: OpenUnitInterval = 0.5
    sizes: list[PositiveInt] | None = None


@pytest.mark.parametrize(
    ("key", "value"),
    [("count", 0), ("count", 2.5), ("rate", 1), ("rate", float("nan")), ("sizes", [3, -1])],
)
def test_python_and_the_launcher_reject_the_same_values(key, value):
    with pytest.raises(ConfigError) as from_python:
        Config(**{key: value})
    with pytest.raises(ConfigError) as from_launcher:
        validate_arguments(Config, {key: value}, "group.")
    assert (from_python.value.key, from_launcher.value.key) == (key, f"group.{key}")


def test_positional_arguments_are_checked_and_valid_ones_are_unchanged():
    with pytest.raises(ConfigError) as caught:
        Config(None, 0)
    assert caught.value.key == "rate"
    assert type(Config(np.int64(3)).count) is np.int64
    assert validate_arguments(Config, {"rate": "1/4"}, "") == {"rate": 0.25}
