"""The result of `leakage`."""

import numpy as np

from advbench.results import Metric, Result, Table
from advbench.results.statistics import compute_exact_proportion
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.distinguishers.tvla import TvlaResult
from advbench.sidechannel.evaluation.records import LeakageRecords


def build_result(records: LeakageRecords, data: TraceSet) -> Result:
    """The headline is `max_t` if TVLA ran, else `max_snr`."""
    snr = records.snr
    tvla = records.tvla
    groups = records.groups
    field = "labels" if data.has_field("labels") else "inputs"
    metrics = {"max_snr": Metric(float(snr.max()), int(np.sum(groups.snr >= 0)), better="lower")}
    plots = {
        "Signal-to-noise ratio": data.plot_over_time("SNR", {"SNR": snr}, [records.snr_threshold])
    }
    table: Table = {"sample": data.get_sample_indices().tolist(), "snr": snr.round(6).tolist()}
    notes = [
        data.summarize(),
        f"The SNR groups the traces by {groups.description}. With this many traces, Gaussian noise "
        f"alone can reach {records.snr_threshold:.2g}.",
    ]
    if tvla is None or groups.tvla is None:
        notes.append("No t-test: it needs labels with two values, or a fixed input.")
    else:
        max_t = None if tvla.is_leaking is None else float(np.abs(tvla.welch_t).max())
        metrics["max_t"] = Metric(max_t, len(data), better="lower")
        metrics["leaking_samples"] = compute_exact_proportion(
            [] if tvla.is_leaking is None else tvla.is_leaking, better="lower"
        )
        thresholds = (-tvla.threshold, tvla.threshold)
        plots["Welch's t-test"] = data.plot_over_time("t", {"t": tvla.welch_t}, thresholds)
        table["t"] = tvla.welch_t.round(3).tolist()
        notes.append(_describe_tvla(tvla, np.bincount(groups.tvla), field))
    notes.append(
        f"These statistics show dependence on the {field}, and cannot tell public data from "
        "secrets: code that only copies its input raises them too. cpa_aes and cpa_weights test "
        "for secrets."
    )
    return Result(
        metrics,
        headline="max_snr" if tvla is None else "max_t",
        tables={"samples": table},
        plots=plots,
        notes=notes,
        provenance={"data": data.describe()},
    )


def _describe_tvla(tvla: TvlaResult, group_sizes: np.ndarray, field: str) -> str:
    groups = f"groups of {group_sizes[0]:,} and {group_sizes[1]:,} traces"
    if tvla.is_leaking is None:
        return f"No t-test decision: {groups} are too small for {len(tvla.welch_t):,} samples."
    if not tvla.is_leaking.any():
        return (
            f"No sample's mean differs significantly between {groups}. That does not rule out "
            "weaker, misaligned or higher-order leakage."
        )
    return (
        f"The power draw depends on the {field}: {groups} differ at "
        f"{tvla.is_leaking.sum():,} of the samples, with |t| above {tvla.threshold:.3g}."
    )
