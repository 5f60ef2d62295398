"""Cut long epochs into shorter ones."""

import math
from dataclasses import replace

import numpy as np

from .windows import Windows


def cut_stretches(windows: Windows, length: int) -> Windows:
    """Make each epoch several of ``length`` windows, the last padded with invalid ones.

    An epoch's stretches follow each other, and know their time in the video.
    """
    n_epochs, n_windows, n_chans, _ = windows.shape
    count = math.ceil(n_windows / length)
    rows = np.repeat(np.arange(n_epochs), count)
    offsets = np.tile(np.arange(count), n_epochs) * length * windows.window

    def cut(values: np.ndarray, **fill: object) -> np.ndarray:
        widths = [(0, 0), (0, count * length - n_windows)] + [(0, 0)] * (
            values.ndim - 2
        )
        if widths[1][1]:
            values = np.pad(values, widths, **fill)  # type: ignore[call-overload]
        return values.reshape(len(rows), length, *values.shape[2:])

    identities, seconds = windows.identities[rows], length * windows.window
    starts = identities.stretches[:, :1] + offsets[:, None]
    identities = replace(
        identities,
        onsets=np.nan_to_num(identities.onsets) + offsets,
        viewing_times=identities.viewing_times + offsets,
        stretches=starts + np.array([0, seconds - 1.5 / windows.info["sfreq"]]),
    )
    metadata = windows.metadata.iloc[rows].reset_index(drop=True)
    index = windows.mask_index
    return replace(
        windows,
        data=cut(windows.data),
        tail=np.empty((len(rows), n_chans, 0), np.float32),
        valid=cut(windows.valid),
        marked=cut(windows.marked, constant_values=True),
        good=windows.good[rows],
        starts=windows.starts[rows],
        metadata=metadata.assign(stimulus_onset=identities.onsets),
        identities=identities,
        mask_index=None if index is None else cut(index, mode="edge"),
        features=_cut_features(windows, count, seconds),
    )


def _cut_features(windows: Windows, count: int, seconds: float) -> np.ndarray | None:
    if windows.features is None or windows.fps is None:
        return None
    step = seconds * windows.fps
    return frames_from(
        windows.features, np.arange(count) * step, max(1, int(step + 1e-6))
    )


def frames_from(features: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
    """Take so many frames from each start, blending two where it lies between them.

    The result has the shape (n_epochs * n_starts, count, n_features).
    """
    places = starts[:, None] + np.arange(count)
    first = (places + 1e-6).astype(int)
    share = (places - first).round(5)[..., None]
    extra = [(0, 0), (0, max(0, first.max() + 2 - features.shape[1])), (0, 0)]
    frames = np.pad(features, extra, constant_values=np.nan)
    change = np.nan_to_num(frames[:, first + 1] - frames[:, first])
    return (frames[:, first] + share * change).reshape(-1, *change.shape[2:])
