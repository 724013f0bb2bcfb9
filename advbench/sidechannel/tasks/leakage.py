"""`leakage`: find the samples at which the power draw depends on the labels or inputs."""

from advbench.results import Result
from advbench.runs import Run
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.evaluation.evaluator import Align, evaluate_leakage, fit_aligner
from advbench.sidechannel.evaluation.results.leakage import build_result
from advbench.sidechannel.evaluation.trace_groups import group_traces


def assess_leakage(
    *, run: Run, data: TraceSet, column: int = 0, align: Align = False, max_shift: int | None = None
) -> Result:
    """Compute the SNR, and the fixed-versus-random t-test (TVLA) if the set has two groups.

    Args:
        column: The column of the labels, or else of the inputs, whose values group the traces.
        align: An alignment mode, True to select one, or False.
        max_shift: The largest shift in alignment, in samples.
    """
    groups = group_traces(data, column)
    aligner = fit_aligner(data, align, max_shift)
    return build_result(evaluate_leakage(data, groups, aligner), data)
