"""Which frame of which file is on screen when each window starts."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.sources import is_picture, local_file, stimulus_onsets
from ..data.windows import Windows
from ..files import file_digest

Frame = tuple[Path, float]


def check_windows(X: object, step: object) -> None:
    """Refuse input to a pipeline step that has not been cut into windows."""
    if not isinstance(X, Windows):
        raise TypeError(
            f"{type(step).__name__} takes Windows, not {type(X).__name__}. Put a "
            "WindowEpocher before it."
        )


def frames_on_screen(windows: Windows) -> list[list[Frame]]:
    """List the file, and the second within it, for each window of each epoch."""
    if "stimulus" not in windows.metadata:
        raise ValueError(
            "The epochs' metadata need a column 'stimulus' with the path of the video "
            f"or picture shown; the columns are {list(windows.metadata.columns)}."
        )
    onsets, times = stimulus_onsets(windows.metadata), windows.times
    epochs = []
    for row, stimulus in enumerate(windows.metadata["stimulus"]):
        try:
            if pd.api.types.is_list_like(stimulus):
                epochs.append(_pictures(list(stimulus), times[row] / windows.window))
                continue
            path = local_file(stimulus)
        except (ValueError, FileNotFoundError) as error:
            raise type(error)(f"Epoch {row}: {error}") from None
        seconds = np.round(onsets[row] + times[row], 6) * (not is_picture(path))
        epochs.append([(path, float(second)) for second in seconds])
    return epochs


def group_by_file(epochs: list[list[Frame]]) -> dict[Path, list[float]]:
    """Collect the distinct times, in order, that are needed of each file."""
    times = defaultdict(set)
    for frames in epochs:
        for path, time in frames:
            times[path].add(time)
    return {path: sorted(seconds) for path, seconds in times.items()}


def picture_changes(windows: Windows, row: int) -> np.ndarray:
    """Mark the windows of an epoch whose picture is not the one listed before it."""
    listed, n_windows = list(windows.metadata["stimulus"].iloc[row]), windows.shape[1]
    # A cropped epoch's list still has the picture that preceded its first window.
    shown = [listed[0], *listed][-n_windows - 1 :]
    digests = np.array([file_digest(local_file(picture)) for picture in shown])
    return digests[1:] != digests[:-1]


def _pictures(pictures: list[str], positions: np.ndarray) -> list[Frame]:
    """Pair windows with pictures; ``positions`` count windows from time 0."""
    indices = np.round(positions).astype(int)
    if indices[-1] + 1 != len(pictures) or abs(positions - indices).max() > 0.1:
        raise ValueError(
            f"its {len(pictures)} pictures do not fit its {len(indices)} windows. Set "
            "the window to the time from one picture to the next, and after cropping "
            "the end of the epochs shorten their lists."
        )
    return [(local_file(pictures[index]), 0.0) for index in indices]
