"""The result of `antispoof_train`."""

from advbench.antispoof.data.dataset import FileDetections, LoadedFaceDataset
from advbench.antispoof.data.splits import DataSplits
from advbench.antispoof.evaluation import figures
from advbench.antispoof.evaluation.calibration import Calibration
from advbench.antispoof.evaluation.metrics import measure_error_rates, measure_non_response
from advbench.antispoof.evaluation.records import SplitEvaluation
from advbench.antispoof.evaluation.results import common
from advbench.antispoof.models.base import SpoofTree
from advbench.results import EvaluatedModel, Metric, Result
from advbench.runs.provenance import hash_weights


def build_result(
    evaluation: SplitEvaluation,
    tree: SpoofTree,
    dataset: LoadedFaceDataset,
    splits: DataSplits,
    test_files: FileDetections | None,
    calibration: Calibration,
) -> Result:
    """Report the `evaluation` of `tree` on the test split, and non-response on `test_files`."""
    metrics = measure_error_rates(evaluation.scores, evaluation.threshold)
    metrics["threshold"] = Metric(evaluation.threshold, 1)
    weights_hash = hash_weights(tree)
    tables = {
        "predictions": common.build_prediction_table(evaluation),
        **common.build_no_face_tables(dataset),
    }
    galleries = {"The worst files": figures.build_worst_files_gallery(evaluation)}
    return Result(
        metrics=common.combine_metrics(metrics, measure_non_response(test_files), dataset),
        headline="acer",
        tables=tables,
        figures={
            "The tree": {"Test faces": [figures.render_tree_diagram(evaluation)]},
            **galleries,
        },
        plots={
            "ROC": figures.plot_roc_curves({"all spoofs": evaluation}),
            "Scores": figures.plot_score_histograms(evaluation),
            "Faces at each leaf": figures.plot_leaf_counts(evaluation),
        },
        notes=common.build_notes([evaluation], dataset, splits, calibration),
        provenance={
            "model": {**tree.settings, "sha256": weights_hash},
            "data": common.describe_data(dataset, common.list_subjects(splits)),
        },
        sensitivity=dict.fromkeys([*tables, *galleries], "personal"),
        outcomes=common.build_outcomes({"": evaluation}),
        models=[EvaluatedModel(weights_hash)],
    )
