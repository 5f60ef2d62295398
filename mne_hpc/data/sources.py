"""What the ``stimulus`` column of the metadata refers to."""

import os
import re
from pathlib import Path
from typing import Any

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
