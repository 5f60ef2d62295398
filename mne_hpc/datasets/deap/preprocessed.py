"""The preprocessed releases: an array of trials for each participant."""

import io
import pickle
import warnings
from typing import Any

import mne
import numpy as np
import pandas as pd
from scipy.io import loadmat

from . import layout
from .discovery import Source

_SFREQ, _BAND = 128, (4, 45)  # Hz
_N_TIMES = (layout.BASELINE_SECONDS + layout.TRIAL_SECONDS) * _SFREQ
_SHAPES = {"data": (layout.N_VIDEOS, 40, _N_TIMES), "labels": (layout.N_VIDEOS, 4)}


def read_preprocessed(
    source: Source, subject: int, ratings: pd.DataFrame | None
) -> tuple[mne.io.RawArray, pd.DataFrame]:
    """Read the trials, laid end to end, and their table with each onset ``sample``."""
    arrays = _read_arrays(source)
    data = np.hstack(list(arrays["data"]), dtype=float)
    data[: -len(layout.PERIPHERAL)] *= 1e-6
    # MNE notes a band only on filtering, and the note tells that it may see ahead.
    info = layout.make_info(layout.BIPOLAR, _SFREQ)
    blank = mne.io.RawArray(0 * data[:, :_N_TIMES], info, verbose="error")
    info = blank.filter(*_BAND, verbose="error").info
    raw = mne.io.RawArray(data, info, verbose="error")
    starts = np.arange(layout.N_VIDEOS) * _N_TIMES
    raw.set_annotations(mne.Annotations(starts[1:] / _SFREQ, 0, "EDGE boundary"))

    trials = pd.DataFrame(arrays["labels"].astype(float), columns=layout.RATINGS)
    trials.insert(0, "video", np.arange(layout.N_VIDEOS) + 1)
    if ratings is not None:
        listed = trials[["video"]].merge(ratings, how="left")
        differ = (abs(listed[layout.RATINGS] - trials[layout.RATINGS]) > 0.011).any(
            axis=1
        )
        if differ.any():
            warnings.warn(
                f"The labels of {differ.sum()} trials in {source} differ from "
                "participant_ratings, whose values are used. Altered copies of DEAP "
                "circulate.",
                stacklevel=2,
            )
        trials = listed.fillna(trials)
    onsets = starts + layout.BASELINE_SECONDS * _SFREQ
    return raw, trials.assign(subject=subject, sample=onsets)


def _read_arrays(source: Source) -> dict[str, np.ndarray]:
    stream = io.BytesIO(source.read())
    try:
        if source.name.endswith(".mat"):
            arrays = loadmat(stream, variable_names=list(_SHAPES))
        else:
            arrays = _ArrayUnpickler(stream, encoding="latin1").load()
    except Exception as error:  # either parser fails in many ways on other bytes
        raise ValueError(f"{source} is damaged or not from DEAP: {error}") from error
    for name, shape in _SHAPES.items():
        array = arrays.get(name) if isinstance(arrays, dict) else None
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiu":
            raise ValueError(f"{source} holds no array of numbers named {name!r}.")
        if array.shape != shape:
            raise ValueError(
                f"{name!r} in {source} has shape {array.shape}, not {shape}."
            )
    return arrays


def _empty_array(*_: Any) -> np.ndarray:
    return np.empty(0)


def _number_type(code: str, *_: Any) -> np.dtype:
    if np.dtype(code).kind not in "fiu":
        raise pickle.UnpicklingError(f"it holds an array of {np.dtype(code)}")
    return np.dtype(code, copy=True)


def _from_buffer(buffer: bytes, dtype: np.dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


def _to_bytes(text: str, encoding: str) -> bytes:
    return text.encode("latin1")


class _ArrayUnpickler(pickle.Unpickler):
    """Rebuild arrays of numbers with functions of our own, and import nothing."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.core.multiarray._reconstruct": _empty_array,
            "numpy.core.numeric._frombuffer": _from_buffer,
            "numpy.ndarray": None,  # only ever an argument of _reconstruct
            "numpy.dtype": _number_type,
            "_codecs.encode": _to_bytes,  # how Python 3 spells bytes in protocol 2
        }
        spelling = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if spelling not in allowed:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, and only NumPy arrays are admitted"
            )
        return allowed[spelling]
