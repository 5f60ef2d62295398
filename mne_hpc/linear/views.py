"""Masks and features as a few coordinates for each window."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..data.windows import Windows
from .clock import Clock, rebin
from .regression import redundancy

_N_COMPONENTS = 32
_MOST_ROWS = 2000


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the leading variances and axes; at least one, even of constant rows."""
    count = min(_N_COMPONENTS, *centred.shape)
    _, values, axes = randomized_svd(centred, count, n_iter=3, random_state=0)
    count = max(1, (values > 1e-3 * values[0]).sum())
    return values[:count] ** 2 / len(centred), axes[:count]


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]]


@dataclass
class MaskView:
    """The principal components of the training masks.

    Attributes
    ----------
    mean : ndarray, shape (height, width)
    axes : ndarray, shape (n_coordinates, height, width)
    size : float
        The standard deviation of the first coordinate.
    redundancy : float
        The pixels that are worth one independent one.
    """

    mean: np.ndarray
    axes: np.ndarray
    size: float
    redundancy: float

    @classmethod
    def fit(cls, windows: Windows) -> "MaskView":
        """Describe the masks of the valid windows."""
        assert windows.mask_bank is not None and windows.mask_index is not None
        mean = windows.mean_mask()
        centred = windows.mask_bank[_some(windows.mask_index[windows.valid])] - mean
        centred = centred.reshape(len(centred), -1)
        variances, axes = _principal_axes(centred)
        alone = np.square(centred.var(0)).sum() + 1e-12
        overlap = max(1.0, float(np.square(variances).sum() / alone))
        return cls(
            mean, axes.reshape(-1, *mean.shape), float(variances[0] ** 0.5), overlap
        )

    def project(self, masks: np.ndarray) -> np.ndarray:
        """Map (..., height, width) to (..., n_coordinates)."""
        origin = np.tensordot(self.axes, self.mean)
        return np.tensordot(masks, self.axes, ((-2, -1), (-2, -1))) - origin

    def coordinates(self, windows: Windows) -> np.ndarray:
        """Give (n_epochs, n_windows, n_coordinates)."""
        return self.project(np.asarray(windows.mask_bank))[windows.mask_index]


@dataclass
class FeatureView:
    """The scale of the features, and their principal components within a window.

    Attributes
    ----------
    clock : Clock
    mean, scale, mean_change, change_scale : ndarray, shape (n_features,)
        Of the features, and of the absolute change from frame to frame once they are
        standardised. A feature that was constant has scale 0.
    redundancy : ndarray, shape (n_features,)
        The ticks that are worth one independent one.
    overlap : float
        The features that are worth one independent one.
    axes : ndarray, shape (n_coordinates, n_parts * n_features)
    """

    clock: Clock
    mean: np.ndarray
    scale: np.ndarray
    mean_change: np.ndarray
    change_scale: np.ndarray
    redundancy: np.ndarray
    overlap: float
    axes: np.ndarray

    @classmethod
    def fit(cls, windows: Windows) -> "FeatureView":
        """Describe the features of the valid windows."""
        assert windows.features is not None and windows.fps is not None
        clock = Clock(windows.fps, windows.shape[-1] / windows.window, windows.window)
        valid = windows.valid_at(windows.features.shape[1], windows.fps)
        y = np.ma.masked_invalid(np.where(valid[..., None], windows.features, np.nan))
        mean, scale = (f((0, 1), float).filled(0) for f in (y.mean, y.std))
        scale[y.max((0, 1)) == y.min((0, 1))] = 0
        change = abs(np.ma.diff((y - mean) / np.where(scale, scale, np.inf), axis=1))
        statistics = change.mean((0, 1)).filled(0), change.std((0, 1)).filled(1)
        view = cls(
            clock, mean, scale, statistics[0], statistics[1].clip(1e-3), *[0 * mean] * 3
        )
        ticks = np.nan_to_num(view.ticks(windows))
        view.redundancy = redundancy(ticks.mT, ticks.mT, round(30 * clock.rate))
        flat = ticks.reshape(-1, len(mean))
        flat = flat / (np.linalg.norm(flat, axis=0) + 1e-12)
        view.overlap = max(1.0, float(np.square(flat.T @ flat).sum() / len(mean)))
        parts = np.nan_to_num(view.parts(windows))[:, : windows.shape[1]]
        view.axes = _principal_axes(_some(parts[windows.valid]))[1]
        return view

    def count_windows(self, windows: Windows, n_frames: int) -> int:
        """Count the windows that the frames reach into, with an incomplete last one."""
        clock = self.clock
        reach = (clock.count_ticks(n_frames) / clock.rate - clock.lead) / clock.window
        return max(windows.shape[1], math.ceil(reach - 1e-6))

    def ticks(self, windows: Windows) -> np.ndarray:
        """Give the standardised features, (n_epochs, n_ticks, n_features), or NaN."""
        y = self._standardised(windows)
        count = self.clock.count_ticks(y.shape[1])
        return rebin(y, self.clock.fps, self.clock.rate, count)

    def parts(self, windows: Windows) -> np.ndarray:
        """Average them to (n_epochs, n_windows, n_parts * n_features), or NaN."""
        y, clock = self._standardised(windows), self.clock
        count = self.count_windows(windows, y.shape[1])
        rate = clock.n_parts / clock.window
        parts = rebin(y, clock.fps, rate, count * clock.n_parts, clock.lead)
        return parts.reshape(len(y), count, -1)

    def coordinates(self, windows: Windows) -> np.ndarray:
        """Give (n_epochs, n_windows, n_coordinates)."""
        return np.nan_to_num(self.parts(windows)) @ self.axes.T

    def stimulus(self, windows: Windows) -> np.ndarray:
        """Give the levels and the absolute changes in each bin; zero where unknown."""
        y, clock = self._standardised(windows), self.clock
        change = abs(np.diff(y, axis=1, prepend=np.nan))
        both = np.concatenate([y, (change - self.mean_change) / self.change_scale], -1)
        count = clock.count_ticks(y.shape[1]) * clock.stride
        return np.nan_to_num(rebin(both, clock.fps, clock.bin_rate, count))

    def to_ticks(self, coordinates: np.ndarray, n_ticks: int) -> np.ndarray:
        """Undo :meth:`coordinates`, to standardised ticks."""
        parts = (coordinates @ self.axes).reshape(len(coordinates), -1, len(self.mean))
        rate = self.clock.n_parts / self.clock.window
        return rebin(parts, rate, self.clock.rate, n_ticks, -self.clock.lead)

    def to_frames(self, ticks: np.ndarray, n_frames: int) -> np.ndarray:
        """Undo :meth:`ticks`, to (n_epochs, n_frames, n_features)."""
        frames = rebin(ticks, self.clock.rate, self.clock.fps, n_frames)
        return frames * self.scale + self.mean

    def _standardised(self, windows: Windows) -> np.ndarray:
        scale = np.where(self.scale, self.scale, np.inf)
        return ((windows.features - self.mean) / scale).astype(np.float32)
