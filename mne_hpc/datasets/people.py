"""A real video of people who enter and leave a room.

By Intel Corporation (intel-iot-devkit/sample-videos), under CC-BY-4.0.
"""

from pathlib import Path

from .fetching import fetch

_URL = (
    "https://raw.githubusercontent.com/intel-iot-devkit/sample-videos/"
    "57978890822836f2b4743852f04f62fc511757e4/"
)
_SHA256 = "a5964aa259099a482a8b360ffc2c57b5a30f84d5919236a4dad01f8e929ac07c"


def data_path(path: str | Path | None = None) -> Path:
    """Fetch the video: 139 s of 768x432 pixels at 10 frames a second, 3 MB.

    Parameters
    ----------
    path : path-like | None
        A folder that holds a copy, or is to. Default: ``MNE_DATA``.

    Returns
    -------
    Path
        The video file.
    """
    return fetch("videos", _URL, {"one-by-one-person-detection.mp4": _SHA256}, path)[0]
