"""The pipeline step that cuts Epochs into windows."""

from collections.abc import Mapping
from typing import Any

from .cutting import EpochsLike, cut_windows
from .stateless import StatelessTransformer
from .windows import Windows


class WindowEpocher(StatelessTransformer):
    """Cut each epoch into consecutive windows, from its time 0 on.

    Epochs that start after time 0 are cut from their first sample, and an incomplete
    last window is left out. Windows that overlap a ``BAD_`` annotation, or a
    ``(start, stop)`` pair in the metadata column ``bad_spans``, are marked invalid.

    Parameters
    ----------
    window : float
        Length of a window in seconds.
    picks : str | list | None
        Channels to keep, as in :meth:`mne.Epochs.pick`. Default: EEG, EOG and EMG.
    sfreq : float | None
        Rate in Hz to resample to. Each window is resampled by itself, so nothing
        leaks from later ones.
    reject : dict | None
        Largest peak-to-peak amplitude for each channel type, such as
        ``dict(eeg=150e-6)``. A window that exceeds it is marked invalid; the rest of
        its epoch stays in use.
    """

    def __init__(
        self,
        window: float = 1.0,
        picks: Any = None,
        sfreq: float | None = None,
        reject: Mapping[str, float] | None = None,
    ) -> None:
        self.window = window
        self.picks = picks
        self.sfreq = sfreq
        self.reject = reject

    def transform(self, X: EpochsLike) -> Windows:
        """Cut the windows.

        Parameters
        ----------
        X : mne.Epochs | list of mne.Epochs
            Preloaded or not.

        Returns
        -------
        Windows, shape (n_epochs, n_windows, n_chans, n_times)
        """
        return cut_windows(X, self.window, self.picks, self.sfreq, self.reject, 1)
