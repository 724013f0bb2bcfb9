"""Read what a dashboard needs from run directories, which may be unfinished or corrupt."""

import csv
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from advbench.errors import format_error
from advbench.io.fingerprint import RUN_MARKERS
from advbench.results import run_format
from advbench.results.formatting import format_caveats, format_count, format_metric
from advbench.results.migration import migrate_index

# Subdirectories of a run that can be large, and hold no other run.
ARTIFACT_DIRECTORIES = frozenset(("figures", "wandb", "unfinished", "marked", "masks"))
HIDDEN_KEYS = ("_target_", "_secrets_", "_personal_", "experiment", "logger")
MAX_SETTINGS = 2000
MAX_CAUSE_LENGTH = 1000
# A smaller `eps` or `alpha` that is a multiple of 1/255 is displayed as that fraction.
MAX_FRACTIONAL_BUDGET = 0.15
PARSE_ERRORS = (
    *(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError),
    *(ArithmeticError, csv.Error, yaml.YAMLError),
)


@dataclass
class RunSummary:
    """One run directory.

    Attributes:
        name: Its path below the dashboard's root.
        cause: Why it has no result.
        launch_id: The command that last swept this job.
        settings: The config's values as strings, by dotted key.
        data_source: Where its data came from.
        comparability_hashes: By plural label. Runs that differ in one are not directly comparable.
        models: (identifier, name, metric name) of each evaluated model.
        outcomes: As in `result.json`.
        gate: The release gate's outcome; empty if the run had no gate.
        gate_failures: The messages of its failed checks.
    """

    directory: Path
    name: str
    status: Literal["finished", "failed", "unfinished", "damaged", "superseded"] = "unfinished"
    cause: str = ""
    launch_id: str = ""
    experiment: str = "unknown"
    settings: dict[str, str] = field(default_factory=dict)
    headline: str = ""
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    images: list[dict[str, str]] = field(default_factory=list)
    data_source: str = ""
    comparability_hashes: dict[str, str] = field(default_factory=dict)
    models: list[tuple[str, str, str]] = field(default_factory=list)
    outcomes: dict[str, Any] | None = None
    gate: Literal["passed", "failed", ""] = ""
    gate_failures: list[str] = field(default_factory=list)


def find_runs(root: Path) -> list[RunSummary]:
    """Every run below `root`, in natural order of their names."""
    runs = []
    for directory, subdirectories, files in root.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        if not RUN_MARKERS.isdisjoint(files):
            runs.append(read_run(directory, directory.relative_to(root).as_posix()))
            subdirectories[:] = set(subdirectories) - ARTIFACT_DIRECTORIES
    return sorted(runs, key=lambda run: re.sub(r"\d+", lambda n: n[0].zfill(20), run.name))


def find_varying_keys(runs: list[RunSummary]) -> list[str]:
    """The config keys that take several values within one experiment."""
    values: dict[tuple[str, str], set[str]] = {}
    for run in runs:
        for key, value in run.settings.items():
            # Only a finished run has the name of a model that a module or checkpoint defines.
            if run.status == "finished" or (key, value) != ("model.name", "null"):
                values.setdefault((run.experiment, key), set()).add(value)
    keys = [*dict.fromkeys(key for (_, key), distinct in values.items() if len(distinct) > 1)]

    def is_interpolated_copy(key: str) -> bool:
        """Whether `key` always equals a top-level key, as `attack.seed` equals `seed`."""
        group, _, leaf = key.rpartition(".")
        configs = (run.settings for run in runs if key in run.settings)
        return bool(group) and leaf in keys and all(c[key] == c.get(leaf) for c in configs)

    return [key for key in keys if not is_interpolated_copy(key)]


def read_run(directory: Path, name: str) -> RunSummary:
    """The summary of one directory. A corrupt file gives the status "damaged", not an error."""
    run = RunSummary(directory, name)
    current_file = ""

    def load_file(file: str) -> Any:
        nonlocal current_file
        current_file = file
        text = (directory / file).read_bytes()
        return yaml.load(text, yaml.CSafeLoader) if file.endswith("yaml") else json.loads(text)

    try:
        job = {}
        if (directory / run_format.JOB_FILE).exists():
            job = load_file(run_format.JOB_FILE)
            run.launch_id = str(job["launch"])
            _add_settings(run, job["settings"])
        is_finished = (directory / run_format.METRICS_FILE).exists()
        if is_finished or (directory / run_format.CONFIG_FILE).exists():
            _add_settings(run, load_file(run_format.CONFIG_FILE))
        if job.get("superseded"):
            run.status = "superseded"
            run.cause = "its inputs changed, and it ran again"
        elif is_finished:
            entries = load_file(run_format.METRICS_FILE)
            run.metrics = {key: _parse_metric(entry) for key, entry in entries.items()}
            provenance = load_file(run_format.PROVENANCE_FILE)
            if provenance["format_version"] > run_format.FORMAT_VERSION:
                raise ValueError("a later version of advbench wrote it")
            index = load_file(run_format.INDEX_FILE)
            _add_result(run, migrate_index(directory, index, entries, provenance), provenance)
            if (directory / run_format.GATE_FILE).exists():
                gate = load_file(run_format.GATE_FILE)
                run.gate = "passed" if gate["passed"] else "failed"
                run.gate_failures = [str(c["message"]) for c in gate["checks"] if not c["passed"]]
        elif (error_path := directory / run_format.ERROR_FILE).exists():
            run.cause = error_path.read_text("utf-8", "replace").strip()[:MAX_CAUSE_LENGTH]
            run.status = "unfinished" if run.cause == "interrupted" else "failed"
        else:
            run.cause = "it is still running, or was killed"
    except PARSE_ERRORS as error:
        cause = f"{current_file}: {format_error(error)}"
        return RunSummary(
            directory, name, "damaged", cause, run.launch_id, run.experiment, run.settings
        )
    return run


def _add_settings(run: RunSummary, config: dict[str, Any]) -> None:
    task_name = str(config.get("_target_", "unknown")).rpartition(".")[2]
    run.experiment = str(config.get("experiment") or task_name)
    run.settings = {}
    for key, value in _flatten_config(config):
        if len(run.settings) > MAX_SETTINGS:
            raise ValueError(f"it has more than {MAX_SETTINGS} settings")
        if key.partition(".")[0] in HIDDEN_KEYS:
            continue
        if key.endswith("._target_"):
            run.settings[key.removesuffix("._target_")] = str(value).rpartition(".")[2]
        else:
            run.settings[key] = _format_setting(key, value)


def _flatten_config(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf after its dotted key. A node's `_target_` comes first."""
    if isinstance(node, list) and any(isinstance(entry, dict | list) for entry in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, value in sorted(node.items(), key=lambda item: item[0] != "_target_"):
            yield from _flatten_config(value, f"{key}.{name}" if key else str(name))
    else:
        yield key, node


def _format_setting(key: str, value: Any) -> str:
    if isinstance(value, float):
        is_budget = key.endswith(("eps", "alpha")) and 0 < value < MAX_FRACTIONAL_BUDGET
        if is_budget and math.isclose(255 * value, round(255 * value), abs_tol=1e-9):
            return f"{round(255 * value)}/255"
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _parse_metric(entry: dict[str, Any]) -> dict[str, Any]:
    """The numbers and display strings of an entry of `metrics.json`."""
    value = None if entry["value"] is None else float(entry["value"])
    low, high = map(float, entry["ci95"]) if entry.get("ci95") else (None, None)
    if not all(math.isfinite(number or 0) for number in (value, low, high)):
        raise ValueError("a metric is not finite")
    text, interval = format_metric(entry)
    return {
        "value": value,
        "low": low,
        "high": high,
        "n": int(entry["n"]),
        "text": text,
        "interval": interval,
        "is_fraction": entry.get("unit") == "fraction",
        "count": format_count(entry),
        "caveats": format_caveats(entry),
    }


def _add_result(run: RunSummary, index: dict[str, Any], provenance: dict[str, Any]) -> None:
    run.status = "finished"
    run.headline = str(index["headline"])
    if run.headline not in run.metrics:
        raise ValueError(f"its headline {run.headline} is not among the metrics")
    run.notes = [*map(str, index["notes"])]
    run.images = [
        {"row": str(row["title"]), **{k: str(image[k]) for k in ("file", "title", "caption")}}
        for rows in index["figures"].values()
        for row in rows
        for image in row["pictures"]
    ]
    run.outcomes = _parse_outcomes(index["outcomes"])
    entries = {key: str(value) for key, value in _flatten_config(provenance) if value is not None}
    if "model.name" in run.settings and "model.name" in entries:
        # A module, or a checkpoint that stores its architecture, overrides the configured name.
        run.settings["model.name"] = entries["model.name"].partition(":")[0]
    if "attack" in run.settings and "attack.norm" in entries:
        # An attack that supports one norm has no such config key.
        run.settings.setdefault("attack.norm", entries["attack.norm"])
    run.data_source = entries.get("data.source", "")
    for model in index["models"]:
        name = model["name"] or f"model of {run.name}"
        run.models.append((str(model["sha256"]), str(name), str(model["metric"] or run.headline)))
    run.comparability_hashes = {
        "data": entries.get("data.sha256", ""),
        "weights": "+".join(sha256 for sha256, _, _ in run.models),
        **{str(label): str(sha256) for label, sha256 in index["auxiliary_hashes"].items()},
    }
    if (tag := run.settings.get("tag", "null")) != "null":
        run.models = [(f"tag {tag}", tag, run.headline)]


def _parse_outcomes(entry: dict[str, Any] | None) -> dict[str, Any] | None:
    """None if the run has no outcomes, or if its sample identifiers cannot be paired."""
    if entry is None:
        return None
    sample_ids = tuple(map(str, entry["sample_ids"]))
    pattern = f"[01-]{{{len(sample_ids)}}}"
    if not all(re.fullmatch(pattern, values) for values in entry["values"].values()):
        raise ValueError("its outcomes do not match its samples")
    if len(set(sample_ids)) < len(sample_ids):
        return None
    return {
        "sample_ids": sample_ids,
        "subjects": tuple(map(str, entry["subjects"])),
        "values": entry["values"],
        "subject_terms": {
            name: {subject: float(term) for subject, term in terms.items()}
            for name, terms in entry["subject_terms"].items()
        },
    }
