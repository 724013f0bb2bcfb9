"""Choose the runs, the metric and the axes of a table."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from advbench.errors import ConfigError, check_argument, suggest_name
from advbench.report.run_summary import RunSummary
from advbench.report.table.settings import (
    HASH_SUFFIX,
    NULL,
    RUN_KEY,
    collect_keys,
    find_differing_keys,
    get_group,
    get_values,
    is_determined_by,
    parse_number,
    select_measurement_keys,
    validate_keys,
)

MODEL_KEYS = ("model.name", "model.checkpoint", "model.module")
# Of keys that separate the same runs, an earlier one names the axis.
PREFERRED_KEYS = ("attack", "tag", *MODEL_KEYS, "attack.eps", "experiment")


@dataclass(frozen=True)
class Omission:
    """A run that contributes no value. `reason` is published, and `detail` is only printed."""

    run_name: str
    reason: str
    detail: str = ""


def filter_runs(
    runs: list[RunSummary], where: Sequence[str], exclude: Sequence[str]
) -> list[RunSummary]:
    """The runs that match each key of `where`, and no entry of `exclude`."""
    required = _parse_conditions("where", where, runs)
    rejected = _parse_conditions("exclude", exclude, runs)

    def is_selected(run: RunSummary) -> bool:
        if any(run.name in names for names in rejected.values()):
            return False
        # A run without a result lacks the derived keys, and must still be reported.
        keys = [key for key in required if run.status == "finished" or key in run.settings]
        return all(run.name in required[key] for key in keys)

    selected = [*filter(is_selected, runs)]
    check_argument(selected, "where" if where else "exclude", "no run satisfies all conditions")
    return selected


def select_runs(
    runs: list[RunSummary], axis_keys: Sequence[str], metric: str | None
) -> tuple[list[RunSummary], str, list[Omission]]:
    """The finished runs that have `axis_keys` and the metric, the metric's name, and the others."""
    omissions = [Omission(r.name, r.status, r.cause) for r in runs if r.status != "finished"]
    runs = [run for run in runs if run.status == "finished"]
    if not runs:
        first = omissions[0]
        problem = f"no selected run is finished; {first.run_name} is {first.reason}: {first.detail}"
        raise ConfigError("data.path", problem)
    for key in axis_keys:
        experiments = {run.experiment for run in runs if key in run.settings}
        check_argument(experiments, "data.path", f"no finished, selected run has the key {key}")
        others = (run for run in runs if run.experiment not in experiments)
        omissions += [Omission(run.name, f"without {key}", run.experiment) for run in others]
        runs = [run for run in runs if run.experiment in experiments]
    if metric is None:
        metric, *other_headlines = sorted({run.headline for run in runs})
        names = ", ".join([metric, *other_headlines])
        problem = f"the runs have different headlines ({names}); add metric=NAME"
        check_argument(not other_headlines, "metric", problem)
    known_metrics = {name for run in runs for name in run.metrics}
    problem = f"no run has {metric}; {suggest_name(metric, known_metrics)}"
    check_argument(metric in known_metrics, "metric", problem)
    others = (run for run in runs if metric not in run.metrics)
    omissions += [Omission(run.name, f"without {metric}", run.experiment) for run in others]
    return [run for run in runs if metric in run.metrics], metric, omissions


def select_paired_runs(
    runs: list[RunSummary], metric: str, x_metric: str
) -> tuple[list[RunSummary], list[Omission]]:
    """The `runs` with a value of both metrics, and the others."""
    known_metrics = {name for run in runs for name in run.metrics}
    problem = f"no run has {x_metric}; {suggest_name(x_metric, known_metrics)}"
    check_argument(x_metric in known_metrics, "x_metric", problem)
    paired_runs = []
    omissions = []
    for run in runs:
        if x_metric not in run.metrics:
            omissions.append(Omission(run.name, f"without {x_metric}", run.experiment))
        elif any(run.metrics[name]["value"] is None for name in (metric, x_metric)):
            omissions.append(Omission(run.name, "with a null value"))
        else:
            paired_runs.append(run)
    check_argument(paired_runs, "x_metric", f"no run has a value of both {metric} and {x_metric}")
    return paired_runs, omissions


def find_compared_keys(runs: list[RunSummary], average_over: Sequence[str]) -> list[str]:
    """The keys that vary among `runs`, and in which the runs of one cell must agree."""
    ignored_keys = {"seed", RUN_KEY, *average_over}
    averaged_groups = {*map(get_group, average_over)}
    if averaged_groups & {"model", "targets"}:
        ignored_keys |= {"weights_hash", "source_weights_hash"}
    if "data" in averaged_groups:
        ignored_keys.add("data_hash")

    def is_ignored(key: str) -> bool:
        if key in ignored_keys or any(key.startswith(f"{parent}.") for parent in average_over):
            return True
        # An interpolated copy, as `attack.seed` is of `seed`.
        group, _, leaf = key.rpartition(".")
        configs = (run.settings for run in runs if key in run.settings)
        return bool(group) and all(config[key] == config.get(leaf) for config in configs)

    return [key for key in find_differing_keys(runs, collect_keys(runs)) if not is_ignored(key)]


def resolve_axes(
    runs: list[RunSummary], rows: list[str], columns: list[str], compared_keys: list[str]
) -> tuple[list[str], list[str]]:
    """The row keys and the column keys, of which an empty list is inferred from the runs."""
    rows = _expand_model_key(rows, runs)
    columns = _expand_model_key(columns, runs)
    if rows and columns:
        return rows, columns
    keys = _find_separating_keys(runs, rows + columns, compared_keys)
    # An inferred axis never hides a measurement setting. A note lists those that an explicit axis
    # determines, and the data's hash, which also depends on the model's preprocessing.
    keys += [
        key
        for key in select_measurement_keys(runs, compared_keys, rows + columns + keys)
        if not key.endswith(HASH_SUFFIX) and not is_determined_by(runs, key, rows + columns)
    ]
    if len(keys) > (1 if rows or columns else 2):
        raise ConfigError(
            "columns" if rows else "rows",
            f"cannot be inferred, as the runs differ in {', '.join(keys)}; set rows=KEY and "
            "columns=KEY, and fix the other keys with where=[KEY:VALUE]",
        )
    if rows:
        return rows, keys
    keys.sort(key=lambda key: all(parse_number(get_values(r, [key])[0]) is not None for r in runs))
    if not keys:
        has_attack = "attack" not in columns and all("attack" in run.settings for run in runs)
        keys = ["attack" if has_attack else "experiment"]
    return keys[:1], columns or keys[1:]


def _expand_model_key(keys: list[str], runs: list[RunSummary]) -> list[str]:
    """`model` alone is the loader's name, so it stands for the keys that identify a model."""
    if "model" not in keys or find_differing_keys(runs, ["model"]):
        return keys
    model_keys = find_differing_keys(runs, MODEL_KEYS)
    if not model_keys and get_values(runs[0], ["model.name"]) != (NULL,):
        model_keys = ["model.name"]
    index = keys.index("model")
    return [*keys[:index], *(model_keys or ["model"]), *keys[index + 1 :]]


def _find_separating_keys(
    runs: list[RunSummary], axis_keys: list[str], compared_keys: list[str]
) -> list[str]:
    """A minimal set of keys that, with `axis_keys`, determines all other settings."""

    def count_groups(keys: list[str]) -> int:
        return len({get_values(run, axis_keys + keys) for run in runs})

    candidates = [key for key in PREFERRED_KEYS if key in compared_keys]
    candidates += [k for k in compared_keys if k not in candidates and not k.endswith(HASH_SUFFIX)]
    keys: list[str] = []
    for key in candidates:
        if count_groups([*keys, key]) > count_groups(keys):
            keys.append(key)
    return keys


def _parse_conditions(
    argument: str, conditions: Sequence[str], runs: list[RunSummary]
) -> dict[str, set[str]]:
    """By key, the names of the `runs` that match `conditions` (`KEY:VALUE` or `KEY=VALUE`)."""
    names_by_key: dict[str, set[str]] = {}
    for condition in conditions:
        key, *remainder = re.split("[:=]", condition, maxsplit=1)
        problem = f"{condition} is not KEY:VALUE, as in {argument}=[attack.norm:linf]"
        check_argument(remainder, argument, problem)
        validate_keys(argument, [key], runs)
        text = remainder[0]
        values_by_name = _collect_filter_values(runs, key)
        known_values = {value for values in values_by_name.values() for value in values}
        values = {text} & known_values or {v for v in known_values if _is_equivalent(text, v)}
        problem = f"no run has {key}={text}; {suggest_name(text, known_values)}"
        check_argument(values, argument, problem)
        names = (name for name, run_values in values_by_name.items() if run_values & values)
        names_by_key.setdefault(key, set()).update(names)
    return names_by_key


def _collect_filter_values(runs: list[RunSummary], key: str) -> dict[str, set[str]]:
    """By run name, the values that `key` matches, which include what it displays as an axis."""
    finished_runs = [run for run in runs if run.status == "finished"]
    axis_keys = _expand_model_key([key], finished_runs or runs)
    values_by_name = {}
    for run in runs:
        label = get_values(run, axis_keys)
        values = {*get_values(run, [key]), *label, ", ".join(label)}
        if key == "model":
            values |= {*get_values(run, MODEL_KEYS)} - {NULL}
        values_by_name[run.name] = values
    return values_by_name


def _is_equivalent(text: str, value: str) -> bool:
    """Numbers match by value, and a config's name matches its class: worst_case is WorstCase."""
    number = parse_number(text)
    other_number = parse_number(value)
    if number is not None and other_number is not None:
        return math.isclose(number, other_number, rel_tol=1e-11)
    return text.replace("_", "").casefold() == value.casefold()
