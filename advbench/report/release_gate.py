"""The release gate: whether a finished run's metric meets its bounds and its baseline."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from advbench.errors import ConfigError, InputError, check_argument, suggest_name
from advbench.io.atomic import write_json
from advbench.report.run_report import write_report
from advbench.report.run_summary import RunSummary, read_run
from advbench.results.formatting import format_caveats, format_metric
from advbench.results.run_format import GATE_FILE, METRICS_FILE

# A value with one of these is no measurement against the truth on all samples.
BLOCKING_CAVEATS = frozenset(("model_labels", "untested_samples"))


@dataclass(frozen=True)
class GateCheck:
    """One condition, and a sentence with the numbers behind it."""

    passed: bool
    message: str


@dataclass(frozen=True)
class GateOutcome:
    """The content of `gate.json`. `metric` is the name of the metric that was checked."""

    passed: bool
    metric: str
    checks: list[GateCheck]


class ReleaseGate:
    """Conditions on one metric. A value that equals a bound passes.

    Args:
        fail_under: The lowest value that passes.
        fail_over: The highest value that passes.
        baseline: A finished run's directory. A significantly worse value than its own fails.
        gate_metric: None is the run's headline metric.
    """

    def __init__(
        self,
        *,
        fail_under: float | None = None,
        fail_over: float | None = None,
        baseline: Path | None = None,
        gate_metric: str | None = None,
    ) -> None:
        has_condition = any(value is not None for value in (fail_under, fail_over, baseline))
        problem = "it has no effect without fail_under, fail_over or baseline"
        check_argument(has_condition, "gate_metric", problem)
        if fail_under is not None and fail_over is not None and fail_under > fail_over:
            problem = f"{fail_under:g} exceeds fail_over={fail_over:g}, so no value could pass"
            raise ConfigError("fail_under", problem)
        self._fail_under = fail_under
        self._fail_over = fail_over
        self._metric_name = gate_metric
        self._baseline = None if baseline is None else _read_baseline(Path(baseline), gate_metric)
        self._baseline_entries = _read_entries(self._baseline.directory) if self._baseline else {}

    def apply(self, directory: Path) -> GateOutcome:
        """Check the run in `directory`, and add the outcome to its files and its report.

        Raises:
            ConfigError: The run has no metric `gate_metric`. The gate is stored as failed.
        """
        run = read_run(directory, directory.name)
        if run.status != "finished":
            raise InputError(f"the run in {directory} is {run.status}: {run.cause}")
        name = self._metric_name or run.headline
        if name not in run.metrics:
            problem = f"the run has no metric {name}; {suggest_name(name, run.metrics)}"
            _write_outcome(directory, name, [GateCheck(False, problem)])
            raise ConfigError("gate_metric", f"{problem} (its results are in {directory})")
        return _write_outcome(directory, name, [*self._run_checks(run, name)])

    def _run_checks(self, run: RunSummary, name: str) -> Iterator[GateCheck]:
        entry = _read_entries(run.directory)[name]
        if problem := _find_blocking_problem(entry):
            yield GateCheck(False, f"{name} {problem}")
            return
        if self._fail_under is not None:
            yield _check_bound(name, entry, "fail_under", self._fail_under)
        if self._fail_over is not None:
            yield _check_bound(name, entry, "fail_over", self._fail_over)
        if self._baseline:
            yield self._check_baseline(run, self._baseline, name, entry)

    def _check_baseline(
        self, run: RunSummary, baseline: RunSummary, name: str, entry: dict[str, Any]
    ) -> GateCheck:
        from advbench.report.run_comparison import RunMetric, compare_metrics  # Imports SciPy.

        baseline_name = _match_metric_name(name, run, baseline)
        if (baseline_entry := self._baseline_entries.get(baseline_name)) is None:
            return GateCheck(False, f"the baseline, a run of {baseline.experiment}, has no {name}")
        if problem := _find_blocking_problem(baseline_entry):
            return GateCheck(False, f"the baseline's {baseline_name} {problem}")
        label = "the baseline's" if baseline_name == name else f"the baseline's {baseline_name}"
        values = f"{_describe_value(name, entry)}, {label} {format_metric(baseline_entry)[0]}"
        worse_signs = {"higher": (-1,), "lower": (1,)}.get(entry.get("better", ""), (-1, 1))
        try:
            comparison = compare_metrics(
                RunMetric(run, name), RunMetric(baseline, baseline_name), worse_signs
            )
        except InputError as error:
            return GateCheck(False, f"{values}, but {error}")
        # Without a test, every change for the worse fails.
        is_worse = comparison.sign in worse_signs and comparison.is_significant is not False
        adjective = "worse" if entry.get("better") else "different"
        if comparison.is_significant is None:
            verdict = adjective if is_worse else f"not {adjective}"
        elif comparison.is_significant:
            verdict = f"significantly {adjective if is_worse else 'better'}"
        else:
            verdict = f"not significantly {adjective}"
        message = f"{values}: {verdict} ({comparison.description})"
        if differences := _list_differences(run, baseline):
            message += f". The runs differ in {', '.join(differences)}"
        return GateCheck(not is_worse, message)


def _match_metric_name(name: str, run: RunSummary, baseline: RunSummary) -> str:
    """A transfer headline contains its target's name, which changes with each checkpoint."""
    prefixes = {headline.partition("/")[:2] for headline in (name, baseline.headline)}
    is_renamed = name == run.headline and name not in baseline.metrics and len(prefixes) == 1
    return baseline.headline if is_renamed else name


def _list_differences(run: RunSummary, baseline: RunSummary) -> list[str]:
    """The settings that both runs have, and their data, where they differ."""
    settings, baseline_settings = (
        {"experiment": each.experiment} | each.settings for each in (run, baseline)
    )
    differences = [
        f"{key} ({value}, was {baseline_settings[key]})"
        for key, value in settings.items()
        if baseline_settings.get(key, value) != value
    ]
    if run.comparability_hashes["data"] != baseline.comparability_hashes["data"]:
        differences.append("their data's hash")
    return differences


def _read_baseline(directory: Path, metric_name: str | None) -> RunSummary:
    check_argument(directory.is_dir(), "baseline", f"{directory} is not a directory")
    problem = f"{directory} has no {METRICS_FILE}; name the directory of one finished run"
    check_argument((directory / METRICS_FILE).exists(), "baseline", problem)
    run = read_run(directory, directory.name)
    problem = f"the run in {directory} is {run.status}: {run.cause}"
    check_argument(run.status == "finished", "baseline", problem)
    if metric_name and metric_name not in run.metrics:
        suggestion = suggest_name(metric_name, run.metrics)
        raise ConfigError("gate_metric", f"the baseline has no metric {metric_name}; {suggestion}")
    return run


def _read_entries(directory: Path) -> dict[str, dict[str, Any]]:
    return json.loads((directory / METRICS_FILE).read_bytes())


def _find_blocking_problem(entry: dict[str, Any]) -> str | None:
    if entry["value"] is None:
        return "has no value, as no sample qualified"
    if BLOCKING_CAVEATS.intersection(entry.get("caveats") or ()):
        return f"({format_caveats(entry)}) is not a complete measurement, and never passes"
    return None


def _check_bound(name: str, entry: dict[str, Any], key: str, bound: float) -> GateCheck:
    setting = f"{key}={bound:.12g}"
    # fail_over=5, meant as 5%, would pass every run.
    if entry.get("unit") == "fraction" and not 0 <= bound <= 1:
        return GateCheck(False, f"{setting} is outside [0, 1], but {name} is a fraction")
    if key == "fail_under":
        is_violated, relation = entry["value"] < bound, "below"
    else:
        is_violated, relation = entry["value"] > bound, "above"
    # A value that is rounded for display may equal the bound.
    value = _describe_value(name, entry)
    if format_metric(entry)[0] == format_metric(entry | {"value": bound})[0]:
        value += f" ({entry['value']:.12g})"
    verdict = relation if is_violated else f"not {relation}"
    return GateCheck(not is_violated, f"{value}: {verdict} {setting}")


def _describe_value(name: str, entry: dict[str, Any]) -> str:
    text = f"{name} is {format_metric(entry)[0]}"
    return f"{text} ({caveats})" if (caveats := format_caveats(entry)) else text


def _write_outcome(directory: Path, metric_name: str, checks: list[GateCheck]) -> GateOutcome:
    outcome = GateOutcome(all(check.passed for check in checks), metric_name, checks)
    write_json(directory / GATE_FILE, asdict(outcome))
    write_report(directory)
    return outcome
