"""Display strings of a metric, for pages and the terminal."""

from collections.abc import Mapping
from typing import Any

CAVEAT_LABELS = {
    "model_labels": "on the model's own labels",
    "untested_samples": "some samples untested",
    "synthetic_training_data": "trained on synthetic data",
    "score_based_only": "score-based attack only",
}


def format_caveats(metric: Mapping[str, Any]) -> str:
    """What qualifies an entry of `metrics.json`; empty for a plain measurement."""
    return "; ".join(CAVEAT_LABELS.get(name, str(name)) for name in metric.get("caveats") or ())


def format_count(metric: Mapping[str, Any]) -> str:
    """The sample count, and the subject count where the interval rests on that."""
    subject_count = metric.get("subject_count")
    if subject_count is None:
        return str(metric["n"])
    return f"{metric['n']} ({subject_count} {'subject' if subject_count == 1 else 'subjects'})"


def format_metric(metric: Mapping[str, Any]) -> tuple[str, str]:
    """The value and the interval of an entry of `metrics.json`."""
    format_number = _format_percentage if metric.get("unit") == "fraction" else "{:.4g}".format
    value = "n/a" if metric["value"] is None else format_number(metric["value"])
    return value, " to ".join(map(format_number, metric.get("ci95") or ()))


def _format_percentage(fraction: float) -> str:
    """With as many digits as keep a value strictly between 0% and 100%."""
    digits = 1
    while 0 < fraction < 1 and round(100 * fraction, digits) in (0, 100):
        digits += 1
    return f"{fraction:.{digits}%}"
