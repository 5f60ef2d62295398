"""Run the fitted models of formats 2 and 3, so that they give what they gave.

Nothing here is ever fitted.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.time import Axis, rebin
from ..linear.filters import Filter
from ..linear.signals import Signals
from ..linear.trials import Aspects, Ridge, Trials
from ..linear.views import Shown


@dataclass
class FormerTrials(Trials):
    """Models of trials that also regress on the slow waveform of some ``axes``."""

    axes: np.ndarray
    waveform: Ridge

    @property
    def thresholds(self) -> np.ndarray:
        """What each output must reach to be selected."""
        usual = super().thresholds
        return np.append(usual, np.full(len(self.waveform.weights), usual[-1]))

    def predict(self, x: Aspects) -> np.ndarray:
        """Decode to (n_windows, n_coordinates, n_outputs), the waveform's last."""
        count = len(self.waveform.mean) // len(self.axes)
        slow = self.axes @ x.cosines @ self.matched.temporal[:, :count]
        own = self.waveform.predict(slow).transpose(1, 2, 0)
        return np.concatenate([super().predict(x), own], -1)


@dataclass
class FormerLagged:
    """A backward and a forward model, and a CCA, on the clock's bins.

    Attributes
    ----------
    backward, signal_side : Filter
        From the signals.
    forward, stimulus_side : Filter
        From the features' levels and absolute changes.
    correlations, pair_weights : ndarray, shape (n_pairs,)
    changes : ndarray, shape (2, n_features)
        The mean and the spread of the changes.
    explained, feature_weights : ndarray, shape (n_features,)
    reach : tuple of float
    """

    backward: Filter
    forward: Filter
    signal_side: Filter
    stimulus_side: Filter
    correlations: np.ndarray
    pair_weights: np.ndarray
    changes: np.ndarray
    explained: np.ndarray
    feature_weights: np.ndarray
    reach: tuple[float, float]

    def decode(self, x: Signals) -> np.ndarray:
        """Give the scores, (n_epochs, n_ticks, n_scores)."""
        assert x.clock is not None
        return _each_epoch(self.backward, x.bins)[:, :: x.clock.stride]

    def encode(self, shown: Shown) -> tuple[np.ndarray, float]:
        """Give the scaled signals, (n_epochs, n_times, n_chans), and their rate."""
        signals = _each_epoch(self.forward, self._regressors(shown))
        return signals, shown.view.clock.bin_rate

    def evidence(
        self, x: Signals, decoded: Callable[[], np.ndarray]
    ) -> Callable[[Shown], np.ndarray]:
        """Average the CCA's log ratio with that of the density about ``decoded``."""
        u, ticks, r = (
            _each_epoch(self.signal_side, x.bins),
            decoded(),
            self.correlations,
        )

        def weigh(shown: Shown) -> np.ndarray:
            clock, truth = shown.view.clock, shown.ticks
            errors = np.square(truth - ticks) / (1 - self.explained)
            ratios = (truth**2 - errors - np.log1p(-self.explained)) / 2
            total = np.nansum(ratios * self.feature_weights, -1)
            v = _each_epoch(self.stimulus_side, self._regressors(shown))
            ratios = (r * u * v - r**2 * (u**2 + v**2) / 2) / (1 - r**2)
            bins = (ratios - np.log1p(-(r**2)) / 2) @ self.pair_weights
            total += bins.reshape(len(bins), -1, clock.stride).sum(-1)
            count = shown.windows.n_frames
            frames = rebin(total[..., None] / 2, clock.rate, clock.fps, count)
            return frames[..., 0] * clock.rate / clock.fps

        return weigh

    def _regressors(self, shown: Shown) -> np.ndarray:
        y, clock = shown.scores[0].values, shown.view.clock
        change = abs(np.diff(y, axis=1, prepend=np.nan))
        both = np.concatenate([y, (change - self.changes[0]) / self.changes[1]], -1)
        count = clock.count_ticks(y.shape[1]) * clock.stride
        return np.nan_to_num(rebin(both, clock.fps, clock.bin_rate, count))


def _each_epoch(model: Filter, epochs: np.ndarray) -> np.ndarray:
    axis = Axis(np.full(len(epochs), epochs.shape[1]), len(model.weights))
    return axis.split(model(axis.join(epochs)), epochs.shape[1])
