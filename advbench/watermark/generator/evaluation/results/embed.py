"""The result of `diffusion_watermark`."""

from pathlib import Path

import numpy as np

from advbench.results import EvaluatedModel, Result
from advbench.results.statistics import estimate_mean_fraction
from advbench.watermark.codec.evaluation.metrics import compute_detection_metrics, summarize_psnr
from advbench.watermark.codec.evaluation.results.common import (
    NEW_KEY_NOTE,
    build_detection_outcomes,
    build_detection_table,
)
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.generator.data.dataset import ImageDataset
from advbench.watermark.generator.evaluation.figures import PREVIEW_NOTE
from advbench.watermark.generator.evaluation.metrics import (
    ReferenceFeatures,
    add_prefix,
    build_distance_metrics,
)
from advbench.watermark.generator.evaluation.records import (
    BaselineRecords,
    Distances,
    VerificationRecords,
)
from advbench.watermark.generator.evaluation.results.verify import (
    compute_verification_metrics,
    describe_verification,
    plot_verification,
)
from advbench.watermark.generator.models.base import DiffusionModel

MIN_CODEC_BIT_ACCURACY = 0.98


def build_result(
    verification: VerificationRecords,
    distances: Distances,
    baselines: dict[str, BaselineRecords],
    codec_bit_acc: np.ndarray,
    *,
    generators: dict[str, DiffusionModel],
    codec: Codec,
    dataset: ImageDataset,
    reference: ReferenceFeatures,
    generator_directory: Path,
    is_new_key: bool,
) -> Result:
    """Report the watermarked generator, and compare it with each of the `baselines`.

    Args:
        verification: Of the watermarked generator.
        distances: Of the watermarked generator.
        codec_bit_acc: (N,), on training images that the codec itself watermarked. It is an upper
            bound for the generator.
        generators: "marked" and the baselines, for the provenance.
    """
    extractor = reference.extractor
    metrics = compute_verification_metrics(verification)
    metrics |= build_distance_metrics(distances, extractor)
    for name, baseline in baselines.items():
        kernel_difference = distances.kernel - baseline.distances.kernel
        baseline_metrics = {
            **compute_detection_metrics(baseline.detections),
            **build_distance_metrics(baseline.distances, extractor),
            f"marked_minus_{extractor.kernel_name}": kernel_difference.to_metric(),
            "psnr_to_marked": summarize_psnr(baseline.psnr),
        }
        metrics |= add_prefix(name, baseline_metrics)
    metrics["marked_data_bit_acc"] = estimate_mean_fraction(codec_bit_acc, better="higher")

    notes = [*describe_verification(verification), reference.describe()]
    if codec_bit_acc.mean() < MIN_CODEC_BIT_ACCURACY:
        notes.append(
            f"The codec decodes only {codec_bit_acc.mean():.0%} of the bits from images that it "
            "watermarked itself, which limits the generator: train the codec longer, or lower "
            "marking.psnr."
        )
    notes.append(
        f"The {codec.bits}-bit watermark was embedded by training on {len(dataset):,} images "
        f"({dataset.source}). The watermarked generator is in {generator_directory}."
    )
    if is_new_key:
        notes.append(NEW_KEY_NOTE)
    notes.append(PREVIEW_NOTE)

    generator_provenance = {name: generator.describe() for name, generator in generators.items()}
    extractor_provenance = extractor.describe()
    return Result(
        metrics,
        headline="bit_acc",
        tables={"samples": build_detection_table(verification.detections, verification.sample_ids)},
        plots=plot_verification(verification),
        notes=notes,
        provenance={
            "codec": codec.describe(),
            "data": dataset.describe(),
            "extractor": extractor_provenance,
            "generators": generator_provenance,
        },
        outcomes=build_detection_outcomes(verification.detections, verification.sample_ids),
        models=[EvaluatedModel(generator_provenance["marked"]["sha256"])],
        auxiliary_hashes={"FID extractors": extractor_provenance["sha256"]},
    )
