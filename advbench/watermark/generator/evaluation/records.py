"""What is measured on the samples of a generator. The tasks' results are built from these."""

from dataclasses import dataclass

import numpy as np

from advbench.results import Metric
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.generator.evaluation.kernel_distance import KernelDistance
from advbench.watermark.generator.models.sampling import Samples


@dataclass(frozen=True)
class Distances:
    """The distances between the features of a generator's samples and of the reference images."""

    frechet: Metric
    kernel: KernelDistance


@dataclass(frozen=True)
class VerificationRecords:
    """Watermark detection on N new samples of a generator.

    Attributes:
        samples: The images. They reveal the watermark, so they never go into a `Result`.
        detections: On the samples as generated, and after each distortion.
        step_bit_acc: (steps, K), the bit accuracy of the first K samples after each denoising step.
        sampler_description: The method, step count and precision.
    """

    samples: Samples
    detections: DetectionRecords
    step_bit_acc: np.ndarray
    sampler_description: str

    @property
    def sample_ids(self) -> list[str]:
        return [str(index) for index in range(len(self.samples.images_uint8))]


@dataclass(frozen=True)
class BaselineRecords:
    """An unwatermarked generator. `psnr` is (N,), in dB, to the watermarked generator's samples."""

    detections: DetectionRecords
    distances: Distances
    psnr: np.ndarray


@dataclass(frozen=True)
class StudyPoint:
    """One generator of a study.

    Attributes:
        series: The name of its curve. Empty if the study has only one.
        x: The attack strength or the key length.
        detections: None for a generator that has no key.
        blank_count: The number of samples that are blank or NaN.
    """

    series: str
    x: float
    detections: DetectionRecords | None
    distances: Distances
    blank_count: int

    @property
    def label(self) -> str:
        return f"{self.series} {self.x:g}".strip()
