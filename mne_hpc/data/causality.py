"""Whether later samples may have reached earlier ones, and a filter that lets none."""

import mne
import numpy as np
import pandas as pd
from scipy.signal import sosfilt, sosfilt_zi

from .recordings import Recording


def find_look_ahead(recordings: list[Recording], trust_filters: bool) -> str | None:
    """Give the first reason why the preprocessing is not known to be causal."""
    for recording in recordings:
        stated = recording.metadata.get("look_ahead", pd.Series()).dropna()
        for reason in (recording.look_ahead, *stated[:1]):
            if reason:
                return str(reason)
        band = pass_band(recording.info)
        if trust_filters or band == [0, recording.info["sfreq"] / 2]:
            continue
        known = recording.metadata.get("causal_band", [None])
        if not all(np.ndim(own) and np.allclose(own, band) for own in known):
            return (
                "the signals were filtered to {:g}-{:g} Hz, perhaps with zero phase"
            ).format(*band)
    return None


def pass_band(info: mne.Info) -> list[float]:
    """Give the edges in Hz of the filters that MNE knows of."""
    return [float(info["highpass"]), float(min(info["lowpass"], info["sfreq"] / 2))]


class CausalFilter:
    """A Butterworth filter of order 4 that runs forward over one chunk after another.

    Parameters
    ----------
    sfreq : float
        The sampling rate in Hz.
    l_freq, h_freq : float | None
        The edges of the pass band in Hz. With neither, chunks pass unchanged.
    """

    def __init__(
        self, sfreq: float, l_freq: float | None, h_freq: float | None
    ) -> None:
        edges = [edge for edge in (l_freq or None, h_freq) if edge is not None]
        if not (np.diff([0, *edges, sfreq / 2]) > 0).all():
            raise ValueError(
                f"l_freq and h_freq must rise between 0 and {sfreq / 2:g} Hz, half the "
                f"sampling rate; got {l_freq} and {h_freq}."
            )
        self._sos, self._state = None, None
        if edges:
            self._sos = mne.filter.create_filter(
                None,
                sfreq,
                l_freq,
                h_freq,
                method="iir",
                phase="forward",
                verbose=False,
            )["sos"]

    def restart(self) -> None:
        """Forget the past, as after a gap or an artefact."""
        self._state = None

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        """Filter the next samples, (n_chans, n_times)."""
        if self._sos is None:
            return chunk
        if self._state is None:  # as if the first sample had always been there
            self._state = sosfilt_zi(self._sos)[:, None] * chunk[:, :1]
        filtered, self._state = sosfilt(self._sos, chunk, zi=self._state)
        return filtered
