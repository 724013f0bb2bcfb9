"""The summary that the experiments share which hold out one spoof type or dataset at a time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from advbench.antispoof.evaluation.records import SplitEvaluation
from advbench.antispoof.evaluation.results import common
from advbench.results import Heatmap, Metric, Table


class HeldOutSummary(NamedTuple):
    """`metrics` has `RATE` (the mean), `RATE_std` and `RATE/NAME`; the others show the same."""

    metrics: dict[str, Metric]
    table: Table
    heatmap: Heatmap


def summarize_rates(
    rates_by_name: dict[str, dict[str, Metric]], rate_names: Sequence[str], row_label: str
) -> HeldOutSummary:
    """Summarize the rates `rate_names` over the held-out names. `row_label` says what those are."""
    row_metrics = {
        f"{rate}/{name}": rates[rate]
        for name, rates in rates_by_name.items()
        for rate in rate_names
    }
    row_count = len(rates_by_name)
    values = np.array([metric.value for metric in row_metrics.values()]).reshape(row_count, -1)
    means = values.mean(0)
    stds = values.std(0, ddof=min(1, row_count - 1))
    first_rates = next(iter(rates_by_name.values()))
    metrics = {}
    for rate, mean, std in zip(rate_names, means.tolist(), stds.tolist(), strict=True):
        metrics[rate] = Metric(mean, row_count, None, "fraction", first_rates[rate].better)
        metrics[f"{rate}_std"] = Metric(std, row_count, unit="fraction")
    row_names = [*rates_by_name, "mean", "standard deviation"]
    summary = np.vstack([values, means, stds])
    table: Table = {"left_out": row_names, **dict(zip(rate_names, summary.T.tolist(), strict=True))}
    heatmap = Heatmap("rate", row_label, rate_names, row_names, (100 * summary).round(1))
    return HeldOutSummary(metrics | row_metrics, table, heatmap)


def build_prediction_table(evaluations: dict[str, SplitEvaluation]) -> Table:
    """One row per held-out name and test file."""
    columns = defaultdict[str, list](list)
    for held_out_name, evaluation in evaluations.items():
        columns["left_out"] += [held_out_name] * len(evaluation.scores)
        for name, values in common.build_prediction_table(evaluation).items():
            columns[name] += values
    return dict(columns)
