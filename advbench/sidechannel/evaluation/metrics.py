"""The metrics of a recovered network."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from advbench.results import Metric
from advbench.results.statistics import compute_exact_proportion, estimate_proportion
from advbench.sidechannel.attacks.weights.recovery import RecoveredNetwork
from advbench.sidechannel.models.mlp import MlpParameters


def flatten_arrays(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """The elements of all `arrays`, in one dimension."""
    return np.concatenate([array.ravel() for array in arrays])


def match_true_parameters(recovery: RecoveredNetwork, secret: MlpParameters) -> list[np.ndarray]:
    """The parameters of `secret`, arranged like each layer's `estimates`.

    In an unordered layer, each neuron is matched with the most similar true one: a permutation of
    the neurons is the same network to an attacker.
    """
    matrices = []
    order = np.arange(secret.sizes[0])
    for layer, weights, biases in zip(recovery.layers, secret.weights, secret.biases, strict=True):
        matrix = np.column_stack([weights[:, order], biases])
        similarity = np.isclose(layer.estimates[:, None], matrix, rtol=1e-3, atol=0).sum(2)
        order = (
            np.arange(len(matrix)) if layer.is_ordered else linear_sum_assignment(-similarity)[1]
        )
        matrices.append(matrix[order])
    return matrices


def count_equal_bits(estimates: np.ndarray | np.float32, true_values: np.ndarray) -> np.ndarray:
    """For each pair of float32 values, how many of their 32 bits agree."""
    differences = estimates.view(np.uint32) ^ true_values.view(np.uint32)
    return 32 - np.bitwise_count(differences).astype(int)


def compute_relative_error(estimates: np.ndarray | np.float32, true_values: np.ndarray) -> float:
    """The mean relative error. It is 1 for any other estimate of a true zero.

    It has one significant digit: an error of one ULP is 2⁻²³ / mantissa, so more reveal the weight.
    """
    errors = np.abs(estimates.astype(np.float64) - true_values)
    divisors = np.where(true_values != 0, np.abs(true_values), np.where(errors > 0, errors, 1))
    return float(f"{np.mean(errors / divisors):.1g}")


def compute_recovery_metrics(
    recovery: RecoveredNetwork, secret: MlpParameters | None
) -> dict[str, Metric]:
    """The metrics over all parameters, and with a `secret` also their correctness."""
    estimates = flatten_arrays(layer.estimates for layer in recovery.layers)
    known = flatten_arrays(layer.known for layer in recovery.layers)
    is_leaking = ~np.isnan(estimates)
    peaks = [abs(c.correlation) for layer in recovery.layers for c in layer.confidences.values()]
    metrics = {
        "recovered": compute_exact_proportion(known, better="lower"),
        "leaking": compute_exact_proportion(is_leaking, better="lower"),
        "cpa_correlation": Metric(
            float(np.mean(peaks)) if peaks else None, len(peaks), better="lower"
        ),
    }
    if secret is None:
        return metrics
    true_values = flatten_arrays(match_true_parameters(recovery, secret))
    is_exact = estimates == true_values
    pair = estimates[is_leaking], true_values[is_leaking]
    count = recovery.leaking_count
    return metrics | {
        "bit_exact": compute_exact_proportion(known & is_exact, better="lower"),
        "wrong": compute_exact_proportion(~is_exact[known]),
        "exact_bits": Metric(float(count_equal_bits(*pair).mean()) if count else None, count),
        "relative_error": Metric(compute_relative_error(*pair) if count else None, count),
    }


@torch.no_grad()
def compare_outputs(
    recovery: RecoveredNetwork, secret: MlpParameters, inputs: np.ndarray
) -> dict[str, Metric]:
    """Compare both networks on the distinct rows of `inputs`. One output's class is its sign."""
    # The interval of `agreement` assumes independent trials, which repeated inputs are not.
    batch = torch.tensor(np.unique(inputs, axis=0)).float()
    original = MlpParameters.from_matrices(
        match_true_parameters(recovery, secret), secret.activation
    )
    outputs = recovery.network().to_torch()(batch)
    expected = original.to_torch()(batch)
    error = float((outputs - expected).norm() / expected.norm().clamp_min(1e-30))
    if outputs.shape[1] == 1:
        outputs = torch.cat([outputs, -outputs], 1)
        expected = torch.cat([expected, -expected], 1)
    # Equal outputs, as from a network of zeros, predict no class.
    agrees = (outputs.argmax(1) == expected.argmax(1)) & (outputs.amax(1) > outputs.amin(1))
    return {
        "agreement": estimate_proportion(agrees.numpy(), better="lower"),
        "output_error": Metric(error if np.isfinite(error) else None, len(batch)),
    }
