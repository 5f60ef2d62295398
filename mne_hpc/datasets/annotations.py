"""From a recording whose annotations name the stimuli to Epochs."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import mne
import numpy as np
import pandas as pd

from ..data.cutting import count_samples
from ..data.sources import is_picture, is_video
from ..stimuli.frames import video_duration

_SEQUENCE = 4
_PAUSE = 3  # times the usual interval between pictures

# The recording's samples that make one epoch, and its metadata.
Piece = tuple[np.ndarray, dict[str, Any]]


def epochs_from_raw(
    raw: mne.io.BaseRaw,
    stimuli: str | Path | Mapping[str, Any],
    *,
    kind: Literal["auto", "videos", "pictures"] = "auto",
    window: float | None = None,
    n_windows: int | None = None,
    subject: Any = None,
    run: Any = None,
) -> mne.EpochsArray:
    """Make Epochs, with the metadata that this package reads, from annotations.

    Each video is cut into epochs of one length. Pictures that follow each other are
    joined: an epoch is the windows after ``n_windows`` onsets, end to end. What is
    left over at the end of a video or of a run of pictures is not used.

    Parameters
    ----------
    raw : mne.io.Raw
        The recording, with an annotation at each stimulus's onset. A video lasts as
        long as its annotation or, if that has no duration, as its file.
    stimuli : path-like | dict
        The folder in which each annotation's description, or its BIDS ``stim_file``,
        names a file. Or a map from descriptions to files or labels. Other annotations
        are passed over.
    kind : "auto" | "videos" | "pictures"
        Default: as the files' names say.
    window : float | None
        Length of a window in seconds; give :class:`WindowEpocher` the same. Default:
        1 for videos, and for pictures the shortest time from one to the next.
    n_windows : int | None
        Windows in an epoch. Default: 4 for pictures; for videos, the largest multiple
        of 4 that wastes at most a tenth more than 4 does.
    subject, run : str | int | None
        Values for the metadata columns of these names.

    Returns
    -------
    mne.EpochsArray
        With the columns ``stimulus``, ``stimulus_onset`` (s), ``window`` (s) and
        ``bad_spans`` (s). A ``BAD_`` annotation makes the windows under it invalid and
        drops no epoch.
    """
    if kind not in ("auto", "videos", "pictures"):
        raise ValueError(f"kind must be 'auto', 'videos' or 'pictures', got {kind!r}.")
    if n_windows is not None and n_windows < 2:
        raise ValueError(f"An epoch needs at least two windows, got {n_windows=}.")
    sfreq = raw.info["sfreq"]
    notes = _read_annotations(raw)
    shown = _find_stimuli(notes, stimuli)
    if kind == "auto":
        pictures = shown["stimulus"].map(is_picture)
        if pictures.nunique() > 1:
            raise ValueError(
                "The annotations name both videos and pictures. Choose one kind, by "
                "giving stimuli as a dict."
            )
        kind = "pictures" if pictures.all() else "videos"
    shown = _drop_if_cropped(shown, raw)
    # Nothing runs on past the end of a recording, or across the join of two.
    edges = notes["start"][notes["description"].str.upper().str.startswith("EDGE")]
    edges = np.append(edges, raw.n_times)
    shown["edge"] = edges[np.searchsorted(edges[:-1], shown["start"], side="right")]
    shown["next"] = np.append(shown["start"], np.inf)[1:]

    bad = np.zeros(raw.n_times, bool)
    for note in notes.itertuples():
        if note.description.upper().startswith("BAD"):
            bad[max(0, note.start) : max(note.stop, note.start + 1)] = True
    if kind == "videos":
        window = window or 1.0
        pieces = _cut_videos(shown, window, n_windows, sfreq)
    else:
        gaps = (shown["next"] - shown["start"])[:-1]
        window = window or (gaps.min() / sfreq if len(gaps) else 1.0)
        n_times = count_samples(window, sfreq)
        window = n_times / sfreq
        pieces = _join_pictures(shown, n_times, n_windows or _SEQUENCE)
    if not pieces:
        raise ValueError(
            f"None of the {kind} lasts long enough for an epoch. Lower window or "
            "n_windows."
        )

    metadata = pd.DataFrame([columns for _, columns in pieces]).assign(window=window)
    metadata["bad_spans"] = [_spans(bad[samples], sfreq) for samples, _ in pieces]
    for name, value in (("subject", subject), ("run", run)):
        if value is not None:
            metadata[name] = value
    data = [
        raw.get_data(start=samples[0], stop=samples[-1] + 1)[:, samples - samples[0]]
        for samples, _ in pieces
    ]
    events = np.array([[raw.first_samp + samples[0], 0, 1] for samples, _ in pieces])
    return mne.EpochsArray(
        np.stack(data), raw.info, events, metadata=metadata, verbose="error"
    )


def _read_annotations(raw: mne.io.BaseRaw) -> pd.DataFrame:
    """Tabulate the annotations, in samples from the first of the data."""
    notes, sfreq = raw.annotations, raw.info["sfreq"]
    onsets = notes.onset - raw.first_time
    return pd.DataFrame(
        {
            "start": np.round(onsets * sfreq).astype(int),
            "stop": np.round((onsets + notes.duration) * sfreq).astype(int),
            "description": pd.Series(list(notes.description), dtype=str),
            "stim_file": [str(extra.get("stim_file", "")) for extra in notes.extras],
        }
    )


def _find_stimuli(
    notes: pd.DataFrame, stimuli: str | Path | Mapping[str, Any]
) -> pd.DataFrame:
    def look_up(name: str) -> str | None:
        if isinstance(stimuli, Mapping):
            return str(stimuli[name]) if name in stimuli else None
        file = Path(stimuli).expanduser().absolute() / name
        if not file.is_file() and (is_picture(name) or is_video(name)):
            raise FileNotFoundError(
                f"An annotation names {file}, which does not exist."
            )
        return str(file) if file.is_file() else None

    found = [
        look_up(note.description) or look_up(note.stim_file)
        for note in notes.itertuples()
    ]
    shown = notes.assign(stimulus=found).dropna(subset="stimulus")
    if shown.empty:
        raise ValueError(
            f"No annotation names a stimulus in {stimuli}. Their descriptions are "
            f"{sorted(set(notes['description']))[:10]}."
        )
    # Markers often last one sample, which says nothing of the stimulus.
    shown["stop"] = shown["stop"].where(
        shown["stop"] > shown["start"] + 1, shown["start"]
    )
    shown = shown.drop_duplicates(["start", "stimulus"])
    for note in shown[shown["start"].duplicated()].itertuples():
        raise ValueError(f"{note.description!r} starts together with another stimulus.")
    return shown.reset_index(drop=True)


def _drop_if_cropped(shown: pd.DataFrame, raw: mne.io.BaseRaw) -> pd.DataFrame:
    """Cropping moves an onset to the first sample, and MNE forgets where it was."""
    first = shown.iloc[0]
    if first.start > 0 or not raw.first_samp or (shown["stop"] == shown["start"]).all():
        return shown
    if is_video(first.stimulus) and Path(first.stimulus).is_file():
        lost = video_duration(first.stimulus) - first.stop / raw.info["sfreq"]
        if abs(lost) < 0.05:
            return shown
    warnings.warn(
        f"{first.description!r} is left out: the recording is cropped at or after its "
        "onset, which is therefore unknown. Crop earlier to keep it.",
        stacklevel=3,
    )
    return shown.iloc[1:].copy()


def _cut_videos(
    shown: pd.DataFrame, window: float, n_windows: int | None, sfreq: float
) -> list[Piece]:
    count_samples(window, sfreq)
    lengths = []
    for video in shown.itertuples():
        stop = video.stop if video.stop > video.start else np.inf
        if stop == np.inf or Path(video.stimulus).is_file():
            stop = min(stop, video.start + video_duration(video.stimulus) * sfreq)
        samples = min(stop, video.next, video.edge) - video.start
        lengths.append(int((samples + 0.5) / (window * sfreq)))
    if n_windows is None:
        choices = np.arange(_SEQUENCE, max([*lengths, _SEQUENCE]) + 1, _SEQUENCE)
        used = (np.array(lengths, int)[:, None] // choices * choices).sum(0)
        # No video that could give an epoch is lost for being short.
        shortest = min((n for n in lengths if n >= _SEQUENCE), default=_SEQUENCE)
        n_windows = int(choices[(used >= 0.9 * used[0]) & (choices <= shortest)][-1])
    short = shown["description"][np.less(lengths, n_windows)].tolist()
    if 0 < len(short) < len(shown):
        warnings.warn(f"Shorter than one epoch, and left out: {short}.", stacklevel=3)
    seconds = n_windows * window
    samples = np.arange(round(seconds * sfreq))
    return [
        (
            (video.start + round(k * seconds * sfreq) + samples).clip(
                max=video.edge - 1
            ),
            {"stimulus": video.stimulus, "stimulus_onset": k * seconds},
        )
        for video, length in zip(shown.itertuples(), lengths, strict=True)
        for k in range(length // n_windows)
    ]


def _join_pictures(shown: pd.DataFrame, n_times: int, n_windows: int) -> list[Piece]:
    gaps = shown["next"] - shown["start"]
    # A window that reached into the next picture would give its forecast away.
    crowded = gaps < n_times
    if crowded.mean() > 0.1:
        raise ValueError(
            f"{crowded.sum()} of {len(shown)} windows would reach past the next "
            f"picture's onset. A window of at most {gaps.min():.0f} samples fits all; "
            f"this one has {n_times}."
        )
    unusable = crowded | (shown["start"] + n_times > shown["edge"])
    last = (
        unusable
        | (gaps > _PAUSE * gaps[:-1].median())
        | (shown["next"] >= shown["edge"])
    )
    pieces: list[Piece] = []
    for _, run in shown[~unusable].groupby(last.shift(fill_value=False).cumsum()):
        for first in range(0, len(run) - n_windows + 1, n_windows):
            part = run.iloc[first : first + n_windows]
            samples = part["start"].to_numpy()[:, None] + np.arange(n_times)
            columns = {"stimulus": part["stimulus"].tolist(), "stimulus_onset": 0.0}
            pieces.append((samples.ravel(), columns))
    return pieces


def _spans(bad: np.ndarray, sfreq: float) -> list[list[float]]:
    changes = np.flatnonzero(np.diff(bad, prepend=False, append=False))
    return (changes.reshape(-1, 2) / sfreq).tolist()
