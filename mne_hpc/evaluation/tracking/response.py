"""The temporal response function, from the sums of the test."""

import mne
import numpy as np

from ...linear.regression import solve_ridge
from .probes import smoothing
from .products import Products
from .series import Series, standardise

_PENALTIES = (1e-3, 1e-2, 0.1, 1, 10)
_N_FOLDS = 4


def solve_response(products: Products, units: np.ndarray) -> np.ndarray:
    """Regress the signals on the series' levels, (n_series, n_lags, n_chans).

    The result is times the channels' ``units``, and NaN where those are infinite.
    """
    n_lags, size = len(products.lags), len(products.gram) // 2
    prior = np.kron(np.eye(size // n_lags), smoothing(products.lags) ** 4)
    gram = prior @ products.gram[:size, :size] @ prior
    blocks = prior @ products.cross[:, :size]
    errors = np.zeros(len(_PENALTIES))
    for fold in range(_N_FOLDS):
        own = blocks[fold::_N_FOLDS].sum(0)
        weights = solve_ridge(
            gram * (1 - 1 / _N_FOLDS), blocks.sum(0) - own, _PENALTIES
        )
        errors += (weights * (gram @ weights / _N_FOLDS - 2 * own)).sum((1, 2))
    weights = solve_ridge(gram, blocks.sum(0), [_PENALTIES[errors.argmin()]])[0]
    kernels = (prior @ weights).reshape(-1, n_lags, len(units))
    return kernels * np.where(np.isinf(units), np.nan, units)


def mean_responses(
    kernels: list[tuple[list[int], np.ndarray]],
    lags: np.ndarray,
    target: Series,
    info: mne.Info,
) -> dict[str, mne.Evoked]:
    """Average kernels, each of some channels, for a rise by one unit in one sample."""
    if not kernels:
        return {}
    total = np.zeros((len(target.names), len(lags), info["nchan"]))
    count = np.zeros(info["nchan"], int)
    for picks, kernel in kernels:
        total[..., picks] += np.nan_to_num(kernel)
        count[picks] += np.isfinite(kernel[0, 0])
    sfreq = info["sfreq"]
    means = total / count.clip(1) / (lags[1] - lags[0]) / sfreq
    times = np.arange(round(lags[0] * sfreq), round(lags[-1] * sfreq) + 1) / sfreq
    spreads = standardise(target.values)[1]
    return {
        name: mne.EvokedArray(
            [np.interp(times, lags, channel) / spread for channel in mean.T],
            info,
            times[0],
            name,
            int(count.max()),
            verbose="error",
        )
        for name, mean, spread in zip(target.names, means, spreads, strict=True)
        if np.isfinite(spread)
    }
