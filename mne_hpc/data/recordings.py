"""One view of Epochs, Raws, arrays and Braindecode's data sets, before they are cut."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import mne
import numpy as np
import pandas as pd

from .channels import clear_bads
from .marks import Span, invalid_spans, is_bad, is_break

_SAMPLES_PER_READ = 2**24


@dataclass(frozen=True, eq=False)
class Recording:
    """Epochs that share their channels and their times.

    Attributes
    ----------
    info : mne.Info
    metadata : DataFrame
        One row an epoch.
    start : float
        Seconds from time 0 to the first sample; never negative.
    n_times : int
        Samples from there on.
    read : callable
        From positions of channels to the epochs, each (n_chans, n_times).
    spans : list of list of tuple
        Each epoch's invalid stretches, in seconds from its time 0.
    look_ahead : str | None
        What was done to the epochs that carries later samples back.
    baseline : float
        The seconds before time 0 that are left out.
    is_raw : bool
        Whether the one epoch is a whole Raw.
    """

    info: mne.Info
    metadata: pd.DataFrame
    start: float
    n_times: int
    read: Callable[[list[int]], Iterator[np.ndarray]]
    spans: list[list[Span]]
    look_ahead: str | None = None
    baseline: float = 0.0
    is_raw: bool = False

    def __len__(self) -> int:
        """Count the epochs."""
        return len(self.metadata)

    def padded(self, n_times: int, size: float) -> "Recording":
        """Fill the epochs up with invalid samples.

        A Raw's last window, of ``size`` samples, is first completed by its mirror
        image, so that a run is read alike by itself and beside longer ones.
        """
        kept = self.whole_windows(size) if self.is_raw else self.n_times

        def read(channels: list[int]) -> Iterator[np.ndarray]:
            for epoch in self.read(channels):
                epoch = np.pad(epoch, [(0, 0), (0, kept - self.n_times)], "reflect")
                yield np.pad(epoch, [(0, 0), (0, n_times - kept)])

        end = self.start + kept / self.info["sfreq"]
        spans = [[*own, (end, math.inf)] for own in self.spans]
        return replace(self, n_times=n_times, read=read, spans=spans)

    def whole_windows(self, size: float) -> int:
        """Count the samples up to the end of the last window that has begun."""
        return max(
            math.ceil(math.ceil((self.n_times - 0.5) / size) * size), self.n_times
        )


def from_array(
    signals: np.ndarray, sfreq: float, ch_names: list[str] | None
) -> Recording:
    """View an array of shape (n_epochs, n_chans, n_times)."""
    if signals.ndim != 3 or signals.dtype.kind not in "buif":
        raise ValueError(
            "An array of signals must be numbers of shape (n_epochs, n_chans, "
            f"n_times), got {signals.dtype} of shape {signals.shape}."
        )
    if ch_names is not None and len(ch_names) != signals.shape[1]:
        raise ValueError(
            f"The model was fitted on {len(ch_names)} channels, but the array has "
            f"{signals.shape[1]}."
        )
    return Recording(
        mne.create_info(ch_names or signals.shape[1], sfreq, "eeg"),
        pd.DataFrame(index=range(len(signals))),
        0.0,
        signals.shape[2],
        lambda channels: (epoch[channels] for epoch in signals),
        [[] for _ in signals],
    )


def from_epochs(epochs: mne.BaseEpochs) -> Recording:
    """View Epochs from their time 0 on, without loading them all."""
    if not epochs.preload:
        epochs.drop_bad(verbose="warning")  # until then their number is unknown
    first = max(0, round(-epochs.tmin * epochs.info["sfreq"]))

    def read(channels: list[int]) -> Iterator[np.ndarray]:
        step = max(1, _SAMPLES_PER_READ // (len(epochs.times) * len(channels)))
        for row in range(0, len(epochs), step):
            rows = slice(row, row + step)
            yield from epochs.get_data(channels, rows, verbose="error")[..., first:]

    notes = epochs.annotations
    spans: list[list[Span]] = [[] for _ in range(len(epochs))]
    if notes and any(is_bad(text) or is_break(text) for text in set(notes.description)):
        zeros = time_zeros(epochs)
        spans = invalid_spans(notes, zeros, zeros, epochs.tmax)
    metadata = epochs.metadata
    return Recording(
        epochs.info,
        pd.DataFrame(index=range(len(epochs))) if metadata is None else metadata,
        max(0.0, epochs.tmin),
        len(epochs.times) - first,
        read,
        spans,
        _look_ahead(epochs),
        baseline=first / epochs.info["sfreq"],
    )


def from_raw(raw: mne.io.BaseRaw) -> Recording:
    """View a Raw as one epoch. Its ``y`` runs on through cuts, as its samples do."""

    def read(channels: list[int]) -> Iterator[np.ndarray]:
        if all(projector["active"] for projector in raw.info["projs"]):
            yield raw.get_data(channels)
        else:  # as Epochs of it would have them
            data = clear_bads(raw.get_data(), raw.info)
            projected = mne.io.RawArray(data, raw.info.copy(), verbose="error")
            yield projected.apply_proj(verbose="error").get_data(channels)

    notes = raw.annotations
    onsets = notes.onset - raw.first_time
    spans = [
        (onset, onset + np.nan_to_num(duration) * is_bad(text))
        for onset, duration, text in zip(
            onsets, notes.duration, notes.description, strict=True
        )
        if is_bad(text) or (is_break(text) and onset > 0)
    ]
    subject = (raw.info["subject_info"] or {}).get("his_id")
    metadata = pd.DataFrame({"subject": subject} if subject else {}, [0])
    return Recording(
        raw.info, metadata, 0.0, int(raw.n_times), read, [spans], is_raw=True
    )


def time_zeros(epochs: mne.BaseEpochs) -> np.ndarray:
    """Give each epoch's time 0 on the clock of its annotations.

    Events count samples at a rate that resampling hides, so MNE is asked how far each
    epoch is from an annotation that began at 0.
    """
    always = mne.Annotations(0, np.inf, "recording")
    probe = copy.copy(epochs).set_annotations(always, verbose="error")
    return -np.array([notes[0][0] for notes in probe.get_annotations_per_epoch()])


def _look_ahead(epochs: mne.BaseEpochs) -> str | None:
    if epochs.detrend is not None:
        return "the epochs were detrended"
    if epochs.baseline is not None and epochs.baseline[1] > 0.5 / epochs.info["sfreq"]:
        return f"the baseline reaches {epochs.baseline[1]:g} s past time 0"
    return None
