"""Match the user's video files to DEAP's videos."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ...data.sources import is_video, local_file
from ...stimuli.frames import video_duration
from .discovery import LocalCopy
from .layout import N_VIDEOS, TRIAL_SECONDS
from .tables import read_videos

Videos = str | Path | Mapping[int, str | Path]

_NAME = re.compile(r"(?:video|exp_id)?[-_ ]?(\d+)", re.IGNORECASE)
_EXCERPT_SLACK = 3  # seconds by which an excerpt may be longer than a trial


def video_table(path: str | Path | None = None) -> pd.DataFrame:
    """List the 40 videos, which DEAP links to and does not distribute.

    Parameters
    ----------
    path : path-like | None
        Your copy of DEAP, with its table ``video_list``.

    Returns
    -------
    DataFrame
        Indexed by ``video`` (the ``Experiment_id``), with ``artist``, ``title``,
        ``youtube_link`` and ``highlight_start``, the excerpt's start in seconds.
    """
    return read_videos(LocalCopy(path).table("video_list"))


def match_videos(
    videos: Videos, offsets: Mapping[int, float], copy: LocalCopy
) -> pd.DataFrame:
    """Give the ``stimulus`` and ``stimulus_onset`` of each ``video`` with a file."""
    files = dict(videos) if isinstance(videos, Mapping) else _list_folder(Path(videos))
    for video in [*files, *offsets]:
        if video not in range(1, N_VIDEOS + 1):
            raise ValueError(
                f"{video!r} ({files.get(video, 'in offsets')}) is no Experiment_id: "
                f"those run from 1 to {N_VIDEOS}. Are the videos numbered by Online_id?"
            )
    rows, starts = [], None
    for video, file in sorted(files.items()):
        path, length = local_file(file), video_duration(file)
        if length == float("inf"):
            raise ValueError(f"{path} is a still picture, and not a video.")
        if video in offsets:
            onset = float(offsets[video])
        elif length <= TRIAL_SECONDS + _EXCERPT_SLACK:
            onset = 0.0
        else:
            if starts is None:
                starts = read_videos(copy.table("video_list"))["highlight_start"]
            onset = starts.get(video, float("nan"))
        if not 0 <= onset <= length - TRIAL_SECONDS + 0.5:
            raise ValueError(
                f"{path} lasts {length:.1f} s, so it does not hold the {TRIAL_SECONDS} "
                f"s of video {video} from {onset:g} s on. If the excerpt starts "
                f"elsewhere, give offsets={{{video}: seconds}}."
            )
        rows.append((video, str(path), onset))
    return pd.DataFrame(rows, columns=["video", "stimulus", "stimulus_onset"])


def _list_folder(folder: Path) -> dict[int, str | Path]:
    files: dict[int, str | Path] = {}
    for file in sorted(folder.expanduser().iterdir()):
        name = _NAME.fullmatch(file.stem) if is_video(file) else None
        if name and (first := files.setdefault(int(name[1]), file)) != file:
            raise ValueError(f"Both {first} and {file} claim to be video {name[1]}.")
    if not files:
        raise FileNotFoundError(
            f"{folder} holds no video named by its Experiment_id, such as "
            "video-07.mp4. Rename the files, or give videos as a dict from "
            "Experiment_id to file."
        )
    return files
