"""The blocks of time whose signs are flipped."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...data.splits import Groups
from ...data.windows import Windows

_ENOUGH_STIMULI = 12  # for each to be one block
_SECONDS = 2.0, 16.0  # of a block
_USUAL_BLOCKS = 16
_MOST_BLOCKS = 128


@dataclass(frozen=True)
class Blocks:
    """Whole stimuli or stretches of them, the same for all subjects and repeats.

    Attributes
    ----------
    labels : ndarray of int, shape (n_epochs, n_windows)
    apart : ndarray of bool, shape (n_blocks, n_blocks)
        The pairs that are compared. Neighbours share slow noise, so they are not.
    stretches : bool
        Whether the blocks are parts of stimuli.
    trials : ndarray of int, shape (n_epochs,)
        What each epoch is part of: a stimulus, or where none is known, itself.
    times : ndarray, shape (n_epochs,)
        Seconds from the start of the viewing to the epoch's first window.
    continued : ndarray of bool, shape (n_epochs,)
        Whether the epoch starts after its video did.
    description : str
    """

    labels: np.ndarray
    apart: np.ndarray
    stretches: bool
    trials: np.ndarray
    times: np.ndarray
    continued: np.ndarray
    description: str

    @classmethod
    def of(cls, windows: Windows, groups: Groups) -> "Blocks":
        """Lay the blocks out."""
        identities, n_windows = windows.identities, windows.shape[1]
        steps = np.round(identities.stretches[:, 0] / windows.window).astype(int)
        continued = identities.stretches[:, 0] > 0.1
        if groups.unit == "stimuli":
            trials, times = groups.labels, viewing_times(windows, groups.labels)
            videos = trials
        elif groups.unit == "stretches":
            trials = videos = 0 * groups.labels
            times = windows.starts
        else:  # subjects tend to see the same things in the same order
            subjects = pd.Series(identities.subjects)
            trials, times = subjects.groupby(subjects).cumcount().values, windows.starts
            videos, steps = 0 * trials, trials * n_windows
        if videos.max() + 1 >= _ENOUGH_STIMULI:
            labels = np.repeat(videos[:, None] % _MOST_BLOCKS, n_windows, axis=1)
            apart = ~np.eye(labels.max() + 1, dtype=bool)
            text = "whole stimuli" if videos.max() < _MOST_BLOCKS else "sets of stimuli"
            return cls(
                labels, apart, False, trials, times, continued, f"{len(apart)} {text}"
            )

        steps = steps[:, None] - steps.min() + np.arange(n_windows)
        places = steps + (2 * steps.max() + 2) * videos[:, None]
        count = len(np.unique(places[windows.valid]))
        # Longer blocks keep more of a slow response; more blocks allow more flips.
        seconds = np.clip(count * windows.window / _USUAL_BLOCKS, *_SECONDS)
        size = max(int(seconds / windows.window), math.ceil(count / _MOST_BLOCKS), 2)
        places = steps // size + (steps.max() + 2) * videos[:, None]
        found = np.unique(places[windows.valid])
        labels = np.searchsorted(found, places).clip(max=len(found) - 1)
        text = f"{len(found)} stretches of {size * windows.window:.3g} s"
        return cls(
            labels,
            abs(found[:, None] - found) > 1,
            True,
            trials,
            times,
            continued,
            text,
        )

    def take(self, rows: np.ndarray) -> "Blocks":
        """Select epochs."""
        names = "labels", "trials", "times", "continued"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})


def viewing_times(windows: Windows, videos: np.ndarray) -> np.ndarray:
    """Give the seconds from the start of its viewing to each epoch's first window."""
    identities = windows.identities
    times = pd.Series(identities.viewing_times).fillna(pd.Series(identities.onsets))
    if times.isna().any():
        places = times.groupby([identities.subjects, videos]).cumcount()
        return places.to_numpy() * windows.duration
    if np.isnan(identities.viewing_times).any():
        first, last = (times.groupby(videos).transform(end) for end in ("min", "max"))
        if np.ptp(last - first) < windows.window:  # excerpts of one length, as in DEAP
            times -= first
    return times.to_numpy(float) + windows.starts
