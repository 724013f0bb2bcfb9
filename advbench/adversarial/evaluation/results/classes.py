"""The table `classes`: each class's accuracies, with the least accurate class first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from advbench.adversarial.evaluation.estimates import estimate_rate
from advbench.adversarial.evaluation.metrics import get_predictions_by_suffix
from advbench.adversarial.evaluation.records import Evaluation
from advbench.results import Metric, Table
from advbench.results.types import Caveat


def build_attack_class_table(
    evaluation: Evaluation, metrics: Mapping[str, Metric], headline: str
) -> Table:
    """Each model's clean and robust accuracy, sorted by the metric `headline`.

    Each row has the caveats of these accuracies in `metrics`, except that "untested_samples"
    applies only to the classes that have such samples.
    """
    records = evaluation.records
    is_correct = {}
    is_untested = {}
    for suffix, model in get_predictions_by_suffix(records).items():
        is_correct[f"clean_accuracy{suffix}"] = records.is_clean_correct(model)
        is_correct[f"robust_accuracy{suffix}"] = records.is_robust(model)
        is_untested[f"robust_accuracy{suffix}"] = records.is_untested(model)
    caveats = {caveat for name in is_correct for caveat in metrics[name].caveats}
    return build_class_table(
        records.labels,
        evaluation.class_names,
        is_correct,
        sort_metric=headline,
        is_untested=is_untested,
        subjects=records.subjects,
        caveats=sorted(caveats - {"untested_samples"}),
    )


def build_class_table(
    labels: np.ndarray,
    class_names: Sequence[str] | None,
    is_correct: Mapping[str, np.ndarray],
    *,
    sort_metric: str,
    is_untested: Mapping[str, np.ndarray] | None = None,
    subjects: np.ndarray | None = None,
    caveats: Sequence[Caveat] = (),
) -> Table:
    """One row per class that occurs in `labels`. All arrays have shape (N,).

    Args:
        is_correct: The outcomes by metric name.
        sort_metric: The rows ascend by its value, then by its upper limit, then by class index.
        is_untested: By metric name, the samples whose outcome is unknown.
        caveats: Those that apply to every row.
    """
    classes, counts = np.unique(labels, return_counts=True)
    groups = np.split(np.argsort(labels, kind="stable"), counts.cumsum()[:-1])
    rows = []
    for class_index, indices in zip(classes.tolist(), groups, strict=True):
        row: dict[str, Any] = {
            "class": class_index,
            "name": class_names[class_index].split(",")[0] if class_names else str(class_index),
            "count": len(indices),
        }
        class_subjects = None if subjects is None else subjects[indices]
        if class_subjects is not None:
            row["subject_count"] = len(np.unique(class_subjects))
        row_caveats = [*caveats]
        for name, outcomes in is_correct.items():
            untested = is_untested[name][indices] if is_untested and name in is_untested else None
            rate = estimate_rate(outcomes[indices], class_subjects, untested=untested)
            row[name] = rate.value
            row[f"{name}_ci95_low"], row[f"{name}_ci95_high"] = rate.ci95 or (0, 1)
            row_caveats += rate.caveats
        row["caveats"] = " ".join(dict.fromkeys(row_caveats))
        rows.append(row)
    rows.sort(key=lambda row: (row[sort_metric], row[f"{sort_metric}_ci95_high"]))

    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    if not any(columns["caveats"]):
        del columns["caveats"]
    return {**columns}
