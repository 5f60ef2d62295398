"""Linear models over time lags, between signals and features.

Series have the shape (n_epochs, n_bins, n_series). Lagged matrices exist only a chunk
of rows at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, signal

from .clock import Clock
from .regression import inverse_root, leading_axes, redundancy, solve_ridge

# In seconds after the frame.
RESPONSE = (-0.1, 0.6)
DECODING = (-0.1, 0.5)
_SHORTER_SPANS = ((0, 0.3), (0, 0.2))
_MATCH_STIMULUS, _MATCH_SIGNALS = 0.35, 0.1

_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10)
_MOST_INPUTS = 1024
_N_PAIRS = 8
# A person's own data at which others' signal and stimulus filters count half. Heads
# differ more than the time courses of their responses do.
_PRIOR_SECONDS = (60, 600)
_CHUNK = 2**21  # numbers


def lags_of(seconds: tuple[float, float], clock: Clock) -> np.ndarray:
    """Count a span of lags in bins."""
    first, last = (round(lag * clock.bin_rate) for lag in seconds)
    return np.arange(first, last + 1)


def _chunks(
    rows: np.ndarray, *parts: tuple[np.ndarray, np.ndarray]
) -> Iterator[tuple[tuple[np.ndarray, ...], list[np.ndarray]]]:
    """Yield some of the marked bins, and each series there at its rising offsets."""
    views = []
    for series, offsets in parts:
        before, after = max(0, -offsets[0]), max(0, offsets[-1])
        padded = np.pad(series.mT, [(0, 0), (0, 0), (before, after)])
        view = sliding_window_view(padded, len(offsets), axis=-1)
        views.append(view[:, :, before + offsets[0] :].swapaxes(1, 2))
    marked = np.argwhere(rows)
    width = sum(view[0, 0].size for view in views)
    step = max(_CHUNK // width, width)
    for start in range(0, len(marked), step):
        where = tuple(marked[start : start + step].T)
        yield where, [view[where].reshape(len(where[0]), -1) for view in views]


def _moments(
    rows: np.ndarray,
    inputs: tuple[np.ndarray, np.ndarray],
    outputs: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum the products of the inputs, of inputs and outputs, and of the outputs."""
    m, n = (series.shape[-1] * len(offsets) for series, offsets in (inputs, outputs))
    xx, xy, yy = np.zeros((m, m)), np.zeros((m, n)), np.zeros((n, n))
    for _, (x, y) in _chunks(rows, inputs, outputs):
        xx += x.T @ x
        xy += x.T @ y
        yy += y.T @ y
    return xx, xy, yy


def _filter(
    series: np.ndarray, offsets: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Multiply the lagged series by weights in the marked bins; others are zero."""
    result = np.zeros((*rows.shape, weights.shape[-1]), np.float32)
    for where, (x,) in _chunks(rows, (series, offsets)):
        result[where] = x @ weights
    return result


_NOW = np.array([0])


@dataclass
class Response:
    """The forward model, from the features to the signals.

    Attributes
    ----------
    full : ndarray, shape (2 * n_features, n_lags, n_chans)
        The responses to each feature's level, then to its absolute change. The longest
        lag is first.
    level : ndarray, shape (n_features, n_lags, n_chans)
        The responses in a model of the levels alone.
    """

    full: np.ndarray
    level: np.ndarray

    def predict(self, stimulus: np.ndarray, clock: Clock) -> np.ndarray:
        """Give the scaled signals that the levels and changes should evoke."""
        weights = self.full.reshape(-1, self.full.shape[-1])
        everywhere = np.ones(stimulus.shape[:2], bool)
        return _filter(stimulus, -lags_of(RESPONSE, clock)[::-1], weights, everywhere)


@dataclass
class Lagged:
    """The backward model, and a probabilistic CCA of signals and features.

    Attributes
    ----------
    spatial : ndarray, shape (n_chans, n_sources)
        White sources, those that follow the features most closely first.
    decoder : ndarray, shape (n_sources * n_lags, n_features)
    signal_side, stimulus_side : ndarray, shape (n_inputs, n_pairs)
        The canonical filters.
    correlations : ndarray, shape (n_pairs,)
        Of the canonical pairs, out of fold.
    redundancies : ndarray, shape (n_pairs,)
        The bins that are worth one independent sample of each pair.
    """

    spatial: np.ndarray
    decoder: np.ndarray
    signal_side: np.ndarray
    stimulus_side: np.ndarray
    correlations: np.ndarray
    redundancies: np.ndarray

    def decode(self, x: np.ndarray, rows: np.ndarray, clock: Clock) -> np.ndarray:
        """Decode the features at the ticks marked in (n_epochs, n_ticks)."""
        lags, bins = lags_of(DECODING, clock), np.zeros(x.shape[:2], bool)
        bins[:, :: clock.stride] = rows
        return _filter(x @ self.spatial, lags, self.decoder, bins)[:, :: clock.stride]

    def evidence(self, x: np.ndarray, stimulus: np.ndarray, clock: Clock) -> np.ndarray:
        """Give each bin's log ratio of the joint to the separate densities."""
        u, v = self._pairs(x, stimulus, np.ones(x.shape[:2], bool), clock)
        r = self.correlations
        ratios = (r * u * v - r**2 * (u**2 + v**2) / 2) / (1 - r**2)
        return (ratios - np.log1p(-(r**2)) / 2) @ (1 / self.redundancies)

    def _pairs(
        self, x: np.ndarray, stimulus: np.ndarray, rows: np.ndarray, clock: Clock
    ) -> tuple[np.ndarray, np.ndarray]:
        ahead, behind = _match_offsets(clock)
        return (
            _filter(x @ self.spatial, ahead, self.signal_side, rows),
            _filter(stimulus, behind, self.stimulus_side, rows),
        )


def _match_offsets(clock: Clock) -> tuple[np.ndarray, np.ndarray]:
    return lags_of((0, _MATCH_SIGNALS), clock), lags_of((-_MATCH_STIMULUS, 0), clock)


def fit_lagged(
    x: np.ndarray,
    stimulus: np.ndarray,
    folds: np.ndarray,
    n_folds: int,
    clock: Clock,
    priors: list[Lagged],
) -> tuple[Response, list[Lagged]]:
    """Solve the models, with their sizes and penalties chosen out of fold.

    Parameters
    ----------
    x : ndarray, shape (n_epochs, n_bins, n_chans)
        Scaled signals, zero where invalid.
    stimulus : ndarray, shape (n_epochs, n_bins, 2 * n_features)
        Standardised levels, then changes; zero where unknown.
    folds : ndarray of int, shape (n_epochs, n_bins)
        Each bin's fold, or -1 where it does not count.
    n_folds : int
    clock : Clock
    priors : list of Lagged
        Other people's models, toward which the canonical filters lean.

    Returns
    -------
    response : Response
    models : list of Lagged
        One without each fold, and last the one for all the data.
    """
    n_chans, levels = x.shape[-1], stimulus[..., : stimulus.shape[-1] // 2]
    past = stimulus, -lags_of(RESPONSE, clock)[::-1]
    both = np.concatenate([x, _flatten_spectrum(x)], -1), _NOW
    sums = [_moments(folds == fold, past, both) for fold in range(n_folds)]
    grams, crosses, covariances = map(np.array, zip(*sums, strict=True))
    half = grams.shape[-1] // 2
    full, level = (
        _best_ridge(grams[:, :n, :n], crosses[:, :n, :n_chans]) for n in (None, half)
    )
    shape = -1, len(past[1]), n_chans
    response = Response(full.reshape(shape), level.reshape(shape))

    lags = lags_of(DECODING, clock)
    n_sources = min(n_chans, max(8, _MOST_INPUTS // len(lags)))
    ticks = np.arange(x.shape[1]) % clock.stride == 0
    models, candidates, agreement = [], [], 0.0
    variates = np.zeros((2, *folds.shape, _N_PAIRS), np.float32)
    for fold in range(n_folds + 1):
        others, rows = np.arange(n_folds) != fold, (folds >= 0) & (folds != fold)
        spatial = _sources(
            grams[others].sum(0),
            crosses[others, :, n_chans:].sum(0),
            covariances[others, n_chans:, n_chans:].sum(0) / max(rows.sum(), 1),
        )[:, :n_sources]
        sources = x @ spatial
        model = _fit_pairs(spatial, x, stimulus, rows, clock, priors)
        gram, cross, _ = _moments(rows & ticks, (sources, lags), (levels, _NOW))
        candidates.append(_decoders(gram, cross, clock))
        models.append(model)
        variates += model._pairs(x, stimulus, folds == fold, clock)
        for where, (z,) in _chunks((folds == fold) & ticks, (sources, lags)):
            decoded = np.tensordot(z, candidates[-1], (1, 1))
            products = decoded * levels[where][:, None], decoded**2
            agreement += np.sum(products, 1, float)

    overlap, power = agreement + np.zeros((2, *candidates[0][:, 0].shape))
    best = (overlap / np.sqrt(power + 1e-30)).argmax(0)
    u, v = variates
    sizes = np.sqrt(np.square(variates).sum((1, 2), float).prod(0)) + 1e-30
    counts = redundancy(u.mT, v.mT, round(2 * clock.bin_rate))
    # Less its standard error, so that a pair that found nothing says nothing.
    error = np.sqrt(counts / max((folds >= 0).sum(), 1))
    correlations = ((u * v).sum((0, 1), float) / sizes - error).clip(0, 0.99)
    for model, options in zip(models, candidates, strict=True):
        model.decoder = options[best, :, np.arange(len(best))].T
        model.correlations, model.redundancies = correlations, counts
    return response, models


def _best_ridge(grams: np.ndarray, crosses: np.ndarray) -> np.ndarray:
    """Solve at the penalty that does best on held-out folds."""
    gram, cross, errors = grams.sum(0), crosses.sum(0), np.zeros(len(_PENALTIES))
    for own_gram, own_cross in zip(grams, crosses, strict=True):
        weights = solve_ridge(gram - own_gram, cross - own_cross, _PENALTIES)
        errors += (weights * (own_gram @ weights - 2 * own_cross)).sum((1, 2))
    return solve_ridge(gram, cross, [_PENALTIES[errors.argmin()]])[0]


def _flatten_spectrum(x: np.ndarray, order: int = 6) -> np.ndarray:
    """Remove what the past predicts, so that slow noise does not pick the sources."""
    length = x.shape[1]
    sums = np.array(
        [
            np.einsum("etc,etc->", x[:, lag:], x[:, : length - lag], dtype=float)
            for lag in range(min(order + 1, length))
        ]
    )
    sums[0] = 1.01 * sums[0] + 1e-12
    taps = np.append(1, -linalg.solve_toeplitz(sums[:-1], sums[1:]))
    return signal.lfilter(taps.astype(np.float32), np.ones(1, np.float32), x, axis=1)


def _sources(gram: np.ndarray, cross: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    whitener = inverse_root(covariance, 1e-2)
    cross = cross @ whitener
    explained = cross.T @ solve_ridge(gram, cross, [1e-2])[0]
    return whitener @ leading_axes(explained, len(whitener)).T


def _decoders(gram: np.ndarray, cross: np.ndarray, clock: Clock) -> np.ndarray:
    """Solve for several sources, spans and penalties, (n, n_inputs, n_features)."""
    lags = lags_of(DECODING, clock)
    source, lag = np.divmod(np.arange(len(gram)), len(lags))
    counts = np.unique(np.minimum([1, 3, len(gram)], source[-1] + 1))
    options = list(product(counts, (DECODING, *_SHORTER_SPANS)))
    weights = np.zeros((len(options), len(_PENALTIES), *cross.shape), np.float32)
    for own, (count, span) in zip(weights, options, strict=True):
        used = (source < count) & np.isin(lags[lag], lags_of(span, clock))
        own[:, used] = solve_ridge(gram[np.ix_(used, used)], cross[used], _PENALTIES)
    return np.concatenate(weights)


def _fit_pairs(
    spatial: np.ndarray,
    x: np.ndarray,
    stimulus: np.ndarray,
    rows: np.ndarray,
    clock: Clock,
    priors: list[Lagged],
) -> Lagged:
    """Make a model that has its canonical filters, and as yet nothing else."""
    ahead, behind = _match_offsets(clock)
    sources = x @ spatial
    sums = _moments(rows, (sources, ahead), (stimulus, behind))
    xx, xy, yy = (part / max(rows.sum(), 1) for part in sums)
    first, second = inverse_root(xx, 1e-2), inverse_root(yy, 1e-3)
    cross = first @ xy @ second
    if priors and rows.any():
        seconds = rows.sum() / clock.bin_rate
        own = seconds / (seconds + np.array(_PRIOR_SECONDS))
        channels = np.linalg.lstsq(sources[rows], x[rows])[0]
        lagged = np.eye(len(ahead))
        signal_sides = [
            np.kron(channels @ p.spatial, lagged) @ p.signal_side for p in priors
        ]
        stimulus_sides = [p.stimulus_side for p in priors]
        r = np.concatenate([p.correlations for p in priors])
        cross = (
            _favour(first @ xx @ np.hstack(signal_sides), r, 0.25 + 0.75 * own[0])
            @ cross
        )
        cross = cross @ _favour(
            second @ yy @ np.hstack(stimulus_sides), r, 0.05 + 0.95 * own[1]
        )
    left, _, right = np.linalg.svd(cross, full_matrices=False)
    sides = []
    for side, covariance in ((first @ left, xx), (second @ right.T, yy)):
        side = side[:, :_N_PAIRS]
        side = side / np.sqrt((side * (covariance @ side)).sum(0).clip(1e-12))
        sides.append(np.pad(side, [(0, 0), (0, _N_PAIRS - side.shape[1])]))
    signal_side, stimulus_side = (side.astype(np.float32) for side in sides)
    return Lagged(spatial, np.empty(0), signal_side, stimulus_side, *np.empty((2, 0)))


def _favour(directions: np.ndarray, weights: np.ndarray, rest: float) -> np.ndarray:
    """Make a filter that passes weighted directions, and ``rest`` of all others."""
    directions = directions * weights / (np.linalg.norm(directions, axis=0) + 1e-12)
    values, vectors = np.linalg.eigh(directions @ directions.T)
    passed = values / (values + 0.01 * values.max() + 1e-30)
    return vectors * (rest + (1 - rest) * passed) @ vectors.T
