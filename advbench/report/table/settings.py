"""The keys by which runs are filtered and grouped, and the display and order of their values."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

from advbench.errors import check_argument, suggest_name
from advbench.report.run_summary import RunSummary

NULL = "null"
RUN_KEY = "run"
HASH_SUFFIX = "_hash"
HASH_LENGTH = 12
# A budget with more characters than this is displayed as a fraction of 255, if it is one.
MAX_DECIMAL_LENGTH = 6
# The keys that define what is measured: the threat model and the data.
MEASUREMENT_KEY = re.compile(
    r"((attack|attacks\.\w+)\.)?(eps|norm|targeted|target_class|quantize)"
    r"|data\.(path|name|limit|split)|data_hash"
)


def add_derived_settings(run: RunSummary) -> RunSummary:
    """A copy whose settings also have `experiment`, `run`, and hashes such as `weights_hash`."""
    settings = {"experiment": run.experiment}
    settings |= {key: _format_budget(key, value) for key, value in run.settings.items()}
    if "attack" in settings:  # WorstCase is untargeted, and has no such config key.
        settings.setdefault("attack.targeted", "false")
    for label, hashes in run.comparability_hashes.items():
        if hashes:
            key = label.lower().replace(" ", "_") + HASH_SUFFIX
            settings[key] = "+".join(sha256[:HASH_LENGTH] for sha256 in hashes.split("+"))
    return replace(run, settings=settings | {RUN_KEY: run.name})


def get_values(run: RunSummary, keys: Iterable[str]) -> tuple[str, ...]:
    """An absent key is null, as in a run that predates the key."""
    return tuple(run.settings.get(key, NULL) for key in keys)


def get_group(key: str) -> str:
    return key.partition(".")[0]


def collect_keys(runs: Iterable[RunSummary]) -> list[str]:
    return [*dict.fromkeys(key for run in runs for key in run.settings)]


def find_differing_keys(runs: Sequence[RunSummary], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if len({run.settings.get(key, NULL) for run in runs}) > 1]


def is_determined_by(runs: Sequence[RunSummary], key: str, axis_keys: Sequence[str]) -> bool:
    """Whether all `runs` that agree in `axis_keys` also agree in `key`."""
    label_count = len({get_values(run, axis_keys) for run in runs})
    return label_count == len({get_values(run, [*axis_keys, key]) for run in runs})


def select_measurement_keys(
    runs: Sequence[RunSummary], keys: Iterable[str], axis_keys: Sequence[str]
) -> list[str]:
    """Those of `keys` that define what is measured, and that `axis_keys` do not display."""
    data_keys = [key for key in axis_keys if get_group(key) == "data"]

    def is_displayed(key: str) -> bool:
        if key == "data_hash" and data_keys and is_determined_by(runs, key, data_keys):
            return True
        # This includes an interpolated copy, as `attack.eps` may be of `eps`.
        copies = (axis for axis in axis_keys if axis == key or axis.endswith(f".{key}"))
        return any(all(get_values(r, [a]) == get_values(r, [key]) for r in runs) for a in copies)

    return [key for key in keys if MEASUREMENT_KEY.fullmatch(key) and not is_displayed(key)]


def validate_keys(argument: str, keys: Iterable[str], runs: Iterable[RunSummary]) -> None:
    """Raise a `ConfigError` for `argument` if no run has one of `keys`."""
    known_keys = collect_keys(runs)
    for key in keys:
        candidates = [known for known in known_keys if known.endswith(f".{key}")]
        hint = suggest_name(key, known_keys)
        if candidates:
            hint = f"did you mean {' or '.join(candidates)}?"
        check_argument(key in known_keys, argument, f"no run has the key {key}; {hint}")


def parse_number(text: str) -> float | None:
    """The value of a decimal or of a fraction such as 8/255; None for other text."""
    numerator, slash, denominator = text.partition("/")
    try:
        number = float(numerator) / float(denominator if slash else 1)
    except ValueError, ZeroDivisionError:
        return None
    return number if math.isfinite(number) else None


def sort_labels(labels: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The distinct `labels`: numbers by value, then text in natural order."""

    def get_sort_key(text: str) -> tuple[float, str, str]:
        number = parse_number(text)
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold())
        return math.inf if number is None else number, padded, text

    return sorted(set(labels), key=lambda label: [*map(get_sort_key, label)])


def _format_budget(key: str, text: str) -> str:
    """Also the budgets that `RunSummary` leaves as decimals, such as 64/255 and 0.5/255."""
    if not key.endswith(("eps", "alpha")) or len(text) <= MAX_DECIMAL_LENGTH or "/" in text:
        return text
    if not (number := parse_number(text)):
        return text
    numerator = float(Fraction(255 * number).limit_denominator(100))
    is_fraction = math.isclose(numerator, 255 * number, rel_tol=1e-10)
    return f"{numerator:.12g}/255" if is_fraction and round(numerator, 2) == numerator else text
