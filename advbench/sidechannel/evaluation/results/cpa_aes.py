"""The result of `cpa_aes`."""

import numpy as np

from advbench.results import Metric, Result, Table
from advbench.results.statistics import compute_exact_proportion
from advbench.sidechannel.attacks.aes import KeyRecovery
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.models.aes import KEY_BYTES


def build_result(
    recovery: KeyRecovery,
    data: TraceSet,
    true_keys: np.ndarray | None,
    *,
    excluded_count: int,
    is_aligned: bool,
) -> Result:
    """Score `recovery` against the (N, 16) `true_keys`, if there are any and all are equal."""
    known = recovery.known
    mean_correlation = float(np.abs(recovery.correlation).mean())
    metrics = {
        "cpa_correlation": Metric(mean_correlation, KEY_BYTES, better="lower"),
        "recovered": compute_exact_proportion(known, better="lower"),
    }
    notes = [data.summarize(), "The recovered bytes are only in recovered.json."]
    if excluded_count:
        notes.append(f"Traces excluded as constant or for a fixed plaintext: {excluded_count:,}.")
    if true_keys is None:
        notes.append("The trace set has no key, so the recovery is not scored.")
    elif (true_keys != true_keys[0]).any():
        notes.append("The key differs between traces, so the recovery is not scored.")
    else:
        is_correct = recovery.best_guess == true_keys[0]
        metrics["bit_exact"] = compute_exact_proportion(known & is_correct, better="lower")
        metrics["wrong"] = compute_exact_proportion(~is_correct[known])
    if not known.all():
        advice = "more traces" if is_aligned else "align=true, or more traces"
        notes.append(
            f"{np.sum(~known)} of 16 bytes are unknown, and are written as ??. That is no evidence "
            "that the key is safe: the leakage model (the Hamming weight of first-round S-box "
            "outputs) does not fit these traces for those bytes, or the signal is too weak. "
            f"Try {advice}."
        )
    table: Table = {
        "byte": range(KEY_BYTES),
        "known": known.tolist(),
        "correlation": recovery.correlation.round(4).tolist(),
        "margin": recovery.margin.round(4).tolist(),
        "probability": recovery.probability.round(4).tolist(),
        "sample": (recovery.sample + data.first_sample).tolist(),
    }
    curves = {f"byte {index}": curve for index, curve in enumerate(recovery.curves)}
    return Result(
        metrics,
        headline="cpa_correlation",
        tables={"samples": table},
        plots={"Correlation of each byte's best guess": data.plot_over_time("correlation", curves)},
        notes=notes,
        provenance={"data": data.describe()},
    )
