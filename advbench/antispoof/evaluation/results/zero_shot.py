"""The result of `antispoof_zero_shot`."""

import numpy as np

from advbench.antispoof.data.dataset import LIVE, FileDetections, LoadedFaceDataset
from advbench.antispoof.data.simulator import SIMULATED_PREFIX
from advbench.antispoof.data.splits import DataSplits
from advbench.antispoof.evaluation import figures
from advbench.antispoof.evaluation.calibration import Calibration
from advbench.antispoof.evaluation.metrics import measure_error_rates, measure_non_response
from advbench.antispoof.evaluation.records import SplitEvaluation
from advbench.antispoof.evaluation.results import common, held_out
from advbench.results import Metric, Plot, Result

RATES = ("apcer", "bpcer", "acer", "eer", "auc")


def build_result(
    evaluations: dict[str, SplitEvaluation],
    dataset: LoadedFaceDataset,
    splits: DataSplits,
    test_files: FileDetections | None,
    calibration: Calibration,
    *,
    is_subset: bool,
) -> Result:
    """Report each rate per held-out type, with its mean and standard deviation over the types.

    Args:
        evaluations: By held-out spoof type.
        test_files: For the non-response rates.
        is_subset: Whether the user selected the types. If not, the types in which no face was
            detected get `apnrr/TYPE` too.
    """
    rates = {name: measure_error_rates(e.scores, e.threshold) for name, e in evaluations.items()}
    summary = held_out.summarize_rates(rates, RATES, "unseen type")

    if test_files is not None and is_subset:
        test_files = test_files[np.isin(test_files.category, [LIVE, *evaluations])]
    non_response = measure_non_response(test_files)
    # Like `apcer`, it is the mean over the held-out types. A simulated type has no files.
    type_rates = [
        non_response[key].value for name in evaluations if (key := f"apnrr/{name}") in non_response
    ]
    if type_rates:
        mean_rate = float(np.array(type_rates).mean())
        non_response["apnrr"] = Metric(mean_rate, len(type_rates), None, "fraction", "lower")

    plots: dict[str, Plot] = {
        "ROC of each unseen type": figures.plot_roc_curves(evaluations),
        "Each type left out, in %": summary.heatmap,
    }
    diagrams = {}
    galleries = {}
    for name, evaluation in evaluations.items():
        plots[f"Scores without {name}"] = figures.plot_score_histograms(evaluation)
        diagrams[f"Without {name}"] = [figures.render_tree_diagram(evaluation)]
        galleries[f"The worst files without {name}"] = figures.build_worst_files_gallery(evaluation)

    personal_tables = {
        "predictions": held_out.build_prediction_table(evaluations),
        **common.build_no_face_tables(dataset),
    }
    return Result(
        metrics=common.combine_metrics(summary.metrics, non_response, dataset),
        headline="acer",
        tables={"zero_shot": summary.table, **personal_tables},
        figures={"The trees": diagrams, **galleries},
        plots=plots,
        notes=[
            *common.build_notes(evaluations.values(), dataset, splits, calibration),
            *_build_protocol_notes(dataset, splits),
        ],
        provenance={"data": common.describe_data(dataset, common.list_subjects(splits))},
        sensitivity=dict.fromkeys([*personal_tables, *galleries], "personal"),
        outcomes=common.build_outcomes({f"{name}\n": e for name, e in evaluations.items()}),
    )


def _build_protocol_notes(dataset: LoadedFaceDataset, splits: DataSplits) -> list[str]:
    notes = ["Each model's held-out type is excluded from training and from threshold selection."]
    real_types = set(dataset.faces.spoof_types)
    if real_types and any(SIMULATED_PREFIX in name for name in splits.train.spoof_types):
        notes.append(
            "A simulated type is held out only with the real type of the same name. A real type "
            "that resembles it under another name, as paper does print, is not entirely unseen."
        )
    if untested_types := sorted(real_types.difference(splits.test.spoof_types)):
        notes.append(f"No test subject has these types: {', '.join(untested_types)}.")
    return notes
