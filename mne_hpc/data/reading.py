"""The one reader of whatever users pass as ``X`` and ``y``."""

from typing import Any

import mne
import numpy as np

from .braindecode import from_braindecode, is_braindecode
from .cutting import cut_windows, recorded_window
from .features import FEATURES_COME, attach_features, check_features_vary
from .masks import NO_MASKS, attach_masks
from .padding import join_targets, pad_recordings
from .recordings import Recording, from_array, from_epochs
from .windows import Windows

_NO_TARGET = f"{NO_MASKS} Nor are there features, which come {FEATURES_COME}"


def read_recordings(
    X: Any, sfreq: float | None = None, ch_names: list[str] | None = None
) -> list[Recording]:
    """View Epochs, a list of them, a data set, or at a rate of ``sfreq`` an array."""
    if isinstance(X, np.ndarray) and sfreq:
        parts = [from_array(X, sfreq, ch_names)]
    elif is_braindecode(X):
        parts = [from_braindecode(part) for part in getattr(X, "datasets", [X])]
    else:
        parts = []
        for part in X if isinstance(X, list | tuple) else [X]:
            if not isinstance(part, mne.BaseEpochs):
                raise TypeError(
                    f"Expected mne.Epochs or a list of them, got {type(part).__name__}."
                )
            parts.append(from_epochs(part))
    if not any(parts):
        raise ValueError("There are no epochs.")
    return pad_recordings([part for part in parts if len(part)])


def read_training_data(X: Any, y: Any) -> Windows:
    """Make windows with masks or features. Masks as ``y`` set the window's length."""
    y = join_targets(X, y)
    # Beside a target, fewer axes are labels, meant for a later step of the pipeline.
    if not (isinstance(X, Windows) and X.has_target):
        if y is None:
            raise ValueError(_NO_TARGET)
        if np.ndim(y) not in (3, 4):
            raise ValueError(
                "y must be masks, of shape (n_epochs, n_windows, height, width), or "
                "features, of shape (n_epochs, n_frames, n_features); got "
                f"{np.shape(y)}. A single feature needs y[..., None]."
            )
    if not isinstance(X, Windows):
        X = _cut_for_masks(X, y) if np.ndim(y) == 4 else _cut_for_features(X)
    if np.ndim(y) in (3, 4):
        X = attach_masks(X, y) if np.ndim(y) == 4 else attach_features(X, y)
    check_length(X)
    if X.features is not None and X.valid.any():
        check_features_vary(X)
    return X


def check_length(windows: Windows) -> None:
    """Refuse epochs that have no window after their cue."""
    if windows.shape[1] < 2:
        raise ValueError(
            f"The epochs last {windows.duration:g} s from time 0 on, which is shorter "
            f"than two windows of {windows.window:g} s."
        )


def _cut_for_masks(X: Any, masks: Any) -> Windows:
    n_windows = max(1, np.shape(masks)[1])
    # An array has no rate, so its windows count as 1 s.
    rate = max(1, X.shape[-1] // n_windows) if isinstance(X, np.ndarray) else None
    parts = read_recordings(X, rate)
    n_samples, sfreq = parts[0].n_times, parts[0].info["sfreq"]
    window = recorded_window(parts)
    if window and abs(n_windows * window * sfreq - n_samples) <= 1:
        return cut_windows(parts, window)
    if n_samples % n_windows > 1:
        raise ValueError(
            f"The masks do not fit the epochs: {n_samples} samples from time 0 on do "
            f"not divide into {n_windows} windows ({n_samples % n_windows} left over)."
        )
    return cut_windows(parts, n_samples // n_windows / sfreq)


def _cut_for_features(X: Any) -> Windows:
    if isinstance(X, np.ndarray):
        raise ValueError(
            "Features are decoded over lags in seconds, and an array of signals has no "
            "sampling rate. Give mne.EpochsArray(X, info)."
        )
    parts = read_recordings(X)
    half = parts[0].n_times // 2 / parts[0].info["sfreq"]
    return cut_windows(parts, recorded_window(parts) or min(1.0, half))
