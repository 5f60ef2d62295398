"""The positions of the standard electrodes."""

import mne


def standard_info(ch_names: list[str], sfreq: float) -> mne.Info:
    """Describe EEG channels of the 10-20 system, whose name MNE 1.13 changed."""
    renamed = "colin27_1020" in mne.channels.get_builtin_montages()
    info = mne.create_info(ch_names, sfreq, "eeg")
    return info.set_montage("colin27_1020" if renamed else "standard_1020")
