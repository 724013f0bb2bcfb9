"""Least squares on a few covariates. `einsum` starts no BLAS threads to compete with torch's."""

import numpy as np
from numba import njit


def fit_least_squares(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The coefficients of an (N, covariates) `design` for (N,) or (N, K) `targets`."""
    gram = np.einsum("ij,ik->jk", design, design)
    return np.linalg.lstsq(gram, np.einsum("ij,i...->j...", design, targets), rcond=1e-10)[0]


def compute_residuals(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The part of (N, K) `targets` that the (N, covariates) `design` does not explain."""
    return targets - np.einsum("ij,jk->ik", design, fit_least_squares(design, targets))


def compute_partial_correlations(of_guesses: np.ndarray, of_covariates: np.ndarray) -> np.ndarray:
    """The (guesses, samples) correlations that remain given C covariates.

    Args:
        of_guesses: (guesses, C + samples) correlations with the covariates, then the samples.
        of_covariates: (C, C + samples) correlations with the same columns.
    """
    count = len(of_covariates)
    guess_covariate = of_guesses[:, :count]
    covariate_covariate, covariate_sample = np.hsplit(of_covariates, [count])
    inverse = np.linalg.pinv(covariate_covariate, rtol=1e-5, hermitian=True)
    coefficients = guess_covariate @ inverse
    guess_variance = 1 - np.einsum("ij,ij->i", coefficients, guess_covariate)
    sample_variance = 1 - np.einsum("ij,ij->j", inverse @ covariate_sample, covariate_sample)
    guess_scales = np.maximum(guess_variance, 1e-2) ** -0.5
    sample_scales = np.maximum(sample_variance, 1e-3) ** -0.5
    return _subtract_and_scale(of_guesses, coefficients, of_covariates, guess_scales, sample_scales)


def compute_residual_scatter(variables: np.ndarray, covariate_count: int) -> np.ndarray:
    """The (B, K, K) scatter matrices of K targets after regression on C covariates.

    Args:
        variables: (B, C + K, N) float32: for each of B regressions, its covariates and then its
            targets.
        covariate_count: C.
    """
    gram = _compute_gram_matrices(variables)
    covariate_gram = gram[:, :covariate_count, :covariate_count]
    cross_products = gram[:, :covariate_count, covariate_count:]
    inverse = np.linalg.pinv(covariate_gram, rtol=1e-10, hermitian=True)
    explained = cross_products.mT @ inverse @ cross_products
    return gram[:, covariate_count:, covariate_count:] - explained


@njit(cache=True)
def _subtract_and_scale(
    of_guesses: np.ndarray,
    coefficients: np.ndarray,
    of_covariates: np.ndarray,
    guess_scales: np.ndarray,
    sample_scales: np.ndarray,
) -> np.ndarray:
    """The last step of `compute_partial_correlations`, in one pass over the large matrix."""
    count = len(of_covariates)
    partial = np.empty((len(guess_scales), len(sample_scales)))
    for guess in range(len(partial)):
        row = partial[guess]
        correlations = of_guesses[guess, count:]
        for sample in range(len(row)):
            row[sample] = correlations[sample]
        for covariate in range(count):
            coefficient = coefficients[guess, covariate]
            correlations = of_covariates[covariate, count:]
            for sample in range(len(row)):
                row[sample] -= coefficient * correlations[sample]
        for sample in range(len(row)):
            row[sample] *= guess_scales[guess] * sample_scales[sample]
    return partial


@njit(cache=True, fastmath={"reassoc"})
def _compute_gram_matrices(variables: np.ndarray) -> np.ndarray:
    """The float64 (B, K, K) products of the rows of (B, K, N) `variables`."""
    batch_size, row_count, column_count = variables.shape
    gram = np.empty((batch_size, row_count, row_count))
    for index in range(batch_size):
        for first in range(row_count):
            for second in range(first + 1):
                left = variables[index, first]
                right = variables[index, second]
                total = 0.0
                for column in range(column_count):
                    total += np.float64(left[column]) * np.float64(right[column])
                gram[index, first, second] = gram[index, second, first] = total
    return gram
