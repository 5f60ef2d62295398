"""Braindecode's data sets as Epochs."""

from typing import Any

import mne
import numpy as np
import pandas as pd

_COLUMNS = ["stimulus", "stimulus_onset", "subject", "run"]


def is_braindecode(X: Any) -> bool:
    """Tell a Braindecode data set without importing Braindecode."""
    return any(kind.__module__.startswith("braindecode.") for kind in type(X).__mro__)


def braindecode_epochs(dataset: Any) -> list[mne.EpochsArray]:
    """Make Epochs of each recording: an epoch a window, or one if it has no windows."""
    return [_convert(part) for part in getattr(dataset, "datasets", [dataset])]


def _convert(part: Any) -> mne.EpochsArray:
    source = part.windows if hasattr(part, "windows") else part.raw
    table = getattr(part, "metadata", getattr(source, "metadata", None))
    if table is None:
        data, table = source.get_data()[None], pd.DataFrame({"i_start_in_trial": [0]})
    else:
        data = np.stack([part[index][0] for index in range(len(part))])
    table = table.reset_index(drop=True)
    metadata = table.filter(_COLUMNS)
    description = {} if part.description is None else dict(part.description)
    for name in description.keys() & set(_COLUMNS) - set(metadata):
        metadata[name] = [description[name]] * len(table)

    # Despite its name, this counts from the start of the recording.
    starts = table["i_start_in_trial"] / source.info["sfreq"]
    onsets, elapsed = metadata.get("stimulus_onset", 0 * starts), starts
    if "stimulus" in table:
        trial = (table["i_window_in_trial"].diff().fillna(0) <= 0).cumsum()
        # Braindecode copies an annotation's extras to each window of its trial.
        copied = onsets.groupby(trial).transform("nunique") == 1
        elapsed = (starts - starts.groupby(trial).transform("first")) * copied
    metadata["stimulus_onset"] = onsets + elapsed

    if isinstance(source, mne.io.BaseRaw):
        bad = [
            n for n in source.annotations if n["description"].lower().startswith("bad")
        ]
        spans = np.array([[n["onset"], n["onset"] + n["duration"]] for n in bad])
        metadata["bad_spans"] = [
            (spans - source.first_time - t).tolist() for t in starts
        ]
    return mne.EpochsArray(data, source.info, metadata=metadata, verbose="error")
