"""The result of `trigger_verify`."""

from advbench.results import EvaluatedModel, Result
from advbench.watermark.trigger.evaluation import figures, metrics
from advbench.watermark.trigger.evaluation.claim import describe_claim
from advbench.watermark.trigger.evaluation.records import ClaimRecords, EvaluationSetup


def build_result(claim: ClaimRecords, setup: EvaluationSetup) -> Result:
    """The provenance has a `model` for a suspect pipeline, and `data` for supplied images."""
    model = setup.provenance.get("model")
    return Result(
        metrics.compute_claim_metrics(claim),
        "trigger_rate",
        tables={"samples": metrics.build_sample_table(claim)},
        figures={figures.CLAIM_GALLERY: {figures.CLAIM_ROW: figures.build_claim_row(claim)}},
        plots=figures.plot_similarities(claim),
        notes=[describe_claim(claim), *setup.notes],
        provenance=setup.provenance,
        models=[EvaluatedModel(model["sha256"])] if model else [],
    )
