"""Bring recordings of different lengths, and their targets, to the longest."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import mne
import numpy as np

from .recordings import Recording, from_epochs
from .windows import Windows


def pad_recordings(recordings: list[Recording]) -> list[Recording]:
    """Fill the shorter ones up with invalid samples."""
    longest = max(part.n_times for part in recordings)
    # One sample is what MNE's tmax tends to add.
    return [p if p.n_times >= longest - 1 else _pad(p, longest) for p in recordings]


def _pad(part: Recording, n_times: int) -> Recording:
    def read(channels: list[int]) -> Iterator[np.ndarray]:
        for epoch in part.read(channels):
            yield np.pad(epoch, [(0, 0), (0, n_times - part.n_times)])

    end = part.start + part.n_times / part.info["sfreq"]
    spans = [[*own, (end, math.inf)] for own in part.spans]
    return replace(part, n_times=n_times, read=read, spans=spans)


def join_targets(X: Any, y: Any) -> Any:
    """Join a list of masks or features, one array for each Epochs. Pass other ``y`` on.

    Short features are filled up with NaN, and short masks with their last one.
    """
    if not (isinstance(y, list | tuple) and y and all(np.ndim(p) > 2 for p in y)):
        return y
    parts, lengths = list(map(np.asarray, y)), None
    counts = list(map(len, parts))
    if isinstance(X, list | tuple) and all(isinstance(p, mne.BaseEpochs) for p in X):
        if counts != [len(part.events) for part in X]:
            return y
        lengths = np.array([from_epochs(part).n_times for part in X])
    elif not (isinstance(X, Windows | mne.BaseEpochs) and sum(counts) == len(X)):
        return y
    if len({part.shape[2:] for part in parts}) > 1:
        raise ValueError(
            f"The arrays of the list have the shapes {[p.shape for p in parts]}; they "
            "may differ in their first two axes only."
        )
    frames = np.array([part.shape[1] for part in parts])
    if lengths is not None:
        expected = lengths * frames.max() / lengths.max()
        for index in np.flatnonzero(abs(frames - expected) > 1.01):
            raise ValueError(
                f"Array {index} of the list has {frames[index]} frames or masks, but "
                f"its epochs last {expected[index]:.1f} at the rate of the longest."
            )
    return np.concatenate([_fill(part, frames.max()) for part in parts])


def _fill(part: np.ndarray, count: int) -> np.ndarray:
    widths = [(0, 0), (0, count - part.shape[1])] + [(0, 0)] * (part.ndim - 2)
    if part.ndim == 3:
        return np.pad(part.astype(float), widths, constant_values=np.nan)
    return np.pad(part, widths, "edge")
