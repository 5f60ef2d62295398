"""Turn what users pass into windows that suit a model."""

import math
from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np

from ..data.cutting import cut_windows, first_sample, list_epochs
from ..data.features import (
    attach_features,
    check_features,
    check_features_vary,
)
from ..data.masks import attach_masks, check_masks
from ..data.sources import name_subjects
from ..data.windows import Windows

_UNIT_MISMATCH = 300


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
    mask_shape : list of int | None
        Height and width of a mask, if there are masks.
    mask_settings : dict | None
        The segmenter's settings, if a segmenter made the masks.
    subjects : list of str
        The subjects that have layers of their own; empty if there was only one.
    only_subject : str | None
        That one's name, if known.
    n_features : int
        The number of features, or 0.
    feature_names : list of str | None
        Their names, if they came with any.
    fps : float | None
        Their frames a second.
    n_frames : int
        Their frames in a training epoch.
    sensors : list of dict | None
        Each channel's ``type``, ``loc``, ``coil_type`` and ``coord_frame``.
    """

    ch_names: list[str]
    sfreq: float
    window: float
    n_times: int
    mask_shape: list[int] | None
    mask_settings: dict[str, Any] | None
    subjects: list[str]
    only_subject: str | None = None
    n_features: int = 0
    feature_names: list[str] | None = None
    fps: float | None = None
    n_frames: int = 0
    sensors: list[dict[str, Any]] | None = None

    @classmethod
    def of(cls, windows: Windows) -> "InputSpec":
        """Describe training windows."""
        subjects, bank = sorted(set(_subject_names(windows))), windows.mask_bank
        sensors = [
            {
                "type": kind,
                "loc": [None if np.isnan(x) else float(x) for x in channel["loc"]],
                "coil_type": int(channel["coil_type"]),
                "coord_frame": int(channel["coord_frame"]),
            }
            for kind, channel in zip(
                windows.info.get_channel_types(), windows.info["chs"], strict=True
            )
        ]
        return cls(
            ch_names=list(windows.info.ch_names),
            sfreq=float(windows.info["sfreq"]),
            window=windows.window,
            n_times=windows.shape[-1],
            mask_shape=None if bank is None else list(bank.shape[1:]),
            mask_settings=windows.mask_settings,
            subjects=subjects if len(subjects) > 1 else [],
            only_subject=subjects[0] or None if len(subjects) == 1 else None,
            n_features=0 if windows.features is None else windows.features.shape[2],
            feature_names=windows.feature_names,
            fps=windows.fps,
            n_frames=windows.n_frames,
            sensors=sensors,
        )

    def with_subjects_of(self, windows: Windows) -> "InputSpec":
        """Add the subjects who are new. A sole subject's layers become row 1."""
        known = self.subjects or [self.only_subject or ""]
        new = sorted(set(_subject_names(windows)) - {"", *known})
        return replace(self, subjects=known + new, only_subject=None) if new else self

    def make_info(self) -> mne.Info:
        """Rebuild the channels with their types and positions."""
        sensors = self.sensors or []
        info = mne.create_info(self.ch_names, self.sfreq, [s["type"] for s in sensors])
        for channel, sensor in zip(info["chs"], sensors, strict=True):
            channel["loc"] = np.array(sensor["loc"], float)
            channel["coil_type"] = sensor["coil_type"]
            channel["coord_frame"] = sensor["coord_frame"]
        return info

    def count_frames(self, windows: Windows) -> int:
        """Count the frames to decode: those given, or else those that fit."""
        if windows.n_frames or self.fps is None:
            return windows.n_frames
        if abs(windows.duration - self.n_frames / self.fps) * self.sfreq <= 1.01:
            return self.n_frames
        return max(
            1, math.floor((windows.duration + 0.5 / self.sfreq) * self.fps - 1e-6)
        )

    def has_cues(self, windows: Windows) -> bool:
        """Tell whether windows hold the cues: masks, or features if there are none."""
        return (windows.mask_bank if self.mask_shape else windows.features) is not None

    def check_has_features(self) -> None:
        """Refuse a model of masks alone."""
        if not self.n_features:
            raise ValueError(
                f"The model was fitted without features. They come {_FEATURES}"
            )

    def channel_order(self, X: Any) -> list[int]:
        """List the model's channels in the order in which ``X`` has them."""
        info = getattr(X[0] if isinstance(X, list | tuple) else X, "info", None)
        names = self.ch_names if info is None else info.ch_names
        return [self.ch_names.index(name) for name in names if name in self.ch_names]

    def subject_rows(self, windows: Windows) -> np.ndarray:
        """Give each epoch's subject a number from 1, or 0 if unknown."""
        rows = {name: row for row, name in enumerate(self.subjects, start=1)}
        return np.array([rows.get(name, 0) for name in _subject_names(windows)])

    def read(self, X: Any, y: Any = None, read_every: int = 1) -> Windows:
        """Cut and check input, with the model's views and order of channels."""
        if isinstance(X, np.ndarray):
            X = _as_epochs(X, self.sfreq, self.ch_names)
        if not isinstance(X, Windows):
            X = list_epochs(X)
            self._check_sfreq(X[0].info)
            X = cut_windows(X, self.window, least=1)
        self._check_sfreq(X.info)
        if not math.isclose(X.window, self.window, rel_tol=1e-6):
            raise ValueError(
                f"The model was fitted on windows of {self.window:g} s, but these "
                f"last {X.window:g} s."
            )
        X = self._match_channels(X)
        if self.mask_shape is None:
            X = replace(X, mask_bank=None, mask_index=None)
        if not self.n_features:
            X = replace(X, features=None, fps=None)
            _check_length(X)
        # Fewer axes are labels, meant for a later step of the pipeline.
        described = X.mask_bank is not None or X.features is not None
        if y is not None and (np.ndim(y) > 2 or not described):
            if self.n_features and (self.mask_shape is None or np.ndim(y) == 3):
                X = _add_features(X, y, self.fps)
            else:
                X = _add_masks(X, y, read_every)
        self._check_masks(X)
        self._check_features(X)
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

    def _check_features(self, windows: Windows) -> None:
        if windows.features is None or windows.fps is None or self.fps is None:
            return
        names, count = windows.feature_names, windows.features.shape[2]
        renamed = names and self.feature_names and names != self.feature_names
        if renamed or count != self.n_features:
            raise ValueError(
                f"The model was fitted on {self.feature_names or self.n_features} "
                f"features, but these are {names or count}."
            )
        if not math.isclose(windows.fps, self.fps, rel_tol=1e-6):
            raise ValueError(
                f"The model was fitted on features at a rate of {self.fps:g} frames a "
                f"second, but these have {windows.fps:g}."
            )

    def _check_masks(self, windows: Windows) -> None:
        if windows.mask_bank is None or self.mask_shape is None:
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
    """Make windows with masks or features. Masks as ``y`` set the window's length."""
    if not isinstance(X, Windows):
        if y is None:
            raise ValueError(_NO_TARGET)
        X = _cut_for_masks(X, y) if np.ndim(y) == 4 else _cut_for_features(X, y)
    elif X.mask_bank is None and X.features is None and y is not None:
        _check_kind(y)
    if np.ndim(y) == 4:
        X = _add_masks(X, y)
    elif np.ndim(y) == 3:
        X = _add_features(X, y)
    if X.mask_bank is None and X.features is None:
        raise ValueError(_NO_TARGET)
    _check_length(X)
    if X.features is not None and X.valid.any():
        check_features_vary(X)
    return X


_NO_MASKS = (
    "There are no masks. Put a VGGSegmenter before the model, or give them as y, of "
    "shape (n_epochs, n_windows, height, width)."
)
_FEATURES = (
    "from VideoFeatures before the model, or are y, of shape (n_epochs, n_frames, "
    "n_features)."
)
_NO_TARGET = f"{_NO_MASKS} Nor are there features, which come {_FEATURES}"


def require_masks(windows: Windows) -> Windows:
    """Refuse windows that have no masks."""
    if windows.mask_bank is None:
        raise ValueError(_NO_MASKS)
    return windows


def require_features(windows: Windows) -> Windows:
    """Refuse windows that have no features."""
    if windows.features is None:
        raise ValueError(f"There are no features. They come {_FEATURES}")
    return windows


def check_units(windows: Windows, scale: np.ndarray) -> None:
    """Refuse a channel type that is never near its ``scale``, (n_epochs, n_chans)."""
    types = np.array(windows.info.get_channel_types())
    for kind in np.unique(types):
        largest = 0.0
        for epoch, own, good in zip(windows.data, scale, windows.good, strict=True):
            if (used := good & (own > 0) & (types == kind)).any():
                ratios = np.median(epoch[:, used].std(-1) / own[used], axis=1)
                if ((ratios > 1 / _UNIT_MISMATCH) & (ratios < _UNIT_MISMATCH)).any():
                    break
                largest = max(largest, ratios.max())
        else:
            if largest:
                raise ValueError(
                    f"The {kind} signals are {largest:.1g} times the size of those "
                    "that the model was fitted on. Are they in other units? If they "
                    "are flat, mark them as bad."
                )


def _check_kind(y: Any) -> None:
    if np.ndim(y) not in (3, 4):
        raise ValueError(
            "y must be masks, of shape (n_epochs, n_windows, height, width), or "
            f"features, of shape (n_epochs, n_frames, n_features); got {np.shape(y)}. "
            "A single feature needs y[..., None]."
        )


def _check_length(windows: Windows) -> None:
    if windows.shape[1] < 2:
        raise ValueError(
            f"The epochs last {windows.duration:g} s from time 0 on, which is shorter "
            f"than two windows of {windows.window:g} s."
        )


def _count_samples(parts: list[mne.BaseEpochs]) -> int:
    return len(parts[0].times) - first_sample(parts[0])


def _cut_for_masks(X: Any, masks: Any) -> Windows:
    n_windows = max(1, np.shape(masks)[1])
    if isinstance(X, np.ndarray):
        X = _as_epochs(X, max(1, X.shape[-1] // n_windows))  # a window counts as 1 s
    parts = list_epochs(X)
    n_samples = _count_samples(parts)
    if isinstance(masks, list | tuple) and len(masks) == len(parts) != sum(
        map(len, parts)
    ):
        raise ValueError(
            "y needs one row for each epoch. Join its parts: np.concatenate(y)."
        )
    if n_samples % n_windows > 1:
        raise ValueError(
            f"The masks do not fit the epochs: {n_samples} samples from time 0 on do "
            f"not divide into {n_windows} windows ({n_samples % n_windows} left over)."
        )
    return cut_windows(parts, n_samples // n_windows / parts[0].info["sfreq"])


def _cut_for_features(X: Any, features: Any) -> Windows:
    _check_kind(features)
    if isinstance(X, np.ndarray):
        raise ValueError(
            "Features are decoded over lags in seconds, and an array of signals has no "
            "sampling rate. Give mne.EpochsArray(X, info)."
        )
    parts = list_epochs(X)
    half = _count_samples(parts) // 2 / parts[0].info["sfreq"]
    return cut_windows(parts, min(1.0, half))


def _add_masks(windows: Windows, masks: Any, read_every: int = 1) -> Windows:
    if windows.mask_bank is not None:
        raise ValueError(
            "Masks were given twice: X has them from the segmenter, so pass no others."
        )
    return attach_masks(windows, check_masks(masks, read_every))


def _add_features(windows: Windows, features: Any, fps: float | None = None) -> Windows:
    if windows.features is not None:
        raise ValueError(
            "Features were given twice: X has them from VideoFeatures, so pass no "
            "others."
        )
    return attach_features(windows, check_features(features), fps)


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
