"""A paired non-inferiority test on the kernel distances of two generators."""

from dataclasses import dataclass
from typing import Literal

from advbench.results import Metric
from advbench.watermark.generator.evaluation.kernel_distance import KernelDistance

# Fewer samples often contain no instance of a defect that affects a few percent of the images.
MIN_SAMPLE_COUNT = 100
# The control's distance can be 0, so the margin is relative to that distance plus this fraction
# of the reference's variance: the expected biased distance of 100 real images.
VARIANCE_FRACTION = 0.01

Decision = Literal["passes", "fails", "is inconclusive"]


@dataclass(frozen=True)
class NonInferiorityTest:
    """`excess` is the candidate's distance minus the control's, minus `margin`."""

    margin: float
    excess: Metric
    decision: Decision


def evaluate_noninferiority(
    candidate: KernelDistance,
    control: KernelDistance,
    reference_variance: float,
    relative_margin: float,
) -> NonInferiorityTest:
    """Pass if the 95% interval of the excess is below 0, which is a one-sided test at 2.5%.

    Both distances must come from the same noise and the same reference images.
    """
    absolute_margin = relative_margin * VARIANCE_FRACTION * reference_variance
    # The margin depends on the control's estimate, so it is part of the jackknifed statistic.
    limit = control.transform(factor=1 + relative_margin, offset=absolute_margin)
    excess = (candidate - limit).to_metric()
    decision: Decision = "is inconclusive"
    if excess.ci95 is not None:
        if excess.ci95[0] > 0:
            decision = "fails"
        elif excess.ci95[1] < 0 and excess.n >= MIN_SAMPLE_COUNT:
            decision = "passes"
    return NonInferiorityTest(limit.value - control.value, excess, decision)
