"""Predictions over the stimulus, as a video or a GIF."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from ..data.windows import Windows
from ..files import atomic_path
from .masks import OVERLAY, stimulus_frames, true_masks

_WIDTH = 384


def save_movie(
    path: str | Path, windows: Windows, predicted: np.ndarray, epoch: int = 0
) -> Path:
    """Write an epoch's frames, with the target on the left and the prediction right.

    Parameters
    ----------
    path : path-like
        A ``.gif`` or an ``.mp4`` file. One that exists is replaced.
    windows : Windows
        With masks, from the pipeline's first steps.
    predicted : ndarray, shape (n_epochs, n_windows, height, width)
        Probabilities.
    epoch : int
        Which epoch to show. It plays in real time, a frame a window.

    Returns
    -------
    Path
        The file.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ValueError(f"The movie must be a .gif or an .mp4 file, got {path.name}.")
    frames = stimulus_frames(windows, epoch, range(windows.shape[1]))
    truth = true_masks(windows, predicted)[epoch]
    size = (
        _WIDTH,
        2 * max(1, round(_WIDTH / 2 * frames[0].shape[0] / frames[0].shape[1])),
    )
    pictures = [
        np.hstack([_overlay(frame, mask, size) for mask in masks])
        for frame, *masks in zip(frames, truth, predicted[epoch], strict=True)
    ]
    with atomic_path(path) as temporary:
        if path.suffix.lower() == ".gif":
            first, *rest = map(Image.fromarray, pictures)
            milliseconds = round(1000 * windows.window)
            first.save(
                temporary,
                save_all=True,
                append_images=rest,
                duration=milliseconds,
                loop=0,
            )
        else:
            with av.open(str(temporary), "w") as container:
                rate = 1 / Fraction(windows.window).limit_denominator(1000)
                stream = container.add_stream("libx264", rate)
                stream.height, stream.width = pictures[0].shape[:2]
                for picture in pictures:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
                container.mux(stream.encode())
    return path


def _overlay(frame: np.ndarray, mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    picture = Image.fromarray(frame).resize(size)
    opacity = Image.fromarray((190 * mask).astype(np.uint8)).resize(size)
    picture.paste(tuple(round(255 * part) for part in OVERLAY), mask=opacity)
    return np.array(picture)
