"""The result of `antispoof_cross_dataset`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from advbench.antispoof.data.dataset import LIVE, LoadedFaceDataset
from advbench.antispoof.data.records import UNTYPED_SPOOF
from advbench.antispoof.evaluation import figures
from advbench.antispoof.evaluation.metrics import (
    measure_error_rates,
    measure_non_response,
    measure_threshold_rates,
)
from advbench.antispoof.evaluation.records import SplitEvaluation
from advbench.antispoof.evaluation.results import common, held_out
from advbench.results import Metric, Plot, Result

RATES = ("eer", "auc", "hter", "apcer", "bpcer")


class HeldOutDataset(NamedTuple):
    """The `evaluation` on one dataset, with the `notes` and provenance of its model's splits."""

    evaluation: SplitEvaluation
    notes: list[str]
    subjects: dict[str, list[str]]


def build_result(records: dict[str, HeldOutDataset], dataset: LoadedFaceDataset) -> Result:
    """Report each rate per held-out dataset, with its mean and standard deviation over them."""
    evaluations = {name: record.evaluation for name, record in records.items()}
    rates = {name: _measure_rates(evaluation) for name, evaluation in evaluations.items()}
    summary = held_out.summarize_rates(rates, RATES, "unseen dataset")
    non_response: dict[str, Metric] = {}
    if (files := dataset.detections) is not None:
        for name in records:
            metrics = measure_non_response(files[files.dataset == name])
            non_response |= {f"{key}/{name}": metrics[key] for key in metrics if "/" not in key}

    plots: dict[str, Plot] = {
        "ROC of each unseen dataset": figures.plot_roc_curves(evaluations),
        "Each dataset left out, in %": summary.heatmap,
    }
    galleries = {}
    for name, evaluation in evaluations.items():
        plots[f"Scores on {name}"] = figures.plot_score_histograms(evaluation)
        galleries[f"The worst files of {name}"] = figures.build_worst_files_gallery(evaluation)
    personal_tables = {
        "predictions": held_out.build_prediction_table(evaluations),
        **common.build_no_face_tables(dataset),
    }
    return Result(
        metrics=common.combine_metrics(summary.metrics, non_response, dataset),
        headline="eer",
        tables={"cross_dataset": summary.table, **personal_tables},
        figures=galleries,
        plots=plots,
        notes=[
            *common.build_data_notes(evaluations.values(), dataset),
            f"Each model is tested on all subjects of one of {dataset.source}, which is excluded "
            "from training and from threshold selection. apcer is that of the worst spoof type; "
            "hter is the mean of bpcer and of the APCER of all types pooled. Intervals apply to "
            "new subjects of the same dataset. The threshold's bound does not extend to another "
            "camera: antispoof_calibrate sets a threshold for one.",
            *(f"Without {name}: {' '.join(record.notes)}" for name, record in records.items()),
        ],
        provenance={
            "data": common.describe_data(
                dataset, {name: record.subjects for name, record in records.items()}
            )
        },
        sensitivity=dict.fromkeys([*personal_tables, *galleries], "personal"),
    )


def _measure_rates(evaluation: SplitEvaluation) -> dict[str, Metric]:
    scores = evaluation.scores
    # The half total error rate is the ACER with all spoofs as one type.
    pooled_scores = replace(scores, category=np.where(scores.is_spoof, UNTYPED_SPOOF, LIVE))
    hter = measure_threshold_rates(pooled_scores, evaluation.threshold)["acer"]
    return measure_error_rates(scores, evaluation.threshold) | {"hter": hter}
