"""What the ``stimulus`` column of the metadata refers to."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..files import file_digest

PICTURE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm"),
}
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv"),
    *(".mpg", ".mpeg", ".flv", ".ogv", ".ts", ".gif"),
}
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]+:/|www\.", re.IGNORECASE)


def local_file(stimulus: Any) -> Path:
    """Check that a stimulus is a file on this computer, and give its absolute path."""
    if not isinstance(stimulus, str | os.PathLike):
        raise ValueError(f"The stimulus {stimulus!r} is not the path of a file.")
    path = Path(stimulus).expanduser()
    if os.path.isfile(path):
        return path.absolute()
    if _URL.match(os.fspath(stimulus)):
        raise ValueError(
            f"The stimulus {os.fspath(stimulus)!r} is a URL. Download it, and give the "
            "path of the local file."
        )
    raise FileNotFoundError(f"The stimulus file {path.absolute()} does not exist.")


def is_picture(stimulus: Any) -> bool:
    """Tell from its name whether a stimulus is a still picture."""
    return os.path.splitext(str(stimulus))[1].lower() in PICTURE_SUFFIXES


def is_video(stimulus: Any) -> bool:
    """Tell from its name whether a stimulus is a video of a common format."""
    return os.path.splitext(str(stimulus))[1].lower() in VIDEO_SUFFIXES


def stimulus_onsets(metadata: pd.DataFrame) -> np.ndarray:
    """Give the seconds into the video at each epoch's time 0."""
    if "stimulus_onset" not in metadata:
        return np.zeros(len(metadata))
    given = metadata["stimulus_onset"]
    onsets = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    for row in np.flatnonzero(~np.isfinite(onsets)):
        raise ValueError(
            f"The stimulus_onset of epoch {row} is {given.iloc[row]!r}, not a number "
            "of seconds."
        )
    return onsets


def identify_stimuli(metadata: pd.DataFrame) -> list[dict[str, str]]:
    """Map an identity to the name of each stimulus, epoch by epoch.

    A file's identity is its contents, so that copies and other spellings of its path
    count as one stimulus. Any other label is its own identity.
    """
    if "stimulus" not in metadata:
        return [{} for _ in range(len(metadata))]
    known: dict[str, str] = {}
    epochs = []
    for row, entry in enumerate(metadata["stimulus"]):
        labels = list(entry) if pd.api.types.is_list_like(entry) else [entry]
        if not labels or pd.isna(labels).any():
            raise ValueError(f"Epoch {row} has no value in the column 'stimulus'.")
        names = [spell_label(label) for label in labels]
        for name in set(names) - known.keys():
            path = os.path.expanduser(name)
            known[name] = file_digest(path) if os.path.isfile(path) else name
        epochs.append({known[name]: name for name in names})
    return epochs


def spell_label(label: Any) -> str:
    """Make a label text, with 3.0 as 3, since pandas turns one into the other."""
    whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if whole else label)


def name_subjects(subjects: Iterable[Any]) -> list[str]:
    """Spell each epoch's subject as text."""
    subjects = list(subjects)
    for row in np.flatnonzero(pd.isna(subjects)):
        raise ValueError(f"Epoch {row} has no value in the column 'subject'.")
    return list(map(spell_label, subjects))
