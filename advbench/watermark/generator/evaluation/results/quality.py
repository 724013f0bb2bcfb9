"""The result of `diffusion_quality`."""

from advbench.results import EvaluatedModel, Metric, Result
from advbench.watermark.generator.data.dataset import ImageDataset
from advbench.watermark.generator.evaluation.figures import PREVIEW_NOTE
from advbench.watermark.generator.evaluation.kernel_distance import compute_kernel_variance
from advbench.watermark.generator.evaluation.metrics import (
    ReferenceFeatures,
    add_prefix,
    build_distance_metrics,
)
from advbench.watermark.generator.evaluation.noninferiority import (
    MIN_SAMPLE_COUNT,
    evaluate_noninferiority,
)
from advbench.watermark.generator.evaluation.records import Distances
from advbench.watermark.generator.models.base import DiffusionModel


def build_result(
    distances: dict[str, Distances],
    relative_margin: float,
    *,
    generators: dict[str, DiffusionModel],
    dataset: ImageDataset,
    reference_images: ImageDataset,
    reference: ReferenceFeatures,
    sampler_description: str,
) -> Result:
    """Test "marked" and "degraded" against "control". These key `distances` and `generators`."""
    extractor = reference.extractor
    control = distances["control"]
    sample_count = control.frechet.n
    reference_variance = compute_kernel_variance(reference.features)
    metrics = add_prefix("control", build_distance_metrics(control, extractor))
    tests = {}
    for name in ("marked", "degraded"):
        kernel = distances[name].kernel
        test = evaluate_noninferiority(kernel, control.kernel, reference_variance, relative_margin)
        tests[name] = test
        candidate_metrics = {
            **build_distance_metrics(distances[name], extractor),
            "above_control": (kernel - control.kernel).to_metric(),
            "above_margin": test.excess,
            "passes": Metric(float(test.decision == "passes"), sample_count),
        }
        metrics |= add_prefix(name, candidate_metrics)

    notes = [f"The {name} generator {test.decision}." for name, test in tests.items()]
    if tests["degraded"].decision == "passes":
        notes.append("So the test's sensitivity is not shown: raise degrade, or lower margin.")
    notes += [
        "above_control is the paired difference in kernel distance, from the same noise. "
        f"above_margin subtracts the margin of {tests['marked'].margin:.3g} "
        f"(margin={relative_margin:g}) from it. A generator passes if that interval is below 0, on "
        f"{MIN_SAMPLE_COUNT} samples or more, and fails if it is above 0. An inconclusive test "
        "needs more samples.",
        f"{sample_count:,} samples each, from {sampler_description}. {reference.describe()}",
        PREVIEW_NOTE,
    ]

    generator_provenance = {name: generator.describe() for name, generator in generators.items()}
    extractor_provenance = extractor.describe()
    return Result(
        metrics,
        headline=f"marked/{extractor.kernel_name}",
        notes=notes,
        provenance={
            "data": dataset.describe(),
            "reference": reference_images.describe(),
            "extractor": extractor_provenance,
            "generators": generator_provenance,
        },
        models=[EvaluatedModel(generator_provenance["marked"]["sha256"])],
        auxiliary_hashes={"FID extractors": extractor_provenance["sha256"]},
    )
