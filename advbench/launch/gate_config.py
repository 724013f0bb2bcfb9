"""The release gate's config keys. They change no result, so they are no part of a run's config."""

from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from advbench.errors import ConfigError

if TYPE_CHECKING:
    from advbench.report.release_gate import ReleaseGate

BOUND_KEYS = ("fail_under", "fail_over")
GATE_KEYS = (*BOUND_KEYS, "baseline", "gate_metric")
GATE_EXIT_CODE = 3


def pop_gate(config: dict[str, Any]) -> ReleaseGate | None:
    """Remove the gate's keys from `config`, and build the gate if any of them is set."""
    settings = {key: value for key in GATE_KEYS if (value := config.pop(key, None)) is not None}
    if not settings:
        return None
    from advbench.launch.config_validation import validate_arguments
    from advbench.report.release_gate import ReleaseGate

    for key in BOUND_KEYS:
        if (text := str(settings.get(key))).endswith("%"):
            with suppress(ValueError):  # The validation names the key.
                settings[key] = float(Fraction(text.removesuffix("%")) / 100)
    return ReleaseGate(**validate_arguments(ReleaseGate, settings, ""))


def reject_swept_gate(arguments: list[str]) -> None:
    """Jobs that differ only in their gate share a directory, which holds one outcome."""
    overrides = [text for text in arguments if text.partition("=")[0].lstrip("+") in GATE_KEYS]
    for override in OverridesParser.create().parse_overrides(overrides):
        if override.is_sweep_override():
            problem = "one gate applies to all jobs of a sweep; give it one value"
            raise ConfigError(override.key_or_group, problem)
