"""The container that travels between the steps of a pipeline."""

from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np
import pandas as pd

from .identity import Identities


def windows_at(count: int, rate: float, window: float) -> np.ndarray:
    """Give the window in which each of so many frames, at a rate in Hz, starts."""
    return (np.arange(count) / rate / window + 1e-6).astype(int)


@dataclass(frozen=True, repr=False, eq=False)
class Windows:
    """Epochs cut into windows, with their masks and features once these are known.

    Indexing selects epochs, so scikit-learn can split it like an array.

    Attributes
    ----------
    data : ndarray of float32, shape (n_epochs, n_windows, n_chans, n_times)
        The signals in their own units; zero in invalid windows and bad channels.
    tail : ndarray of float32, shape (n_epochs, n_chans, n_times)
        The samples after the last whole window, which only features use; NaN if they
        are invalid.
    valid : ndarray of bool, shape (n_epochs, n_windows)
        False for windows with artefacts, and for padding.
    marked : ndarray of bool, shape (n_epochs, n_windows)
        True for those invalid windows that the input marked so. Only they may lie
        outside their video.
    good : ndarray of bool, shape (n_epochs, n_chans)
        False for channels that are marked as bad, missing or flat.
    starts : ndarray, shape (n_epochs,)
        Seconds from each epoch's time 0 to its first window.
    window : float
        Seconds from one window's start to the next.
    info : mne.Info
        The channels and the sampling rate.
    metadata : DataFrame
        One row an epoch, as it was given. Changing it here has no effect.
    identities : Identities
        Each epoch's ``subjects`` and ``stimuli``, resolved from the metadata.
    look_ahead : str | None
        Why later samples may have reached earlier windows, if they may have.
    mask_bank : ndarray of float32, shape (n_masks, height, width) | None
        Masks from 0 to 1, shared by all epochs that show them.
    mask_index : ndarray of int, shape (n_epochs, n_windows) | None
        Each window's row in ``mask_bank``.
    mask_settings : dict | None
        How a segmenter made the masks.
    segmenter : transformer | None
        The step that made the masks, which later steps can ask for more.
    features : ndarray of float32, shape (n_epochs, n_frames, n_features) | None
        Numbers for each frame, from the first window's start on; NaN where unknown.
    fps : float | None
        Frames of ``features`` a second.
    feature_names : list of str | None
        A name for each feature.
    """

    data: np.ndarray
    tail: np.ndarray
    valid: np.ndarray
    marked: np.ndarray
    good: np.ndarray
    starts: np.ndarray
    window: float
    info: mne.Info
    metadata: pd.DataFrame
    identities: Identities
    look_ahead: str | None = None
    mask_bank: np.ndarray | None = None
    mask_index: np.ndarray | None = None
    mask_settings: dict[str, Any] | None = None
    segmenter: Any = None
    features: np.ndarray | None = None
    fps: float | None = None
    feature_names: list[str] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``data``."""
        return self.data.shape

    @property
    def times(self) -> np.ndarray:
        """Seconds from time 0 to each window's start, (n_epochs, n_windows)."""
        return self.starts[:, None] + self.window * np.arange(self.shape[1])

    @property
    def causal(self) -> bool:
        """Whether the preprocessing is known to be causal; see ``look_ahead``."""
        return self.look_ahead is None

    @property
    def has_target(self) -> bool:
        """Whether there are masks or features."""
        return self.mask_bank is not None or self.features is not None

    @property
    def duration(self) -> float:
        """Seconds from the first window's start to the epochs' end."""
        return self.shape[1] * self.window + self.tail.shape[-1] / self.info["sfreq"]

    @property
    def n_frames(self) -> int:
        """The number of frames of ``features``, or 0."""
        return 0 if self.features is None else self.features.shape[1]

    @property
    def masks(self) -> np.ndarray | None:
        """Each window's mask, (n_epochs, n_windows, height, width), if known."""
        return None if self.mask_bank is None else self.mask_bank[self.mask_index]

    def hidden(self, n_steps: int) -> np.ndarray:
        """Mark the valid windows that are not cues, (n_epochs, n_windows)."""
        return self.valid & (np.arange(self.shape[1]) % n_steps > 0)

    def valid_at(self, count: int, rate: float) -> np.ndarray:
        """Mark the frames, at a rate in Hz, that start in valid signals.

        The result has the shape (n_epochs, count).
        """
        valid = np.column_stack([self.valid, np.isfinite(self.tail).all((1, 2))])
        return valid[:, windows_at(count, rate, self.window).clip(max=self.shape[1])]

    def mean_mask(self) -> np.ndarray:
        """Average the masks of the valid windows, to shape (height, width)."""
        if self.mask_bank is None or self.mask_index is None:
            raise ValueError("These windows have no masks.")
        uses = np.bincount(self.mask_index[self.valid], minlength=len(self.mask_bank))
        shares = (uses / uses.sum()).astype(np.float32)
        return np.tensordot(shares, self.mask_bank, 1).clip(0, 1)

    def pick(self, channels: list[int]) -> "Windows":
        """Keep the channels at these positions, in this order."""
        return replace(
            self,
            data=self.data.take(channels, axis=2),
            tail=self.tail[:, channels],
            good=self.good[:, channels],
            info=mne.pick_info(self.info, channels, verbose="error"),
        )

    def conform(self, info: mne.Info) -> "Windows":
        """Take the channels of ``info``, in its order. Those missing here are bad."""
        names = self.info.ch_names
        present = np.isin(info.ch_names, names)
        order = [names.index(n) if n in names else 0 for n in info.ch_names]
        if present.all():
            return self.pick(order)
        data, tail = self.data.take(order, axis=2), self.tail[:, order]
        data[:, :, ~present], tail[:, ~present] = 0, 0
        good = self.good[:, order] & present
        valid = self.valid & good.any(1, keepdims=True)
        return replace(self, data=data, tail=tail, good=good, valid=valid, info=info)

    def __len__(self) -> int:
        """Count the epochs."""
        return len(self.data)

    def __getitem__(self, key: Any) -> "Windows":
        """Select epochs by position, slice or boolean mask."""
        rows = np.atleast_1d(np.arange(len(self))[key])
        return replace(
            self,
            data=self.data[rows],
            tail=self.tail[rows],
            valid=self.valid[rows],
            marked=self.marked[rows],
            identities=self.identities[rows],
            good=self.good[rows],
            starts=self.starts[rows],
            metadata=self.metadata.iloc[rows].reset_index(drop=True),
            mask_index=None if self.mask_index is None else self.mask_index[rows],
            features=None if self.features is None else self.features[rows],
        )

    def __repr__(self) -> str:
        """Summarise the contents."""
        n_epochs, n_windows, n_chans, _ = self.shape
        masks = "no masks"
        if self.mask_bank is not None:
            masks = "{}x{} masks".format(*self.mask_bank.shape[1:])
        if self.features is not None:
            masks += f", {self.features.shape[-1]} features at {self.fps:g} Hz"
        return (
            f"<Windows | {n_epochs} epochs x {n_windows} windows of {self.window:g} s, "
            f"{n_chans} channels, {(~self.valid).sum()} invalid, {masks}>"
        )
