"""The linear algebra that the experts share."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

_TINY = 1e-12


def inverse_root(covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    """Give the symmetric whitener of a covariance, shrunk to its mean eigenvalue."""
    values, vectors = np.linalg.eigh(covariance.astype(float))
    values = values.clip(0) + shrinkage * values.mean() + _TINY
    return (vectors / np.sqrt(values) @ vectors.T).astype(np.float32)


def leading_axes(covariance: np.ndarray, count: int) -> np.ndarray:
    """Give the eigenvectors with the largest eigenvalues, as rows."""
    return np.linalg.eigh(covariance)[1].T[::-1][:count].astype(np.float32)


def solve_ridge(
    gram: np.ndarray, cross: np.ndarray, penalties: Sequence[float]
) -> np.ndarray:
    """Give weights, (n_penalties, n_inputs, n_targets).

    The penalties are in units of the inputs' mean sum of squares.
    """
    unit = np.trace(gram) / len(gram) + _TINY
    shifted, weights = np.array(gram, float).T, []
    for penalty in penalties:
        np.fill_diagonal(shifted, np.diag(gram) + penalty * unit)
        # NumPy's solver, since SciPy's threads and NumPy's get in each other's way.
        weights.append(np.linalg.solve(shifted, cross))
    return np.array(weights, np.float32)


def weigh_experts(
    outputs: np.ndarray, target: np.ndarray, hurdles: np.ndarray, n_independent: float
) -> np.ndarray:
    """Give non-negative weights to experts' out-of-fold outputs.

    Parameters
    ----------
    outputs : ndarray, shape (n_samples, n_experts)
    target : ndarray, shape (n_samples,)
        With mean zero.
    hurdles : ndarray, shape (n_experts,)
        The standard errors by which each expert must help, to be heard at all.
    n_independent : float
        What the samples are worth.

    Returns
    -------
    ndarray, shape (n_experts,)
    """
    sizes = np.linalg.norm(outputs, axis=0).astype(float) + _TINY
    size = float(np.linalg.norm(target)) + _TINY
    gram = (outputs / sizes).T @ (outputs / sizes) + 1e-6 * np.eye(len(sizes))
    cross = (outputs / sizes).T @ target / size

    def solve(heard: np.ndarray, cost: np.ndarray) -> np.ndarray:
        weights = np.zeros(len(sizes))
        if heard.any():
            root = linalg.cholesky(gram[np.ix_(heard, heard)])
            wanted = linalg.solve_triangular(root, (cross - cost)[heard], trans="T")
            weights[heard] = optimize.nnls(root, wanted, maxiter=1000)[0]
        return weights

    everyone = np.ones(len(sizes), bool)
    unexplained = max(1 - solve(everyone, 0 * hurdles) @ cross, 0)
    error = np.sqrt(unexplained / max(n_independent, 1))
    weights = solve(solve(everyone, hurdles * error) > 0, 0 * hurdles)
    # Too faint to cost anything, this still ranks the trials where none was heard.
    weights += 0.01 * error * (hurdles == 0)
    return weights * size / sizes * (sizes > 1e3 * _TINY)


def redundancy(first: np.ndarray, second: np.ndarray, reach: int) -> np.ndarray:
    """Count the samples that are worth one independent product of two series.

    This is Bartlett's sum over their autocorrelations, up to a lag of ``reach``. Both
    have the shape (n_epochs, n_series, n_samples), and the result (n_series,).
    """

    def autocorrelation(x: np.ndarray) -> np.ndarray:
        power = sum(abs(np.fft.rfft(epoch, 2 * x.shape[-1])) ** 2 for epoch in x)
        sums = np.fft.irfft(power)[:, : min(reach, x.shape[-1])]
        return sums / (sums[:, :1] + _TINY)

    return (2 * (autocorrelation(first) * autocorrelation(second)).sum(1) - 1).clip(1)
