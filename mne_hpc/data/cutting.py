"""The one place where Epochs become arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import mne
import numpy as np
import pandas as pd
import psutil
from scipy.signal import resample_poly

from .braindecode import braindecode_epochs, is_braindecode
from .windows import Windows

EpochsLike: TypeAlias = mne.BaseEpochs | Sequence[mne.BaseEpochs]

SIGNAL_TYPES = ("eeg", "eog", "emg")
_SAMPLES_PER_READ = 2**24


def list_epochs(X: EpochsLike) -> list[mne.BaseEpochs]:
    """Check that the input is Epochs or a list of them, and return a list."""
    if is_braindecode(X):
        X = braindecode_epochs(X)
    parts = list(X) if isinstance(X, list | tuple) else [X]
    for part in parts:
        if not isinstance(part, mne.BaseEpochs):
            raise TypeError(
                f"Expected mne.Epochs or a list of them, got {type(part).__name__}."
            )
        if not part.preload:
            part.drop_bad(verbose="warning")  # until then its length is unknown
    parts = [part for part in parts if len(part)]
    if not parts:
        raise ValueError("There are no epochs.")
    return parts


def join_metadata(parts: Sequence[mne.BaseEpochs]) -> pd.DataFrame:
    """Stack the metadata of several Epochs, one row an epoch."""
    tables = [
        pd.DataFrame(index=range(len(part))) if part.metadata is None else part.metadata
        for part in parts
    ]
    return pd.concat(tables, ignore_index=True)


def first_sample(epochs: mne.BaseEpochs) -> int:
    """Find the sample at time 0, or the first one if the epochs start later."""
    return max(0, round(-epochs.tmin * epochs.info["sfreq"]))


def cut_windows(
    X: EpochsLike,
    window: float,
    picks: Any = None,
    sfreq: float | None = None,
    reject: Mapping[str, float] | None = None,
    least: int = 2,
) -> Windows:
    """Cut Epochs into windows, as :class:`~mne_hpc.WindowEpocher` describes."""
    parts = list_epochs(X)
    info = _pick(parts[0].info, picks)
    n_samples = _check_alike(parts, info, picks)
    samples = _window_samples(n_samples, window, info["sfreq"], least)
    n_times = samples.shape[1]
    after = np.arange(
        math.floor(len(samples) * window * info["sfreq"] + 0.5), n_samples
    )
    n_after = round(len(after) * (sfreq or info["sfreq"]) / info["sfreq"])
    limits = _rejection_limits(reject, info)
    if sfreq is not None and sfreq != info["sfreq"]:
        n_times = count_samples(window, sfreq)
        info = _with_sfreq(info, sfreq)

    counts = [len(part) for part in parts]
    shape = (sum(counts), len(samples), info["nchan"], n_times)
    _check_memory(shape)
    metadata = join_metadata(parts)
    _check_picture_windows(metadata, samples.shape[1], parts[0].info["sfreq"])
    good = [np.isin(info.ch_names, part.info["bads"], invert=True) for part in parts]
    starts = [max(0.0, part.tmin) for part in parts]
    windows = Windows(
        data=np.empty(shape, np.float32),
        valid=np.empty(shape[:2], bool),
        good=np.repeat(good, counts, axis=0),
        starts=np.repeat(starts, counts),
        window=float(window),
        info=info,
        metadata=metadata,
        tail=np.zeros((shape[0], shape[2], n_after), np.float32),
    )
    info["bads"] = np.array(info.ch_names)[~windows.good.any(0)].tolist()
    spans = [spans for part in parts for spans in _bad_spans(part)]
    for valid, tail, times, epoch_spans in zip(
        windows.valid, windows.rest, windows.times, spans, strict=True
    ):
        begin, end = np.reshape(epoch_spans, (-1, 2, 1)).swapaxes(0, 1)
        end = np.maximum(end - 1e-6, begin + 1e-6)
        valid[:] = ~((begin < times + window - 1e-6) & (end > times)).any(0)
        if ((begin < times[0] + windows.duration) & (end > times[-1] + window)).any():
            tail[:] = np.nan

    row = 0
    for part in parts:
        step = max(1, _SAMPLES_PER_READ // (len(part.times) * info["nchan"]))
        order = [part.ch_names.index(name) for name in info.ch_names]
        for start in range(0, len(part), step):
            block = part.get_data(order, slice(start, start + step), verbose="error")
            for epoch in block:
                cut = epoch[:, first_sample(part) + samples].swapaxes(0, 1)
                _store(windows, row, cut, limits)
                _store_tail(windows, row, epoch[:, first_sample(part) + after], limits)
                row += 1
    return windows


def blank_windows(metadata: pd.DataFrame, n_windows: int, window: float) -> Windows:
    """Make windows without signals, for a segmenter to find the masks of."""
    info = mne.create_info(1, 2 / window, "eeg")
    data = np.zeros((len(metadata), 1, 2 * n_windows))
    return cut_windows(
        mne.EpochsArray(data, info, metadata=metadata, verbose="error"), window
    )


def _check_picture_windows(metadata: pd.DataFrame, n_times: int, sfreq: float) -> None:
    """Windows of joined pictures start at their onsets only at the length they had."""
    if {"window", "stimulus"} <= set(metadata):
        joined = metadata["window"][metadata["stimulus"].map(pd.api.types.is_list_like)]
        for row, window in joined[abs(joined * sfreq - n_times) > 0.5].items():
            raise ValueError(
                f"Epoch {row} joins windows of {window:.10g} s, one for each picture, "
                "and must be cut at that length. Give epochs_from_raw and "
                "WindowEpocher the same window, for all recordings."
            )


def _check_memory(shape: tuple[int, ...]) -> None:
    needed, free = 4 * math.prod(shape), psutil.virtual_memory().available
    if needed > free:
        raise MemoryError(
            f"The windows, of shape {shape}, need {needed / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB are free. Lower the rate with "
            "WindowEpocher(sfreq=...), pick fewer channels, or take fewer subjects."
        )


def _store(windows: Windows, row: int, cut: np.ndarray, limits: np.ndarray) -> None:
    """Screen, resample and keep one epoch's windows."""
    cut[:, ~windows.good[row]] = 0
    windows.valid[row] &= windows.good[row].any()
    cut[~windows.valid[row]] = 0
    if not np.isfinite(cut).all():
        step, channel, _ = np.argwhere(~np.isfinite(cut))[0]
        raise ValueError(
            f"Epoch {row} has NaN or infinite values in channel "
            f"{windows.info.ch_names[channel]!r}, in the window at "
            f"{windows.times[row, step]:g} s. Mark the channel as bad, or cover the "
            "stretch with a BAD_ annotation."
        )
    windows.valid[row] &= (np.ptp(cut, axis=-1) <= limits).all(-1)
    cut[~windows.valid[row]] = 0
    windows.data[row] = _resample(cut, windows.shape[-1])


def _store_tail(
    windows: Windows, row: int, cut: np.ndarray, limits: np.ndarray
) -> None:
    tail = windows.rest[row]
    if tail.size:
        cut[~windows.good[row]] = 0
        clean = np.isfinite(cut).all() and (np.ptp(cut, axis=-1) <= limits).all()
        tail += _resample(cut, tail.shape[-1]) if clean else np.nan


def _resample(cut: np.ndarray, n_times: int) -> np.ndarray:
    """Resample window by window, so that nothing is carried back from the next one."""
    if cut.shape[-1] == n_times:
        return cut
    offset, length = cut.mean(-1, keepdims=True), cut.shape[-1]
    padding = "reflect" if length > 1 else "constant"
    return resample_poly(cut - offset, n_times, length, -1, padtype=padding) + offset


def _pick(info: mne.Info, picks: Any) -> mne.Info:
    if picks is None:
        indices = np.flatnonzero(np.isin(info.get_channel_types(), SIGNAL_TYPES))
        if not len(indices):
            raise ValueError(
                "The epochs have no EEG, EOG or EMG channel. Set the channel types, or "
                "choose channels with WindowEpocher(picks=...)."
            )
        return mne.pick_info(info, indices, verbose="error")
    return _blank(info).pick(picks, verbose="error").info


def _with_sfreq(info: mne.Info, sfreq: float) -> mne.Info:
    return _blank(info).resample(sfreq, verbose="error").info


def _blank(info: mne.Info) -> mne.io.RawArray:
    """MNE resolves picks and changes rates only on objects that hold data."""
    shape = (info["nchan"], math.ceil(info["sfreq"]) + 1)
    return mne.io.RawArray(np.zeros(shape), info.copy(), verbose="error")


def _check_alike(parts: list[mne.BaseEpochs], info: mne.Info, picks: Any) -> int:
    """Return the number of samples from time 0 on, which all parts must share."""
    lengths = [len(part.times) - first_sample(part) for part in parts]
    for index, part in enumerate(parts):
        name = f"Epochs {index} of the list"
        if part.ch_names != parts[0].ch_names:
            odd = set(_pick(part.info, picks).ch_names) ^ set(info.ch_names)
            if odd:
                raise ValueError(
                    f"{name} and the first differ in channels {sorted(odd)}."
                )
        if not math.isclose(part.info["sfreq"], info["sfreq"], rel_tol=1e-6):
            raise ValueError(
                f"{name} has a sampling rate of {part.info['sfreq']:g} Hz, the first "
                f"{info['sfreq']:g} Hz."
            )
        if abs(lengths[index] - lengths[0]) > 1:
            raise ValueError(
                f"{name} has {lengths[index]} samples from time 0 on, the first "
                f"{lengths[0]}. Make them one length; epochs_from_raw needs the same "
                "window and n_windows for each."
            )
    return min(lengths)


def count_samples(window: float, sfreq: float) -> int:
    """Count the whole samples in a window of so many seconds."""
    if not 2 <= window * sfreq + 1e-6 < math.inf:
        raise ValueError(
            f"A window must hold at least two samples; {window=} s at {sfreq:g} Hz "
            "does not."
        )
    return math.floor(window * sfreq + 1e-6)


def _window_samples(
    n_samples: int, window: float, sfreq: float, least: int
) -> np.ndarray:
    """Index each window's samples. Each start is rounded by itself, so none drifts."""
    n_times = count_samples(window, sfreq)
    starts = np.floor(np.arange(n_samples // n_times) * window * sfreq + 0.5)
    starts = starts[starts + n_times <= n_samples].astype(int)
    if len(starts) < least:
        raise ValueError(
            f"The epochs last {max(0, n_samples) / sfreq:g} s from time 0 on, which is "
            f"shorter than {'two windows' if least > 1 else 'one window'} of "
            f"{window:g} s."
        )
    return starts[:, None] + np.arange(n_times)


def _rejection_limits(reject: Mapping[str, float] | None, info: mne.Info) -> np.ndarray:
    types, reject = info.get_channel_types(), reject or {}
    if unknown := sorted(set(reject) - set(types)):
        raise ValueError(f"reject names {unknown}, but no such channel was picked.")
    return np.array([reject.get(kind, np.inf) for kind in types])


def _bad_spans(epochs: mne.BaseEpochs) -> list[list[tuple[float, float]]]:
    """List each epoch's bad stretches, in seconds from its time 0."""
    spans = [
        [
            (onset, onset + duration)
            for onset, duration, description, *_ in notes
            if description.lower().startswith("bad")
        ]
        for notes in epochs.get_annotations_per_epoch()
    ]
    if epochs.metadata is not None and "bad_spans" in epochs.metadata:
        for found, listed in zip(spans, epochs.metadata["bad_spans"], strict=True):
            found.extend(listed if pd.api.types.is_list_like(listed) else [])
    return spans
