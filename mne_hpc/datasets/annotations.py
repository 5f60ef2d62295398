"""From a recording whose annotations name the stimuli to Epochs."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import mne
import numpy as np
import pandas as pd

from ..data.channels import clear_bads
from ..data.limits import check_limit, check_memory, count_samples
from ..data.marks import is_bad
from ..data.sources import is_picture
from .markers import Stimuli, find_stimuli, match_markers, read_notes
from .showings import find_breaks, follow_video, join_pictures, time_showings

_SEQUENCE = 4
_MOST_PADDING = 1.25  # times the windows that epochs of one sequence take

# The recording's samples that make one epoch, or -1 for none, and its metadata.
Piece = tuple[np.ndarray, dict[str, Any]]


def epochs_from_raw(
    raw: mne.io.BaseRaw,
    stimuli: Stimuli,
    *,
    stop: str | Sequence[str] | None = None,
    kind: Literal["auto", "videos", "pictures"] = "auto",
    window: float | None = None,
    n_windows: int | None = None,
    subject: Any = None,
    run: Any = None,
    on_missing: Literal["raise", "warn", "ignore"] = "raise",
) -> mne.EpochsArray:
    """Make Epochs, with the metadata that this package reads, from annotations.

    Each video is cut into epochs of one length, and the last is padded with invalid
    windows. Pictures that follow each other are joined: an epoch is the windows after
    ``n_windows`` onsets, end to end, and pictures left over are not used.
    :doc:`/recordings` tells how markers are matched, and what cuts and pauses cost.

    Parameters
    ----------
    raw : mne.io.Raw
        The recording, with an annotation at each stimulus's onset. A video ends with
        its annotation, its stop marker, its file or the next onset, whichever is first.
    stimuli : path-like | dict
        The folder in which each annotation's description, or its BIDS ``stim_file``,
        names a file. Or a map from descriptions to files or labels. Other annotations
        are passed over.
    stop : str | list of str | None
        The description of the annotation that ends a video.
    kind : "auto" | "videos" | "pictures"
        Default: as the files' contents say, or the suffixes of labels.
    window : float | None
        Length of a window in seconds, which :class:`WindowEpocher` takes over. Default:
        1 for videos, and for pictures the shortest time from one to the next.
    n_windows : int | None
        Windows in an epoch. Default: 4 for pictures; for videos, the multiple of 4 that
        gives the fewest epochs and takes at most a quarter more room than 4 does.
    subject, run : str | int | None
        Values for the metadata columns of these names.
    on_missing : "raise" | "warn" | "ignore"
        What to do if a key of ``stimuli``, or ``stop``, matches no annotation.

    Returns
    -------
    mne.EpochsArray
        With the columns ``stimulus``, ``stimulus_onset`` (s), ``window`` (s) and
        ``bad_spans`` (s). A ``BAD_`` annotation makes the windows under it invalid and
        drops no epoch.
    """
    if kind not in ("auto", "videos", "pictures"):
        raise ValueError(f"kind must be 'auto', 'videos' or 'pictures', got {kind!r}.")
    if on_missing not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_missing must be raise, warn or ignore: {on_missing!r}.")
    if n_windows is not None:
        check_limit("n_windows", n_windows)
    sfreq, notes = raw.info["sfreq"], read_notes(raw)
    count_samples(1.0 if window is None else window, sfreq)
    stops = None
    if stop is not None:
        names = stop if isinstance(stop, list | tuple) else [stop]
        ends = match_markers(names, notes["description"], "stop", on_missing)
        is_stop = notes["description"].isin(list(ends))
        stops, notes = notes["start"][is_stop].to_numpy(), notes[~is_stop]
    shown = find_stimuli(notes, stimuli, raw, on_missing)
    notes = notes.drop(shown.index)  # "badminton.mp4" is no artefact
    breaks = find_breaks(notes, raw.n_times)
    if kind == "auto":
        pictures = shown["stimulus"].map(is_picture)
        if pictures.nunique() > 1:
            raise ValueError(
                "The annotations name both videos and pictures. Choose one kind, by "
                "giving stimuli as a dict."
            )
        kind = "pictures" if pictures.all() else "videos"
    shown = time_showings(shown, breaks, raw.n_times, sfreq, raw.first_samp > 0)

    if kind == "videos":
        window, later = window or 1.0, shown["stimulus"].shift(-1)
        videos = [
            (video, follow_video(video, name, stops, breaks, raw.n_times, sfreq))
            for video, name in zip(shown.itertuples(), later, strict=True)
        ]
        pieces = _cut_videos(videos, window, n_windows, raw.info)
    else:
        gaps = (shown["next"] - shown["start"])[shown["next"] < shown["edge"]]
        n_times = count_samples(
            window or (gaps.min() / sfreq if len(gaps) else 1), sfreq
        )
        window, pieces = n_times / sfreq, []
        for part in join_pictures(shown, n_times, n_windows or _SEQUENCE):
            samples = part["start"].to_numpy()[:, None] + np.arange(n_times)
            columns = {"stimulus": part["stimulus"].tolist(), "stimulus_onset": 0.0}
            pieces.append((samples.ravel(), columns))
    if not pieces:
        raise ValueError(
            f"None of the {kind} has a known onset and lasts long enough for an epoch. "
            "Lower window or n_windows, or crop less."
        )
    given = {"window": window, "subject": subject, "run": run}
    return _gather(
        raw, pieces, notes, {n: v for n, v in given.items() if v is not None}
    )


def _cut_videos(
    videos: list[tuple[Any, np.ndarray]],
    window: float,
    n_windows: int | None,
    info: mne.Info,
) -> list[Piece]:
    size = window * info["sfreq"]
    lengths = np.array([(len(samples) + 0.5) // size for _, samples in videos], int)
    short = [
        video.description for video, samples in videos if 0 < len(samples) < size - 0.5
    ]
    if short and lengths.any():
        warnings.warn(f"Shorter than one window, and left out: {short}.", stacklevel=3)
    if n_windows is None:
        choices = np.arange(_SEQUENCE, lengths.max(initial=1) + _SEQUENCE, _SEQUENCE)
        counts = -(-lengths[:, None] // choices).sum(0)
        fits = counts * choices <= _MOST_PADDING * counts[0] * _SEQUENCE
        n_windows = int(choices[fits][counts[fits].argmin()])
    counts, n_times = -(-lengths // n_windows), round(n_windows * size)
    shape = (int(counts.sum()), info["nchan"], n_times)
    check_memory("epochs", shape, "Resample, or lower window or n_windows.", size=8)
    pieces: list[Piece] = []
    for (video, samples), length, count in zip(videos, lengths, counts, strict=True):
        # Rounding may ask for one sample more than the last whole window has.
        lacking = max(0, round(length * size) - len(samples))
        samples = np.pad(samples, (0, lacking), "edge") if length else samples
        samples = np.pad(samples, (0, n_times + 1), constant_values=-1)
        for k in range(count):
            columns = {
                "stimulus": video.stimulus,
                "stimulus_onset": k * n_windows * window,
            }
            own = samples[round(k * n_windows * size) :][:n_times]
            pieces += [(own, columns)] if (own >= 0).any() else []
    return pieces


def _gather(
    raw: mne.io.BaseRaw,
    pieces: list[Piece],
    notes: pd.DataFrame,
    columns: dict[str, Any],
) -> mne.EpochsArray:
    """Read the pieces' samples, and note which are bad or are none."""
    bad = np.zeros(raw.n_times + 1, bool)
    bad[-1] = True
    for note in notes[notes["description"].map(is_bad).astype(bool)].itertuples():
        bad[max(0, note.start) : note.start + max(note.length, 1)] = True
    data = np.zeros((len(pieces), raw.info["nchan"], len(pieces[0][0])))
    events, spans = [], []
    for epoch, (samples, _) in zip(data, pieces, strict=True):
        real = samples[samples >= 0]
        stretch = raw.get_data(start=real[0], stop=real[-1] + 1)
        epoch[:, samples >= 0] = clear_bads(stretch[:, real - real[0]], raw.info)
        events.append([raw.first_samp + real[0], 0, 1])
        changes = np.flatnonzero(np.diff(bad[samples], prepend=False, append=False))
        spans.append((changes.reshape(-1, 2) / raw.info["sfreq"]).tolist())
    metadata = pd.DataFrame([own for _, own in pieces]).assign(**columns)
    metadata.insert(3, "bad_spans", pd.Series(spans, dtype=object))
    return mne.EpochsArray(
        data, raw.info, np.array(events), metadata=metadata, verbose="error"
    )
