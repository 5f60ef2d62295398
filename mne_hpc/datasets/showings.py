"""Which samples of a recording belong to each moment of a stimulus."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ..data.marks import is_break, without_type
from ..data.sources import is_video
from ..stimuli.frames import video_duration

_SLACK = 0.05  # seconds by which a whole showing may differ from its file
_LATE = 1.0  # seconds by which a marker may miss a video's end unremarked
_PAUSE = 3  # times the usual interval between pictures


def find_breaks(notes: pd.DataFrame, n_samples: int) -> pd.Series:
    """Give the samples that are missing before each break, or 0 if that is unknown.

    Only EEGLAB's boundaries say so, and MNE shortens one that outlasts the data.
    """
    breaks = notes[
        notes["description"].map(is_break).astype(bool) & (notes["start"] > 0)
    ]
    known = breaks["description"].map(without_type).str.lower() == "boundary"
    known &= (breaks["length"] > 1) & (
        breaks["start"] + breaks["length"] < n_samples - 1
    )
    removed = (breaks["length"] * known).groupby(breaks["start"])
    return removed.min() * (removed.size() == 1)


def time_showings(
    shown: pd.DataFrame, breaks: pd.Series, n_samples: int, sfreq: float, cropped: bool
) -> pd.DataFrame:
    """Add the ``next`` onset, and the ``edge`` at which the recording next breaks.

    Cropping moves an onset to the first sample and MNE forgets where it was, so a
    stimulus that starts with a piece of the recording must be seen to be whole.
    """
    edges = np.append(breaks.index, n_samples).astype(int)
    shown = shown.assign(
        edge=edges[np.searchsorted(edges[:-1], shown["start"], side="right")],
    )
    suspect = shown["start"].isin([0, *breaks.index]) & shown["length"].any()
    lost = []
    for row in shown[suspect].itertuples():
        if np.isfinite(row.whole):
            intact = row.length >= row.whole - _SLACK * sfreq
            intact |= row.length >= row.edge - 1 and not (cropped or row.start)
        else:
            others = shown["length"][~suspect | (shown["stimulus"] != row.stimulus)]
            intact = (abs(others - row.length) <= 1).any() or not (cropped or row.start)
        lost += [] if intact else [row.Index]
    _leave_out(
        shown.loc[lost],
        "the recording is cropped at or after its onset",
        "Crop earlier",
    )
    for row in shown.drop(lost)[lambda t: t["start"].duplicated()].itertuples():
        raise ValueError(f"{row.description!r} starts together with another stimulus.")
    shown = shown.drop(lost)
    return shown.assign(next=np.append(shown["start"], np.inf)[1:])


def follow_video(
    video: Any,
    later: str | None,
    stops: np.ndarray | None,
    breaks: pd.Series,
    n_samples: int,
    sfreq: float,
) -> np.ndarray:
    """Give the recording's sample, or -1, for each of a video's as it was shown.

    Parameters
    ----------
    video : row of the showings
    later : str | None
        The stimulus that comes next.
    stops : ndarray of int | None
        The samples of the stop markers, if there are meant to be any.
    breaks : Series
        From :func:`find_breaks`.
    n_samples : int
        The length of the recording.
    sfreq : float

    Returns
    -------
    ndarray of int
    """
    own = [] if stops is None else stops[(stops > video.start) & (stops <= video.next)]
    end = int(min(*own[:1], video.next, n_samples))
    length = np.nanmin([video.length or np.inf, video.whole])
    unmarked = stops is not None and not len(own)
    if not video.length and not len(own):
        if np.isnan(video.whole):
            if is_video(video.stimulus):
                video_duration(video.stimulus)  # says that the file is missing
            raise ValueError(
                f"Nothing tells how long {video.stimulus!r} lasts. Give its annotation "
                "a duration, name a stop marker, or give the path of its file."
            )
        early = video.next < min(video.edge, video.start + length - _LATE * sfreq)
        if early and (unmarked or later == video.stimulus):
            cause = "it was broken off, and no marker says when"
            _leave_out(pd.DataFrame([video]), cause, "Name a stop marker")
            return np.empty(0, int)
    pieces, first = [], video.start
    for sample, removed in breaks[
        (breaks.index > first) & (breaks.index < end)
    ].items():
        if not removed or unmarked:  # the cut may have held the stop marker
            end = sample
            break
        pieces += [np.arange(first, sample), np.full(removed, -1)]
        first = sample
    samples = np.concatenate([*pieces, np.arange(first, end)])
    if len(own) and (over := (len(samples) - video.whole) / sfreq) > _LATE:
        warnings.warn(
            f"The stop marker of {video.description!r} comes {over:.1f} s after its "
            "file ends. If the player stalled, its frames came late: mark it as BAD_.",
            stacklevel=4,
        )
    return samples[: round(min(length, len(samples)))]


def join_pictures(
    shown: pd.DataFrame, n_times: int, n_windows: int
) -> list[pd.DataFrame]:
    """Gather pictures that follow each other into sets of ``n_windows``."""
    gaps = shown["next"] - shown["start"]
    # A window that reached into the next picture would give its forecast away.
    crowded = (gaps < n_times) & (shown["next"] < shown["edge"])
    if crowded.mean() > 0.1:
        raise ValueError(
            f"{crowded.sum()} of {len(shown)} windows would reach past the next "
            f"picture's onset. A window of at most {gaps[crowded].min():.0f} samples "
            f"fits all; this one has {n_times}."
        )
    unusable = crowded | (shown["start"] + n_times > shown["edge"])
    last = unusable | (gaps > _PAUSE * gaps[:-1].median())
    last |= shown["next"] >= shown["edge"]
    return [
        run.iloc[first : first + n_windows]
        for _, run in shown[~unusable].groupby(last.shift(fill_value=False).cumsum())
        for first in range(0, len(run) - n_windows + 1, n_windows)
    ]


def _leave_out(shown: pd.DataFrame, cause: str, remedy: str) -> None:
    for row in shown.itertuples():
        warnings.warn(
            f"{row.description!r} is left out: {cause}, so the frames on screen are "
            f"unknown. {remedy} to keep it.",
            stacklevel=4,
        )
