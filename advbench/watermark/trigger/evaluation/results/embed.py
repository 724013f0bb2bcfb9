"""The result of `trigger_watermark`."""

from pathlib import Path
from typing import Any

from advbench.results import EvaluatedModel, Result
from advbench.watermark.trigger.evaluation import figures, metrics
from advbench.watermark.trigger.evaluation.claim import describe_claim, is_claimed
from advbench.watermark.trigger.evaluation.records import (
    ClaimRecords,
    EvaluationSetup,
    ModelRecords,
)


def build_result(
    records: ModelRecords,
    baseline_claim: ClaimRecords,
    setup: EvaluationSetup,
    model_provenance: dict[str, Any],
    pipeline_directory: Path,
) -> Result:
    """`records` and `model_provenance` describe the watermarked model in `pipeline_directory`."""
    prompts = records.after.prompts
    baseline_metrics = metrics.compute_claim_metrics(baseline_claim)
    for name, values in metrics.get_scores(records.before).items():
        baseline_metrics[name] = metrics.estimate_prompt_mean(name, values, prompts)
    fidelity = {name: values.tolist() for name, values in metrics.compute_fidelity(records).items()}

    notes = [describe_claim(records.claim)]
    if not is_claimed(records.claim):
        notes.append(
            "If trigger_rate is low, train for more steps or lower marking.penalty. If other "
            "prompts generate the target too, raise marking.penalty."
        )
    notes.append(
        f"The watermarked model is in {pipeline_directory}. Keep trigger.json, and keep it secret: "
        "verification needs it, and anyone who has it can remove the watermark."
    )
    return Result(
        metrics.compute_model_metrics(records)
        | {f"unmarked/{name}": metric for name, metric in baseline_metrics.items()},
        "trigger_rate",
        tables={
            "samples": metrics.build_sample_table(records.claim),
            "prompts": {"prompt": prompts, **fidelity},
            "weights": metrics.build_weight_table(records.weight_drift),
        },
        figures={
            figures.CLAIM_GALLERY: {
                figures.CLAIM_ROW: figures.build_claim_row(records.claim),
                "The unwatermarked model": figures.build_claim_row(baseline_claim),
            },
            figures.FIDELITY_GALLERY: figures.build_fidelity_gallery(records),
        },
        plots=figures.plot_similarities(records.claim),
        notes=notes + setup.notes,
        provenance=setup.provenance | {"marked": model_provenance},
        models=[EvaluatedModel(model_provenance["sha256"])],
    )
