"""Classification of the columns of a text table: time axes, counters and channels."""

import re

import numpy as np

from advbench.sidechannel.data.formats.csv_header import INDEX_NAMES, TIME_UNIT

# In fewer rows, a signal could increase linearly by chance.
MIN_RAMP_LENGTH = 10
# A counter may restart, as it does for each segment.
MIN_INCREMENT_FRACTION = 0.7

TIME_NAME = re.compile(r"(.*[ _])?(time|zeit|temps|tiempo|seconds?|x-axis)([ _/].*)?")
_NUMBER_SUFFIX = r"[ _]?(#|no\.?|nr\.?|num|number|id|idx|index|count)?"
SAMPLE_COUNTER_NAME = re.compile(rf"(samples?|points?){_NUMBER_SUFFIX}")
COUNTER_NAME = re.compile(rf"(samples?|points?|trace|row|counter)?{_NUMBER_SUFFIX}")
CHANNEL_NAME = re.compile(
    r"(ch|chan|channel|kanal)[ _]?(\d|[a-h]\b).*|volt(age)?s?|current|power|trig(ger)?|clock|clk"
)


def is_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column numbers the rows. "Sample" may also name a measurement."""
    if name and name in INDEX_NAMES:
        return True
    if not name or not COUNTER_NAME.fullmatch(name) or len(values) < 2:
        return False
    if not np.all(np.abs(values) < 2**53) or np.any(values % 1):
        return False
    steps = np.diff(values)
    step = np.median(steps)
    return bool(step > 0 and np.mean(steps == step) >= MIN_INCREMENT_FRACTION)


def is_time(name: str, unit: str, values: np.ndarray) -> bool:
    """Whether a column is named as a time axis. A column "t" must also be increasing."""
    if TIME_NAME.fullmatch(name) or re.fullmatch(TIME_UNIT, unit):
        return True
    return name == "t" and len(values) > 1 and bool(np.all(values[1:] > values[:-1]))


def is_ramp(values: np.ndarray) -> bool:
    """Whether `values` increase linearly, up to the rounding of printed times."""
    if len(values) < MIN_RAMP_LENGTH or not np.all(np.abs(values) < 1e100):
        return False
    linear = np.linspace(values[0], values[-1], len(values))
    span = values[-1] - values[0]
    return bool(np.all(values[1:] >= values[:-1]) and np.abs(values - linear).max() < 0.02 * span)
