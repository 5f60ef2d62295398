"""Turn what users pass into windows that suit a model."""

import math
from dataclasses import dataclass
from typing import Any

import mne
import numpy as np

from ..preprocessing.cutting import cut_windows, first_sample, list_epochs
from ..preprocessing.masks import attach_masks, check_masks
from ..stimuli.sources import name_subjects
from ..windows import Windows


@dataclass(frozen=True)
class InputSpec:
    """What a model was fitted on, and therefore accepts.

    Attributes
    ----------
    ch_names : list of str
        The channels, in the model's order.
    sfreq : float
        Sampling rate in Hz.
    window : float
        Length of a window in seconds.
    n_times : int
        Samples in a window.
    mask_shape : list of int
        Height and width of a mask.
    mask_settings : dict | None
        The segmenter's settings, if a segmenter made the masks.
    subjects : list of str
        The subjects that have layers of their own; empty if there was only one.
    """

    ch_names: list[str]
    sfreq: float
    window: float
    n_times: int
    mask_shape: list[int]
    mask_settings: dict[str, Any] | None
    subjects: list[str]

    @classmethod
    def of(cls, windows: Windows) -> "InputSpec":
        """Describe training windows, which have masks."""
        assert windows.mask_bank is not None
        subjects = sorted(set(_subject_names(windows)))
        return cls(
            ch_names=list(windows.info.ch_names),
            sfreq=float(windows.info["sfreq"]),
            window=windows.window,
            n_times=windows.shape[-1],
            mask_shape=list(windows.mask_bank.shape[1:]),
            mask_settings=windows.mask_settings,
            subjects=subjects if len(subjects) > 1 else [],
        )

    def subject_rows(self, windows: Windows) -> np.ndarray:
        """Give each epoch's subject a number from 1, or 0 if unknown."""
        rows = {name: row for row, name in enumerate(self.subjects, start=1)}
        return np.array([rows.get(name, 0) for name in _subject_names(windows)])

    def read(self, X: Any, masks: Any = None, read_every: int = 1) -> Windows:
        """Cut and check input, and put its channels in the model's order."""
        if isinstance(X, np.ndarray):
            X = _as_epochs(X, self.sfreq, self.ch_names)
        if not isinstance(X, Windows):
            X = list_epochs(X)
            self._check_sfreq(X[0].info)
            X = cut_windows(X, self.window)
        self._check_sfreq(X.info)
        if not math.isclose(X.window, self.window, rel_tol=1e-6):
            raise ValueError(
                f"The model was fitted on windows of {self.window:g} s, but these "
                f"last {X.window:g} s."
            )
        X = _add_masks(self._match_channels(X), masks, read_every)
        self._check_masks(X)
        return X

    def _check_sfreq(self, info: mne.Info) -> None:
        if not math.isclose(info["sfreq"], self.sfreq, rel_tol=1e-6):
            raise ValueError(
                f"The model was fitted at a sampling rate of {self.sfreq:g} Hz, but "
                f"the input has {info['sfreq']:g} Hz."
            )

    def _match_channels(self, windows: Windows) -> Windows:
        names = windows.info.ch_names
        if names == self.ch_names:
            return windows
        if set(names) != set(self.ch_names):
            raise ValueError(
                "The channels are not those that the model was fitted on. Missing: "
                f"{[name for name in self.ch_names if name not in names]}. Extra: "
                f"{[name for name in names if name not in self.ch_names]}."
            )
        return windows.pick([names.index(name) for name in self.ch_names])

    def _check_masks(self, windows: Windows) -> None:
        if windows.mask_bank is None:
            return
        if list(windows.mask_bank.shape[1:]) != self.mask_shape:
            raise ValueError(
                f"The model was fitted on masks of shape {tuple(self.mask_shape)}, but "
                f"these have {windows.mask_bank.shape[1:]}."
            )
        if self.mask_settings and windows.mask_settings:
            for name, value in self.mask_settings.items():
                if windows.mask_settings.get(name) != value:
                    raise ValueError(
                        f"The model was fitted on masks made with {name}={value!r}, "
                        f"but these were made with {windows.mask_settings.get(name)!r}."
                    )


def read_training_data(X: Any, y: Any) -> Windows:
    """Make windows with masks. Masks given as ``y`` set the length of a window."""
    if isinstance(X, Windows):
        return require_masks(_add_masks(X, y))
    if y is None:
        raise ValueError(_NO_MASKS)
    masks = check_masks(y)
    n_windows = masks.shape[1]
    if isinstance(X, np.ndarray):
        X = _as_epochs(X, max(1, X.shape[-1] // n_windows))  # a window counts as 1 s
    parts = list_epochs(X)
    n_samples = len(parts[0].times) - first_sample(parts[0])
    if n_samples % n_windows > 1:
        raise ValueError(
            f"The masks do not fit the epochs: {n_samples} samples from time 0 on do "
            f"not divide into {n_windows} windows ({n_samples % n_windows} left over)."
        )
    window = n_samples // n_windows / parts[0].info["sfreq"]
    return attach_masks(cut_windows(parts, window), masks)


_NO_MASKS = (
    "There are no masks. Put a VGGSegmenter before the model, or give them as y, of "
    "shape (n_epochs, n_windows, height, width)."
)


def require_masks(windows: Windows) -> Windows:
    """Refuse windows that have no masks."""
    if windows.mask_bank is None:
        raise ValueError(_NO_MASKS)
    return windows


def _add_masks(windows: Windows, masks: Any, read_every: int = 1) -> Windows:
    if masks is None:
        return windows
    if windows.mask_bank is None:
        return attach_masks(windows, check_masks(masks, read_every))
    if np.ndim(masks) > 2:
        raise ValueError(
            "Masks were given twice: X has them from the segmenter, so pass no others."
        )
    return windows  # labels, meant for a later step of the pipeline


def _as_epochs(
    signals: np.ndarray, sfreq: float, ch_names: list[str] | None = None
) -> mne.EpochsArray:
    if signals.ndim != 3:
        raise ValueError(
            "An array of signals must have shape (n_epochs, n_chans, n_times), got "
            f"{signals.shape}."
        )
    if ch_names is not None and len(ch_names) != signals.shape[1]:
        raise ValueError(
            f"The model was fitted on {len(ch_names)} channels, but the array has "
            f"{signals.shape[1]}."
        )
    info = mne.create_info(ch_names or signals.shape[1], sfreq, "eeg")
    return mne.EpochsArray(signals, info, verbose="error")


def _subject_names(windows: Windows) -> list[str]:
    return name_subjects(windows.metadata.get("subject", [""] * len(windows)))
