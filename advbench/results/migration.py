"""Read the run directories of earlier formats as the current format.

Formats 1 and 2 did not declare their models and per-sample outcomes, so both are derived from the
provenance keys and column names that advbench's own experiments wrote at the time. Format 3 had one
outcome per sample, with a description in place of a metric's name.
"""

import csv
import re
from pathlib import Path
from typing import Any

# The provenance entries that describe the evaluated model, in order of preference.
MODEL_ENTRY_PATHS = (("marked",), ("generators", "marked"), ("generator",), ("model",), ("codec",))


def migrate_index(
    directory: Path, index: dict[str, Any], metrics: dict[str, Any], provenance: dict[str, Any]
) -> dict[str, Any]:
    """The content of `result.json` in the current format, from the run's parsed JSON files."""
    version = provenance["format_version"]
    if version < 3:
        models, auxiliary_hashes = _derive_models(provenance)
        outcomes = _derive_outcomes(directory, index, metrics[index["headline"]]["value"])
        index = index | {"models": models, "auxiliary_hashes": auxiliary_hashes}
        index["outcomes"] = outcomes
    if version < 4 and index["outcomes"]:
        index = index | {"outcomes": _assign_metric(index["outcomes"], index["headline"])}
    return index


def _assign_metric(outcomes: dict[str, Any], headline: str) -> dict[str, Any]:
    name = "detection_rate" if outcomes["description"] == "detected" else headline
    values = _split_face_errors(outcomes) if name == "acer" else {name: outcomes["values"]}
    return outcomes | {"values": values, "subject_terms": {}}


def _split_face_errors(outcomes: dict[str, Any]) -> dict[str, str]:
    """The errors of each category, from the correctness of all files, which is not ACER."""
    errors = outcomes["values"].translate(str.maketrans("01", "10"))
    categories = [sample_id.rpartition("\n")[2] for sample_id in outcomes["sample_ids"]]
    return {
        "bpcer" if category == "live" else f"apcer/{category}": "".join(
            error if other == category else "-"
            for error, other in zip(errors, categories, strict=True)
        )
        for category in dict.fromkeys(categories)
    }


def _derive_models(provenance: dict[str, Any]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    def get_entry(*path: str) -> dict[str, Any]:
        node = provenance
        for key in path:
            child = node.get(key)
            node = child if isinstance(child, dict) else {}
        return node

    entries = (get_entry(*path) for path in MODEL_ENTRY_PATHS)
    model = next((entry for entry in entries if entry.get("sha256")), None)
    models = []
    if model:
        models = [{"sha256": model["sha256"], "name": model.get("name"), "metric": None}]
    auxiliary_hashes = {"FID extractors": get_entry("extractor").get("sha256", "")}
    if targets := get_entry("targets"):
        auxiliary_hashes["source weights"] = model["sha256"] if model else ""
        is_matrix = "sources" in provenance
        models = [
            {
                "sha256": target["sha256"],
                "name": name,
                "metric": None if is_matrix else f"robust_accuracy/{name}",
            }
            for name, target in targets.items()
        ]
    return models, auxiliary_hashes


def _derive_outcomes(
    directory: Path, index: dict[str, Any], headline_value: float | None
) -> dict[str, Any] | None:
    table = next((name for name in ("samples", "predictions") if name in index["tables"]), None)
    if table is None:
        return None
    with (directory / f"{table}.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)

    def get_column(name: str) -> list[str]:
        return [row[header.index(name)] for row in rows] if name in header else []

    _, slash, target = index["headline"].partition("/")
    predictions = get_column(f"prediction{slash}{target}") or get_column("prediction")
    labels = get_column("label") or get_column("kind")
    description = "classified correctly"
    if predictions and "label" in header:
        untested = get_column("no_gradient") or [""] * len(rows)
        samples = zip(predictions, labels, untested, strict=True)
        values = [prediction == label and flag != "True" for prediction, label, flag in samples]
        if headline_value != sum(values) / len(values):  # The headline is another metric.
            return None
    elif predictions and labels:
        pairs = zip(predictions, labels, strict=True)
        values = [(prediction == "live") == (label == "live") for prediction, label in pairs]
    elif predictions and {*predictions} <= {"detected", "not detected"}:
        description = "detected"
        values = [prediction == "detected" for prediction in predictions]
    else:
        return None
    files = [re.sub(r"^'(?=[-=+@])", "", file) for file in get_column("file")]  # Formula escapes.
    id_columns = filter(None, (get_column("left_out"), files, get_column("trace"), labels))
    return {
        "description": description,
        "sample_ids": [*map("\n".join, zip(*id_columns, strict=True))] or [""] * len(rows),
        "subjects": get_column("subject"),
        "values": "".join("1" if value else "0" for value in values),
    }
