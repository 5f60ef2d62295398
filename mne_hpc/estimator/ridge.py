"""A linear model to compare with."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from ..model_selection import find_groups
from ..windows import Windows
from .inputs import InputSpec, read_training_data, require_masks

_BANDS = np.array([1, 4, 8, 14, 30, 46])  # Hz
_N_BINS = 12
_N_COMPONENTS = 64
_MAX_WINDOWS = 10_000
_PENALTIES = np.logspace(0, 5, 11)
_CUE_WEIGHT = 10  # so that a penalty fit for noisy signals spares the cue


class RidgeDecoder(BaseEstimator):
    """Ridge regression of the hidden masks on the cue and on features of one window.

    The features are each channel's band powers and pooled waveform, and the logarithm
    of the channels' covariance. There is a model for each step and readout.

    Parameters
    ----------
    n_steps : int
        Windows in a sequence.
    use_signals : bool
        If false, only the cue is read.
    use_cue : bool
        If false, only the signals are read.
    """

    def __init__(
        self, n_steps: int = 4, use_signals: bool = True, use_cue: bool = True
    ) -> None:
        self.n_steps = n_steps
        self.use_signals = use_signals
        self.use_cue = use_cue

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the models. The input is as for :class:`HybridPredictiveCoder`."""
        windows = read_training_data(X, y)
        self.spec_ = InputSpec.of(windows)
        rng = np.random.default_rng(0)
        enough = max(1, _MAX_WINDOWS // windows.shape[1])
        windows = windows[np.sort(rng.permutation(len(windows))[:enough])]
        masks, valid = _flat_masks(windows), windows.valid
        self.mean_mask_ = masks[valid].mean(0)
        count = min(_N_COMPONENTS, *masks[valid].shape)
        self.components_ = randomized_svd(
            masks[valid] - self.mean_mask_, count, n_iter=2, random_state=0
        )[2]
        scores = (masks - self.mean_mask_) @ self.components_.T
        self.cue_scale_ = _CUE_WEIGHT / max(scores[..., 0].std(), 1e-6)
        spread = np.where(windows.good[:, None], windows.data.std(-1), 0)[valid]
        self.scale_ = np.ma.median(np.ma.masked_equal(spread, 0), axis=0).filled(np.inf)
        self.scaler_ = StandardScaler().fit(self._features(windows)[valid])

        held_out = find_groups(windows.metadata).labels % 3 == 1
        signals, self.models_ = self._signals(windows), {}
        for step in range(1, min(self.n_steps, windows.shape[1])):
            rows, starts = np.nonzero(valid[:, step:])
            for lead in (0, 1):
                inputs = self._join(
                    scores[rows, starts], signals[rows, starts + step - lead]
                )
                targets = scores[rows, starts + step]
                self.models_[step, lead] = _fit_ridge(inputs, targets, held_out[rows])
        return self

    def predict(self, X: Any, masks: Any = None) -> np.ndarray:
        """Predict from the cue and the window itself, (n_epochs, n_windows, h, w)."""
        return self._predict(X, masks, lead=0)

    def forecast(self, X: Any, masks: Any = None) -> np.ndarray:
        """Predict from the cue and the window before, (n_epochs, n_windows, h, w)."""
        return self._predict(X, masks, lead=1)

    def _predict(self, X: Any, masks: Any, lead: int) -> np.ndarray:
        check_is_fitted(self)
        windows = require_masks(self.spec_.read(X, masks, self.n_steps))
        cues = _flat_masks(windows)[:, :: self.n_steps]
        scores, signals = (
            (cues - self.mean_mask_) @ self.components_.T,
            self._signals(windows),
        )
        predicted = cues.repeat(self.n_steps, axis=1)[:, : windows.shape[1]]
        for step in range(1, min(self.n_steps, windows.shape[1])):
            targets = np.arange(step, windows.shape[1], self.n_steps)
            inputs = self._join(scores[:, : len(targets)], signals[:, targets - lead])
            found = self.models_[step, lead].predict(np.concatenate(inputs))
            found = found.reshape(len(windows), len(targets), -1).astype(np.float32)
            predicted[:, targets] = found @ self.components_ + self.mean_mask_
        return predicted.clip(0, 1).reshape(
            *windows.valid.shape, *self.spec_.mask_shape
        )

    def _join(self, cues: np.ndarray, signals: np.ndarray) -> np.ndarray:
        return np.concatenate([cues * self.cue_scale_ * self.use_cue, signals], axis=-1)

    def _signals(self, windows: Windows) -> np.ndarray:
        features = (self._features(windows) - self.scaler_.mean_) / self.scaler_.scale_
        return features.clip(-4, 4) * windows.valid[..., None]

    def _features(self, windows: Windows) -> np.ndarray:
        if not self.use_signals:
            return np.zeros((*windows.valid.shape, 1))
        n_chans, n_times = windows.shape[2:]
        frequencies = np.fft.rfftfreq(n_times, 1 / self.spec_.sfreq)
        bands = np.digitize(frequencies, _BANDS)[:, None] == np.arange(1, len(_BANDS))
        n_bins = min(_N_BINS, n_times)
        bins = np.arange(n_times)[:, None] * n_bins // n_times == np.arange(n_bins)
        broad = (frequencies >= _BANDS[1]) & (frequencies < _BANDS[-2])
        features = []
        for part in np.array_split(windows.data, 1 + windows.data.size // 2**22):
            x = part / self.scale_[:, None]
            spectrum = np.fft.rfft(x, norm="forward")
            power = np.log(abs(spectrum) ** 2 @ bands + 1e-6)
            passed = np.concatenate(
                [spectrum[..., broad].real, spectrum[..., broad].imag], -1
            )
            values, vectors = np.linalg.eigh(
                passed @ passed.mT + 1e-3 * np.eye(n_chans)
            )
            logarithm = vectors * np.log(values.clip(1e-3))[..., None, :] @ vectors.mT
            own = np.concatenate([power, x @ bins], -1).reshape(
                *x.shape[:2], n_chans * (bands.shape[1] + n_bins)
            )
            features.append(
                np.concatenate([own, logarithm[..., *np.triu_indices(n_chans)]], -1)
            )
        return np.concatenate(features)


def _fit_ridge(inputs: np.ndarray, targets: np.ndarray, held_out: np.ndarray) -> Ridge:
    """Choose the penalty on whole stimuli, since many windows share a mask."""
    penalty = np.median(_PENALTIES)
    if 0 < held_out.sum() < len(held_out):
        # One decomposition serves every penalty, given a copy of the targets for each.
        tiled = np.tile(targets, len(_PENALTIES))
        trial = Ridge(_PENALTIES.repeat(targets.shape[1]), solver="svd")
        trial.fit(inputs[~held_out], tiled[~held_out])
        errors = np.square(trial.predict(inputs[held_out]) - tiled[held_out]).sum(0)
        penalty = _PENALTIES[errors.reshape(len(_PENALTIES), -1).sum(1).argmin()]
    return Ridge(penalty).fit(inputs, targets)


def _flat_masks(windows: Windows) -> np.ndarray:
    return np.asarray(windows.masks).reshape(*windows.valid.shape, -1)
