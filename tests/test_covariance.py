"""The lagged sums and filters against an explicit lagged matrix."""

import numpy as np
import pytest

from mne_hpc.linear.covariance import convolve, cross_products, gram_matrix


def lagged(x, lags):
    pad = max(map(abs, lags))
    padded = np.pad(x, [(pad, pad), (0, 0)])
    return np.hstack([padded[pad - lag :][: len(x)] for lag in lags])


@pytest.fixture(params=range(12))
def case(request):
    """Series, lags on either side or both, and weights with gaps and repeats."""
    rng = np.random.default_rng(request.param)
    n_times = rng.choice([3, 40, 700, 5000])
    first = rng.integers(-60, 20)
    lags = range(first, first + rng.choice([1, 2, 9, 70]))
    x, y = (rng.normal(1, 1, (n_times, rng.integers(1, 6))) for _ in range(2))
    runs = rng.integers(0, 3, (3, n_times))
    weights = runs[:, np.cumsum(rng.random(n_times) < 0.03) % n_times]
    weights[2] *= request.param % 2
    return x, y, lags, weights


def test_cross_products_equal_the_explicit_ones(case):
    x, y, lags, weights = case
    found = cross_products(x, y, lags, weights)
    for own, sums in zip(weights, found, strict=True):
        expected = lagged(x, lags).T @ (own[:, None] * y)
        np.testing.assert_allclose(sums.reshape(expected.shape), expected, atol=1e-8)


def test_the_gram_matrix_is_exact_at_edges_and_gaps(case):
    x, _, lags, weights = case
    for own in (*weights, weights[0] > 0):
        expected = lagged(x, lags).T @ (own[:, None] * lagged(x, lags))
        np.testing.assert_allclose(gram_matrix(x, lags, own), expected, atol=1e-8)


def test_convolving_equals_the_explicit_product(case):
    x, y, lags, _ = case
    kernel = np.random.default_rng(0).normal(size=(len(lags), x.shape[1], y.shape[1]))
    expected = lagged(x, lags) @ kernel.reshape(-1, y.shape[1])
    np.testing.assert_allclose(convolve(x, kernel, lags), expected, atol=1e-9)


def test_long_series_are_summed_in_chunks():
    rng, lags = np.random.default_rng(0), range(-1, 3)
    x = rng.normal(size=(60_000, 40))
    weights = rng.integers(0, 2, len(x))
    matrix = lagged(x, lags)
    expected = matrix.T @ (weights[:, None] * matrix)
    np.testing.assert_allclose(gram_matrix(x, lags, weights), expected, atol=1e-6)
    kernel = rng.normal(size=(4, 40, 70))
    expected = matrix @ kernel.reshape(160, 70)
    np.testing.assert_allclose(convolve(x, kernel, lags), expected, atol=1e-9)
