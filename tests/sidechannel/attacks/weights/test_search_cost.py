"""The shortcuts of the weight search give the results of the direct computation."""

import numpy as np
import pytest

from advbench.sidechannel import MlpSimulator, recover_network
from advbench.sidechannel.attacks.weights import neuron_search
from advbench.sidechannel.attacks.weights.operand_search import OperandSearch
from advbench.sidechannel.attacks.weights.regression import compute_residual_scatter


def test_residual_scatter_matches_least_squares_with_collinear_covariates():
    variables = np.random.default_rng(0).integers(0, 32, (3, 6, 50)).astype(np.float32)
    variables[:, 1] = 2 * variables[:, 0]
    for rows, scatter in zip(variables, compute_residual_scatter(variables, 4), strict=True):
        design, targets = np.hsplit(rows.T.astype(np.float64), [4])
        residuals = targets - design @ np.linalg.lstsq(design, targets)[0]
        np.testing.assert_allclose(scatter, residuals.T @ residuals, rtol=1e-8)


@pytest.mark.parametrize("is_subset_decisive", [True, False])
def test_sums_are_searched_on_all_traces_only_if_a_subset_is_not_decisive(
    monkeypatch, is_subset_decisive
):
    trace_counts = set()
    find_sum = OperandSearch.find_sum

    def record_trace_count(search, *arguments):
        trace_counts.add(search.trace_count)
        return find_sum(search, *arguments)

    monkeypatch.setattr(OperandSearch, "find_sum", record_trace_count)
    if not is_subset_decisive:
        monkeypatch.setattr(neuron_search, "DECISIVE_Z_SCORE", np.inf)
    data = MlpSimulator(traces=4000, layers=[3, 1]).capture()
    (layer,) = recover_network(data.load(), data.field("inputs"), [3, 1], align=False).layers
    assert layer.known.all()
    expected = np.column_stack([data.secret.weights[0], data.secret.biases[0]])
    np.testing.assert_array_equal(layer.estimates, expected)
    assert min(trace_counts) <= 2000
    assert (4000 in trace_counts) != is_subset_decisive
