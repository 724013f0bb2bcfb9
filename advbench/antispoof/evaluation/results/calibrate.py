"""The result of `antispoof_calibrate`."""

from dataclasses import replace

from advbench.antispoof.data.dataset import LoadedFaceDataset
from advbench.antispoof.evaluation.conformal import compute_bpcer_bound, describe_guarantee
from advbench.antispoof.evaluation.metrics import measure_non_response, measure_threshold_rates
from advbench.antispoof.evaluation.records import SplitEvaluation
from advbench.antispoof.evaluation.results import common
from advbench.antispoof.evaluation.training_data import get_limitation
from advbench.antispoof.models.base import SpoofTree
from advbench.results import EvaluatedModel, Metric, Result
from advbench.runs.provenance import hash_weights


def build_result(
    evaluation: SplitEvaluation, tree: SpoofTree, dataset: LoadedFaceDataset, bpcer: float
) -> Result:
    """Report the new threshold of `tree`. `evaluation` has the input checkpoint's threshold."""
    scores = evaluation.scores
    threshold = float(tree.threshold)
    subject_count = len(set(scores.subject))
    bound = compute_bpcer_bound(bpcer, subject_count)
    limitation = get_limitation(tree.settings["training_data"])
    metrics = {
        "bpcer_bound": Metric(bound, subject_count, None, "fraction", "lower"),
        "threshold": Metric(threshold, 1),
        "previous_threshold": Metric(evaluation.threshold, 1),
        "previous_bpcer": measure_threshold_rates(scores, evaluation.threshold)["bpcer"],
    }
    notes = [
        *limitation.notes,
        *dataset.notes,
        describe_guarantee(bpcer, subject_count),
        "The bound requires subjects that the model was not trained on. Live faces do not measure "
        "the APCER, which a higher threshold raises: run antispoof_evaluate on spoofs from the "
        "same camera.",
    ]
    tables = {
        "predictions": common.build_prediction_table(replace(evaluation, threshold=threshold)),
        **common.build_no_face_tables(dataset),
    }
    weights_hash = hash_weights(tree)
    return Result(
        metrics=limitation.add_caveats(metrics) | measure_non_response(dataset.detections),
        headline="bpcer_bound",
        tables=tables,
        notes=notes,
        provenance={
            "model": {**tree.settings, "sha256": weights_hash},
            "data": {"source": dataset.source, "sha256": dataset.faces.compute_sha256()},
        },
        sensitivity=dict.fromkeys(tables, "personal"),
        models=[EvaluatedModel(weights_hash)],
    )
