"""Group runs into cells, and aggregate each cell over its seeds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from advbench.errors import InputError, check_argument
from advbench.report.run_summary import RunSummary
from advbench.report.table.selection import Omission
from advbench.report.table.settings import (
    HASH_SUFFIX,
    MEASUREMENT_KEY,
    NULL,
    collect_keys,
    find_differing_keys,
    get_group,
    get_values,
    is_determined_by,
    select_measurement_keys,
    sort_labels,
)

# The values of an axis's keys.
Label = tuple[str, ...]
MAX_LISTED_VALUES = 4
DEGRADED_ACCURACY = re.compile(r"(robust|certified|corruption)_accuracy(?P<suffix>/.*)?")


@dataclass(frozen=True)
class Cell:
    """`deviation` is the sample standard deviation of `count` values, and None for one value."""

    mean: float
    deviation: float | None
    count: int
    caveats: tuple[str, ...]


@dataclass(frozen=True)
class Column:
    """`cells` are by row label, and lack the rows without a value."""

    title: str
    cells: dict[Label, Cell]


@dataclass(frozen=True)
class PivotTable:
    """One metric by row and column.

    Attributes:
        column_keys: Empty if the only column is titled after the metric.
        clean_columns: None, one, or one per column where a row's runs have different models.
        replicate_keys: What the values of one cell differ in.
        has_mixed_norms: Whether the runs' budgets are in different norms.
        measurement_notes: The values of the measurement settings that differ between cells and
            are on no axis. Every format displays them.
        notes: Sentences that every format with prose displays.
    """

    metric: str
    is_fraction: bool
    row_keys: list[str]
    column_keys: list[str]
    rows: list[Label]
    columns: list[Column]
    clean_columns: list[Column]
    replicate_keys: list[str]
    has_mixed_norms: bool
    measurement_notes: list[str]
    notes: list[str]
    omissions: list[Omission]


def pivot_runs(
    runs: list[RunSummary],
    metric: str,
    *,
    row_keys: list[str],
    column_keys: list[str],
    compared_keys: list[str],
    average_over: Sequence[str],
    omissions: list[Omission],
) -> PivotTable:
    """Aggregate `metric`, which all `runs` have. Runs of one cell must agree in `compared_keys`."""
    replicate_keys = ["seed", *(key for key in average_over if key != "seed")]
    omissions = [*omissions]
    groups: dict[tuple[Label, Label], list[RunSummary]] = {}
    for run in runs:
        groups.setdefault((get_values(run, row_keys), get_values(run, column_keys)), []).append(run)
    for (row, column), members in groups.items():
        assignments = zip(row_keys + column_keys, row + column, strict=True)
        cell_name = ", ".join(f"{key}={value}" for key, value in assignments)
        _validate_cell(members, compared_keys, cell_name)
        groups[row, column], dropped = _select_replicates(members, metric, replicate_keys)
        omissions += dropped
    check_argument(any(groups.values()), "metric", f"{metric} is null in every run")

    columns = []
    clean_columns = []
    rows = sort_labels(row for row, _ in groups)
    for label in sort_labels(column for _, column in groups):
        title = ", ".join(label) if label else metric
        runs_by_row = {row: groups.get((row, label), []) for row in rows}
        entries = {row: [r.metrics[metric] for r in group] for row, group in runs_by_row.items()}
        columns.append(Column(title, {row: _aggregate(e) for row, e in entries.items() if e}))
        clean_columns.append(_build_clean_column(f"clean ({title})", runs_by_row, metric))

    notes = _describe_confounds(runs, row_keys, column_keys, compared_keys)
    included_runs = [run for members in groups.values() for run in members]
    conflicts = _find_conflicts(included_runs, compared_keys)
    measurement_notes = [
        _describe_setting(included_runs, key, row_keys, column_keys)
        for key in select_measurement_keys(included_runs, conflicts, row_keys + column_keys)
    ]
    runs_by_row = {row: [] for row in rows}
    for (row, _), members in groups.items():
        runs_by_row[row] += members
    model_keys = _select_model_keys(compared_keys, metric)
    if all(_has_one_model(group, model_keys, replicate_keys) for group in runs_by_row.values()):
        clean_columns = [_build_clean_column("clean", runs_by_row, metric, replicate_keys)]
    if omissions:
        counts = Counter(omission.reason for omission in omissions)
        notes.append(f"Runs left out: {', '.join(f'{n} {text}' for text, n in counts.items())}.")
    return PivotTable(
        metric=metric,
        is_fraction=all(run.metrics[metric]["is_fraction"] for run in runs),
        row_keys=row_keys,
        column_keys=column_keys,
        rows=rows,
        columns=columns,
        clean_columns=[column for column in clean_columns if column.cells],
        replicate_keys=replicate_keys,
        has_mixed_norms=_has_mixed_norms(included_runs),
        measurement_notes=measurement_notes,
        notes=notes,
        omissions=omissions,
    )


def _aggregate(entries: Sequence[dict]) -> Cell:
    """`entries` are values of `RunSummary.metrics`, none of which is null."""
    values = np.array([entry["value"] for entry in entries])
    deviation = float(values.std(ddof=1)) if len(values) > 1 else None
    caveats = {text for entry in entries for text in entry["caveats"].split("; ") if text}
    return Cell(float(values.mean()), deviation, len(values), tuple(sorted(caveats)))


def _find_conflicts(runs: list[RunSummary], keys: Sequence[str]) -> list[str]:
    """Those of `keys` that differ among `runs`, except for hashes that depend on the seed."""
    settings = runs[0].settings if runs else {}
    is_training = any(get_group(key) == "trainer" for key in settings)
    source_keys = ("data.path", "data.name", "data.traces")
    is_generated = "data.path" in settings and {*get_values(runs[0], source_keys)} == {NULL}
    is_seeded = {"weights_hash": is_training, "data_hash": is_training or is_generated}
    return [key for key in find_differing_keys(runs, keys) if not is_seeded.get(key)]


def _validate_cell(runs: list[RunSummary], compared_keys: list[str], cell_name: str) -> None:
    if not (keys := _find_conflicts(runs, compared_keys)):
        return
    key, *other_keys = keys
    values = [value for (value,) in sort_labels(get_values(run, [key]) for run in runs)]
    listed = values if len(values) <= MAX_LISTED_VALUES else [*values[:MAX_LISTED_VALUES], "..."]
    others = f", and in {_format_keys(other_keys)}" if other_keys else ""
    raise InputError(
        f"the runs with {cell_name} differ in {key} ({', '.join(listed)}){others}; select one "
        f"value with where=[{key}:{values[0]}], add the key to rows=[...], or accept the "
        f"difference with average_over=[{key}]"
    )


def _select_replicates(
    runs: list[RunSummary], metric: str, replicate_keys: list[str]
) -> tuple[list[RunSummary], list[Omission]]:
    """One run with a value per seed, and the others."""
    replicates: dict[Label, RunSummary] = {}
    omissions = []
    for run in runs:
        value = run.metrics[metric]["value"]
        if value is None:
            omissions.append(Omission(run.name, "with a null value"))
            continue
        first = replicates.setdefault(get_values(run, replicate_keys), run)
        if (first_value := first.metrics[metric]["value"]) != value:
            raise InputError(
                f"the runs {first.name} and {run.name} have the same settings and seed, but "
                f"{metric} is {first_value} and {value}; drop one with exclude=[run:{first.name}]"
            )
        if first is not run:
            omissions.append(Omission(run.name, "with a duplicate seed", f"equals {first.name}"))
    return [*replicates.values()], omissions


def _find_clean_entry(run: RunSummary, metric: str) -> dict | None:
    """The clean accuracy of the model that `metric` is about, if the run has one."""
    if not (match := DEGRADED_ACCURACY.fullmatch(metric)):
        return None
    suffix = match["suffix"] or ""
    entry = run.metrics.get(f"clean_accuracy{suffix}")
    if entry is None and (target_suffix := suffix.rpartition("/")[0]):  # /TARGET/BASELINE
        entry = run.metrics.get(f"clean_accuracy{target_suffix}")
    return entry if entry and entry["value"] is not None else None


def _select_model_keys(keys: list[str], metric: str) -> list[str]:
    """Those of `keys` that the clean accuracy behind `metric` depends on."""
    groups = {"data", "data_hash", "precision", "weights_hash"}
    groups |= {"targets"} if "/" in metric else {"model", "source_weights_hash"}
    return [key for key in keys if get_group(key) in groups]


def _has_one_model(
    runs: list[RunSummary], model_keys: list[str], replicate_keys: list[str]
) -> bool:
    """Whether all `runs` of one seed evaluate the same model on the same data."""
    replicate_count = len({get_values(run, replicate_keys) for run in runs})
    variant_count = len({get_values(run, replicate_keys + model_keys) for run in runs})
    return variant_count == replicate_count and not _find_conflicts(runs, model_keys)


def _build_clean_column(
    title: str,
    runs_by_row: dict[Label, list[RunSummary]],
    metric: str,
    replicate_keys: Sequence[str] = ("run",),
) -> Column:
    """Each seed counts once, with its mean where a stochastic model's runs disagree."""
    cells = {}
    for row, runs in runs_by_row.items():
        replicates: dict[Label, list[dict]] = {}
        for run in runs:
            if entry := _find_clean_entry(run, metric):
                replicates.setdefault(get_values(run, replicate_keys), []).append(entry)
        if replicates:
            cells[row] = _aggregate([*map(_merge_entries, replicates.values())])
    return Column(title, cells)


def _merge_entries(entries: list[dict]) -> dict:
    cell = _aggregate(entries)
    is_constant = len({entry["value"] for entry in entries}) == 1
    value = entries[0]["value"] if is_constant else cell.mean
    return {"value": value, "caveats": "; ".join(cell.caveats)}


def _has_mixed_norms(runs: list[RunSummary]) -> bool:
    keys = [k for k in collect_keys(runs) if k.endswith("norm") and MEASUREMENT_KEY.fullmatch(k)]
    return len({norm for run in runs for norm in get_values(run, keys)} - {NULL}) > 1


def _format_keys(keys: Iterable[str]) -> str:
    """A key that is internal to Hydra, such as `module._partial_`, is listed as its parent."""
    return ", ".join(dict.fromkeys(re.sub(r"\._[a-z]+_(\..*)?$", "", key) for key in keys))


def _describe_setting(
    runs: list[RunSummary], key: str, row_keys: list[str], column_keys: list[str]
) -> str:
    """A note with each value of `key`, and the rows, columns or cells that have it."""
    axis_name, axis_keys = "cells", row_keys + column_keys
    if is_determined_by(runs, key, row_keys):
        axis_name, axis_keys = "rows", row_keys
    elif is_determined_by(runs, key, column_keys):
        axis_name, axis_keys = "columns", column_keys
    labels_by_value: dict[str, list[str]] = {}
    for *label, value in sort_labels(get_values(run, [*axis_keys, key]) for run in runs):
        labels_by_value.setdefault(value, []).append(", ".join(label))
    entries = (f"{value} ({' and '.join(labels)})" for value, labels in labels_by_value.items())
    return f"{key} differs between {axis_name}: {'; '.join(entries)}."


def _describe_confounds(
    runs: list[RunSummary], row_keys: list[str], column_keys: list[str], compared_keys: list[str]
) -> list[str]:
    """A note on the keys, other than measurement keys, that differ and follow from no axis."""
    axis_keys = row_keys + column_keys

    def follows_from_axes(key: str) -> bool:
        related_groups = {get_group(key), "experiment", "tag"}
        if key.endswith(HASH_SUFFIX):
            related_groups |= {"model", "targets", "data", "seed"}
        if key == "experiment":
            related_groups.add("attack")
        related_keys = [axis for axis in axis_keys if get_group(axis) in related_groups]
        # A step size may follow from the attack and the budget together; other keys need one axis.
        axes = [[axis for axis in related_keys if axis in keys] for keys in (row_keys, column_keys)]
        return any(
            is_determined_by(runs, key, axis)
            for axis in ([related_keys] if key.endswith(("alpha", HASH_SUFFIX)) else axes)
        )

    keys = [key for key in _find_conflicts(runs, compared_keys) if not follows_from_axes(key)]
    keys = [key for key in keys if not MEASUREMENT_KEY.fullmatch(key)]
    return [f"The cells also differ in {_format_keys(keys)}."] if keys else []
