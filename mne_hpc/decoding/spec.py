"""What a model was fitted on, and how other input is brought to match it."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import mne
import numpy as np

from ..data.channels import is_signal
from ..data.cutting import cut_windows
from ..data.features import FEATURES_COME, attach_features, require_features
from ..data.identity import label_key
from ..data.masks import attach_masks, require_masks
from ..data.padding import join_targets
from ..data.reading import check_length, read_recordings
from ..data.windows import Windows

_MAKERS = ("weights", "code")  # the mask settings that are hashes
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
        subjects, bank = sorted(set(windows.identities.subjects)), windows.mask_bank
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

    def with_subjects_of(self, windows: Windows, everyone: bool = False) -> "InputSpec":
        """Add the subjects who are new. A sole subject's layers become row 1.

        With ``everyone``, a sole subject gets that row in any case, and recordings
        without a subject get one under the empty name.
        """
        known = self.subjects or [self.only_subject or ""]
        keys = set(map(label_key, known if everyone else ["", *known]))
        new = sorted(
            {n for n in windows.identities.subjects if label_key(n) not in keys}
        )
        if new or everyone:
            return replace(self, subjects=known + new, only_subject=None)
        return self

    def as_key(self) -> dict[str, Any]:
        """Describe it for a checkpoint's name, into which the masks go themselves."""
        settings = self.mask_settings and {
            name: value
            for name, value in self.mask_settings.items()
            if not name.startswith(_MAKERS)
        }
        return asdict(replace(self, mask_settings=settings))

    def make_info(self) -> mne.Info:
        """Rebuild the channels with their types and positions."""
        sensors = self.sensors or []  # format 1 kept none
        types = [sensor["type"] for sensor in sensors] or "eeg"
        info = mne.create_info(self.ch_names, self.sfreq, types)
        for channel, sensor in zip(info["chs"], sensors, strict=False):
            channel["loc"] = np.array(sensor["loc"], float)
            channel["coil_type"] = sensor["coil_type"]
            channel["coord_frame"] = sensor["coord_frame"]
        return info

    def count_frames(self, windows: Windows) -> int:
        """Count the frames to decode: those given, or else those that fit."""
        if windows.n_frames or self.fps is None:
            return windows.n_frames
        return self.frames_in(windows.duration)

    def frames_in(self, seconds: float) -> int:
        """Count the frames of an epoch that lasts so long."""
        assert self.fps is not None
        if abs(seconds - self.n_frames / self.fps) * self.sfreq <= 1.01:
            return self.n_frames
        return max(1, math.floor((seconds + 0.5 / self.sfreq) * self.fps - 1e-6))

    def has_cues(self, windows: Windows) -> bool:
        """Tell whether windows hold the cues: masks, or features if there are none."""
        return (windows.mask_bank if self.mask_shape else windows.features) is not None

    def check_has_features(self) -> None:
        """Refuse a model of masks alone."""
        if not self.n_features:
            raise ValueError(
                f"The model was fitted without features. They come {FEATURES_COME}"
            )

    def channel_order(self, X: Any) -> list[int]:
        """List the model's channels in the order in which ``X`` has them."""
        info = getattr(X[0] if isinstance(X, list | tuple) else X, "info", None)
        names = self.ch_names if info is None else info.ch_names
        return [self.ch_names.index(name) for name in names if name in self.ch_names]

    def subject_row(self, subject: Any) -> int:
        """Give a subject's number from 1, or 0 if unknown."""
        if subject in self.subjects:
            return self.subjects.index(subject) + 1
        keys = list(map(label_key, self.subjects))
        return keys.index(key) + 1 if (key := label_key(subject)) in keys else 0

    def subject_rows(self, windows: Windows) -> np.ndarray:
        """Give :meth:`subject_row` for each epoch."""
        names, positions = np.unique(windows.identities.subjects, return_inverse=True)
        return np.array(list(map(self.subject_row, names)), int)[positions]

    def read(self, X: Any, y: Any = None, read_every: int = 1) -> Windows:
        """Cut and check input, with the model's views and order of channels."""
        y = join_targets(X, y)
        if isinstance(X, Windows):
            self.check_signals(X.info)
        else:
            recordings = read_recordings(X, self.sfreq, self.ch_names)
            names = {name for part in recordings for name in part.info.ch_names}
            for part in recordings[:: max(1, len(recordings) - 1)]:
                self.check_signals(part.info)
            X = cut_windows(
                recordings, self.window, [n for n in self.ch_names if n in names]
            )
        if not math.isclose(X.window, self.window, rel_tol=1e-6):
            raise ValueError(
                f"The model was fitted on windows of {self.window:g} s, but these "
                f"last {X.window:g} s."
            )
        if X.info.ch_names != self.ch_names:
            X = X.conform(self.make_info())
        # Places in a list of another length are not the subjects who are known.
        if not np.isin(X.identities.n_listed, (0, len(self.subjects))).all():
            nobody = np.full(len(X), "", object)
            X = replace(X, identities=replace(X.identities, subjects=nobody))
        if self.mask_shape is None:
            X = replace(X, mask_bank=None, mask_index=None)
        if not self.n_features:
            X = replace(X, features=None, fps=None)
            check_length(X)
        # Fewer axes are labels, meant for a later step of the pipeline.
        if y is not None and (np.ndim(y) > 2 or not X.has_target):
            if self.n_features and (self.mask_shape is None or np.ndim(y) == 3):
                X = attach_features(X, y, self.fps)
            else:
                X = attach_masks(X, y, read_every)
        self.check_target(X)
        return X

    def require_target(self, windows: Windows) -> None:
        """Refuse windows that lack one of the model's views."""
        if self.mask_shape:
            require_masks(windows)
        if self.n_features:
            require_features(windows)

    def check_target(self, windows: Windows) -> None:
        """Refuse masks or features of another kind than those of training."""
        self._check_masks(windows)
        self._check_features(windows)

    def check_signals(self, info: mne.Info) -> None:
        """Channels may be missing or extra, but a lost and a new one look renamed."""
        if not math.isclose(info["sfreq"], self.sfreq, rel_tol=1e-6):
            raise ValueError(
                f"The model was fitted at a sampling rate of {self.sfreq:g} Hz, but "
                f"the input has {info['sfreq']:g} Hz."
            )
        missing = [name for name in self.ch_names if name not in info.ch_names]
        signals = np.array(info.ch_names)[is_signal(info)].tolist()
        extra = [name for name in signals if name not in self.ch_names]
        if missing and (extra or missing == self.ch_names):
            raise ValueError(
                "The channels are not those that the model was fitted on. Missing: "
                f"{missing}. Extra: {extra}. Rename the extra ones, or drop them for "
                "the missing ones to count as bad."
            )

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
                if (other := windows.mask_settings.get(name, value)) != value:
                    raise ValueError(
                        f"The model was fitted on masks made with {name}={value!r}, "
                        f"but these were made with {other!r}. Use the same segmenter, "
                        "or if you know that they agree, give the masks as an array."
                    )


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
