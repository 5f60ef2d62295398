"""The linear model by itself, to compare with."""

from typing import Any, Self

import mne
import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..data.features import require_features
from ..data.limits import check_limit
from ..data.masks import require_masks
from ..data.reading import read_training_data
from ..data.splits import find_groups, usable_rows
from ..data.windows import Windows
from ..linear.factor import Reading
from ..linear.fitting import fit_factor
from .calibration import calibrate_linear
from .exposure import Exposure
from .responses import evoked_response, expected_signals
from .scores import ground_truth, mask_evidence, skill
from .spec import InputSpec, check_units


class RidgeDecoder(BaseEstimator):
    """The linear factor of :class:`HybridPredictiveCoder`, without the network.

    It is solved in closed form, with every penalty and weight chosen out of fold. The
    methods take and give the same as those of :class:`HybridPredictiveCoder`.

    Parameters
    ----------
    n_steps : int
        Windows in a sequence.
    use_signals : bool
        If false, only the cue is read.
    use_cue : bool
        If false, only the signals are read. Changing it needs no refit.
    score_seen : bool
        Whether ``score`` accepts new recordings of stimuli met in training.

    Attributes
    ----------
    spec_ : InputSpec
        The channels, rate, window, masks and features that the model accepts.
    """

    def __init__(
        self,
        n_steps: int = 4,
        use_signals: bool = True,
        use_cue: bool = True,
        score_seen: bool = False,
    ) -> None:
        self.n_steps = n_steps
        self.use_signals = use_signals
        self.use_cue = use_cue
        self.score_seen = score_seen

    def fit(self, X: Any, y: Any = None) -> Self:
        """Solve the model."""
        check_limit("n_steps", self.n_steps)
        windows = read_training_data(X, y)
        spec, rows = InputSpec.of(windows), usable_rows(windows)
        self.linear_, _ = fit_factor(
            windows,
            spec.subject_rows(windows),
            find_groups(windows.identities).labels,
            self.n_steps,
            self.use_signals,
        )
        self.spec_, self.exposure_ = spec, Exposure().after(windows, rows[:0])
        return self

    def calibrate(self, X: Any, y: Any = None) -> Self:
        """Adapt to the people or the day in ``X``. Other subjects stay as they are."""
        check_is_fitted(self)
        windows = self.spec_.read(X, y)
        self.spec_, factor, _ = calibrate_linear(
            self.spec_, self.linear_, windows, self.n_steps, self.use_signals
        )
        assert factor is not None
        self.linear_ = factor
        if windows.has_target:
            self.exposure_ = self.exposure_.after(windows, np.empty(0, int))
        return self

    def predict(self, X: Any, masks: Any = None) -> np.ndarray:
        """Decode the masks, or else the features."""
        return self._predict(*self._read(X, masks, self.n_steps), ahead=False)

    def forecast(self, X: Any, masks: Any = None) -> np.ndarray:
        """Predict each hidden window from the cue and the earlier windows' signals."""
        return self._predict(*self._read(X, masks, self.n_steps), ahead=True)

    def predict_features(self, X: Any) -> np.ndarray:
        """Decode the features from the signals, (n_epochs, n_frames, n_features)."""
        windows, reading = self._read(X)
        self.spec_.check_has_features()
        return self._features(windows, reading, None, ahead=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give 1 - squared error / that of the training mean."""
        windows, reading = self._read(X, y)
        if not self.score_seen:
            self.exposure_.check_unseen(windows)
        mean_mask = self.linear_.masks.mean if self.linear_.masks else None
        truth, mean, scored = ground_truth(
            windows, mean_mask, self.linear_, self.n_steps, ahead=False
        )
        predicted = self._predict(windows, reading, ahead=False)
        return skill(truth, predicted, mean, scored, sample_weight)

    def score_samples(self, X: Any, y: Any = None) -> np.ndarray:
        """Give the log evidence that the signals go with each frame or mask."""
        windows, reading = self._read(X, y)
        if (masks := self.linear_.masks) and np.ndim(y) != 3:
            logits = self.linear_.mask_logits(reading, None, self.n_steps, False)
            windows = require_masks(windows)
            return mask_evidence(windows, logits, masks.mean, masks.redundancy)
        ticks = self.linear_.feature_ticks(reading, None, self.n_steps, False)
        return self.linear_.evidence(reading, require_features(windows), ticks)

    def predict_signals(self, X: Any, y: Any = None) -> np.ndarray:
        """Give the signals that the features predict, (n_epochs, n_chans, n_times)."""
        check_is_fitted(self)
        self.spec_.check_has_features()
        signals = expected_signals(self.linear_, self.spec_, self.spec_.read(X, y))
        return signals[:, self.spec_.channel_order(X)]

    def response(self, feature: int | str = 0, subject: Any = None) -> mne.Evoked:
        """Give the response to a feature."""
        check_is_fitted(self)
        self.spec_.check_has_features()
        return evoked_response(self.linear_, self.spec_, feature, subject)

    def _read(
        self, X: Any, y: Any = None, read_every: int = 1
    ) -> tuple[Windows, Reading]:
        check_is_fitted(self)
        check_limit("n_steps", self.n_steps)
        windows = self.spec_.read(X, y, read_every)
        subjects = self.spec_.subject_rows(windows)
        scales = np.array([subject.scaling.scale for subject in self.linear_.subjects])
        check_units(windows, scales[subjects])
        n_frames = self.spec_.count_frames(windows)
        return windows, self.linear_.read(windows, subjects, n_frames)

    def _predict(self, windows: Windows, reading: Reading, ahead: bool) -> np.ndarray:
        cued = windows if self.use_cue and self.spec_.has_cues(windows) else None
        if self.linear_.masks is None:
            return self._features(windows, reading, cued, ahead)
        logits = self.linear_.mask_logits(reading, cued, self.n_steps, ahead)
        return expit(logits[:, : windows.shape[1]])

    def _features(
        self, windows: Windows, reading: Reading, cued: Windows | None, ahead: bool
    ) -> np.ndarray:
        assert self.linear_.features is not None
        ticks = self.linear_.feature_ticks(reading, cued, self.n_steps, ahead)
        return self.linear_.features.to_frames(ticks, self.spec_.count_frames(windows))
