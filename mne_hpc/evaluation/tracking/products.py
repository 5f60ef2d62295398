"""Each block's lagged cross-products of one subject's signals with the target."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

from ...data.time import windows_at
from .aspects import Aspect
from .blocks import Blocks
from .series import Series

_NOISE_SMOOTHING = 0.045  # seconds
_CHUNK = 4096  # bins
_LEAST_TRIALS = 3  # for their mean time course to be removed
_NOTHING_LEFT = 1e-4  # of a target's variance, after the confounds


class Products(NamedTuple):
    """Sums over time. Regressors are laid out as (n_series, n_lags).

    Attributes
    ----------
    cross : ndarray, shape (n_blocks, n_regressors, n_signals)
    gram : ndarray, shape (n_regressors, n_regressors)
    absorbed : ndarray, shape (n_regressors, n_regressors)
        The part of ``gram`` by which the regressions make the blocks agree by chance.
    noise : ndarray, shape (n_samples, n_signals)
        Some of the signals that entered the sums, at the frequencies of a response.
    lags : ndarray, shape (n_lags,)
        Seconds from the target to the signals.
    n_bins : int
        The bins that entered the sums.
    """

    cross: np.ndarray
    gram: np.ndarray
    absorbed: np.ndarray
    noise: np.ndarray
    lags: np.ndarray
    n_bins: int


def cross_products(
    x: Aspect,
    target: Series,
    confounds: Series | None,
    blocks: Blocks,
    window: float,
    span: tuple[float, float],
) -> Products:
    """Sum the products, without the confounds and the mean course of a trial."""
    count, rate = x.values.shape[1], x.rate
    lags = np.arange(round(span[0] * rate), round(span[1] * rate) + 1)
    shown = target.at(rate, count)
    given = shown[..., :0] if confounds is None else confounds.at(rate, count)
    valid = np.isfinite(x.values[..., 0]) & np.isfinite(shown).any(-1)
    if confounds is not None:  # a response to unknown ones could not be removed
        before = blocks.continued[:, None].repeat(max(0, lags[-1]), 1)
        unknown = np.hstack([before, np.isnan(given).any(-1)])
        valid &= ~sliding_window_view(unknown, before.shape[1] + 1, axis=1).any(-1)
    series = np.nan_to_num(np.concatenate([shown, given], -1), nan=0.0)
    series = signal.lfilter(x.taps, 1, series, axis=1)
    series, _ = _without_trial_mean(series, np.ones_like(valid), blocks, rate)
    signals, leverage = _without_trial_mean(
        np.nan_to_num(x.values), valid, blocks, rate
    )
    reach = abs(lags).max()
    padded = np.pad(series, [(0, 0), (reach, reach), (0, 0)])[:, reach - lags[-1] :]
    lagged = sliding_window_view(padded, len(lags), axis=1)[..., ::-1]
    steps = windows_at(count, rate, window).clip(max=blocks.labels.shape[1] - 1)
    labels = np.where(valid, blocks.labels[:, steps], -1)
    weights = _trust(signals, valid, rate)
    n_blocks, n_signals = len(blocks.apart), signals.shape[-1]
    size, n_given = shown.shape[-1] * len(lags), given.shape[-1] * len(lags)

    def chunks(block: int) -> Iterator[list[np.ndarray]]:
        places = np.argwhere(labels == block)
        for start in range(0, len(places), _CHUNK):
            epoch, step = places[start : start + _CHUNK].T
            rows = np.hstack(
                [lagged[epoch, step].reshape(len(step), -1), signals[epoch, step]]
            )
            weight = weights[epoch, step, None]
            if blocks.stretches:  # or else drift would link distant blocks
                _, firsts, own = np.unique(epoch, True, True)
                sums = (np.add.reduceat(a, firsts) for a in (rows * weight, weight))
                rows -= np.divide(*sums)[own]
            yield np.split(rows * np.sqrt(weight), [size, size + n_given], axis=1)

    sums = np.zeros((n_given, size + n_given + n_signals))
    for block in range(n_blocks if n_given else 0):
        for parts in chunks(block):
            sums += parts[1].T @ np.hstack(parts)
    with_target, own, with_signals = np.split(sums, [size, size + n_given], axis=1)
    values, vectors = np.linalg.eigh(own)
    kept = values > 1e-9 * values.max(initial=0)
    basis = vectors[:, kept] / np.sqrt(values[kept])
    slopes = [basis @ (basis.T @ part) for part in (with_target, with_signals)]

    cross, noise = np.zeros((n_blocks, size, n_signals)), [np.zeros((0, n_signals))]
    gram, absorbed, whole = np.zeros((size, size)), np.zeros((size, size)), 0.0
    for block in range(n_blocks):
        overlap = np.zeros((n_given, size))
        for s, z, e in chunks(block):
            whole += np.square(s).sum(0)
            s, e = s - z @ slopes[0], e - z @ slopes[1]
            cross[block] += s.T @ e
            gram += s.T @ s
            overlap += z.T @ s
            slow = ndimage.gaussian_filter1d(e, _NOISE_SMOOTHING * rate, axis=0)
            noise.append(slow[:: 1 + valid.sum() // 20_000])
        overlap = basis.T @ overlap
        absorbed += overlap.T @ overlap
    left = np.diag(gram) > _NOTHING_LEFT * whole + 1e-12
    absorbed += leverage * (gram - absorbed)
    gram, absorbed = (part * np.outer(left, left) for part in (gram, absorbed))
    cross *= left[:, None]
    return Products(
        cross, gram, absorbed, np.concatenate(noise), lags / rate, int(valid.sum())
    )


def _without_trial_mean(
    values: np.ndarray, valid: np.ndarray, blocks: Blocks, rate: float
) -> tuple[np.ndarray, float]:
    """Remove what trials share at each time. Give also a trial's usual share in it."""
    if len(np.unique(blocks.trials)) < _LEAST_TRIALS or not valid.any():
        return values, 0.0
    epoch, step = np.nonzero(valid)
    slots = np.round(blocks.times * rate).astype(int)[epoch] + step
    trials = pd.Series(blocks.trials[epoch])
    enough = trials.groupby(slots).transform("nunique").to_numpy() >= _LEAST_TRIALS
    own, total = (
        trials.groupby(by).transform("size") for by in ([slots, trials], slots)
    )
    means = pd.DataFrame(values[valid]).groupby(slots).transform("mean").to_numpy()
    values = values.copy()
    values[valid] -= means * enough[:, None]
    return values, float((own / total * enough).mean())


def _trust(signals: np.ndarray, valid: np.ndarray, rate: float) -> np.ndarray:
    """Weigh down each second that is noisier than most, as blinks are."""
    power = np.square(signals).mean(-1) * valid
    power = ndimage.uniform_filter1d(power, max(1, round(rate)), axis=1)
    usual = 1.2 * np.median(power[valid]) + 1e-30 if valid.any() else 1.0
    return usual / np.maximum(power, usual)
