"""Read the frames that are on screen at given times."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation
from numpy.typing import ArrayLike

from ..data.sources import is_picture, local_file
from .pictures import read_picture

ROUNDING = 0.00051  # seconds; Matroska rounds its timestamps to milliseconds
_AVERAGING = (
    Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
)


@dataclass(frozen=True)
class ShownFrame:
    """A decoded frame, on screen from ``start`` to ``end`` seconds."""

    frame: av.VideoFrame
    stream: av.VideoStream | None
    start: float
    end: float

    def rgb(self) -> np.ndarray:
        """Give a new array of what a player shows, (height, width, 3) of uint8."""
        if self.stream is None:
            return self.frame.to_ndarray().copy()
        return _as_displayed(self.frame, self.stream)

    def thumbnail(self, height: int, width: int) -> np.ndarray:
        """Average the frame as it is stored down to (height, width, 3) of uint8."""
        return self.frame.to_ndarray(
            format="rgb24",
            height=height,
            width=width,
            interpolation=_AVERAGING,
            threads=1,
        )


class PendingTimes:
    """Times that wait for their frames; true as long as any is left."""

    def __init__(self, times: np.ndarray) -> None:
        self.times = times
        self._order = np.argsort(times)
        self._n_served = 0

    def __bool__(self) -> bool:
        """Tell whether a time is left."""
        return self._n_served < len(self.times)

    def served_by(self, frame: ShownFrame) -> list[int]:
        """Give the positions of the times that the next frame of a video serves."""
        first = self._n_served
        while self and self.times[self._order[self._n_served]] + ROUNDING < frame.end:
            self._n_served += 1
        return self._order[first : self._n_served].tolist()


def read_frames(path: str | Path, times: ArrayLike) -> np.ndarray:
    """Read the frames on screen at given times, as a player would show them.

    Frames are found by their timestamps, turned as the file's rotation flag says, and
    stretched to square pixels. A picture is on screen at all times.

    Parameters
    ----------
    path : path-like
        A local video or picture.
    times : array-like, shape (n_times,)
        Seconds from the first frame, in any order. A time past the end is an error.

    Returns
    -------
    ndarray of uint8, shape (n_times, height, width, 3)
        The RGB frames.
    """
    times = np.atleast_1d(np.asarray(times, float))
    if times.ndim != 1 or not len(times):
        raise ValueError(f"times must be a list of seconds, got shape {times.shape}.")
    frames = {
        index: frame
        for indices, frame in iter_frames(local_file(path), times)
        for index in indices
    }
    return np.stack([frames[index] for index in range(len(times))])


def video_duration(path: str | Path) -> float:
    """Measure a video's length from its timestamps, without decoding it.

    Parameters
    ----------
    path : path-like
        A local video.

    Returns
    -------
    float
        Seconds from the start of the first frame to the end of the last.
    """
    start, end = math.inf, -math.inf
    with _open(local_file(path)) as (container, stream):
        for packet in container.demux(stream):
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and not packet.is_discard:
                time = float(stamp * packet.time_base)
                start = min(start, time)
                end = max(end, time + _length(packet, stream))
    if end < start:
        raise ValueError(f"The video {path} has no frames with timestamps.")
    return end - start


def iter_frames(
    path: Path, times: np.ndarray
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield each needed frame once, with the positions in ``times`` that it serves."""
    check_times(path, times)
    pending = PendingTimes(times)
    with open_frames(path) as frames:
        for frame in frames:
            if served := pending.served_by(frame):
                yield served, frame.rgb()
            if not pending:
                return
    raise too_short(path, frame.end, times.max())


def check_times(path: Path, times: np.ndarray) -> float:
    """Refuse times that are clearly outside a file, and give its duration."""
    if is_picture(path):
        return math.inf
    if not (times >= 0).all():
        raise ValueError(f"The video {path} has no frame at {times.min():g} s.")
    end = video_duration(path)
    if times.max() >= end + 1:  # nearer the end, only decoding can tell
        raise too_short(path, end, times.max())
    return end


def too_short(path: Path, end: float, needed: float) -> ValueError:
    """Make the error for a time past the end of a video."""
    return ValueError(
        f"The video {path} is too short: it ends at {end:.3f} s, but the frame at "
        f"{needed:g} s is needed."
    )


@contextmanager
def open_frames(path: Path) -> Iterator[Iterator[ShownFrame]]:
    """Stream a video's frames, or a picture as one frame that stays for ever."""
    if is_picture(path):
        picture = av.VideoFrame.from_ndarray(read_picture(path), format="rgb24")
        yield iter([ShownFrame(picture, None, 0.0, math.inf)])
    else:
        with _open(path) as (container, stream):
            yield _decode(container, stream, path)


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # A playlist posing as a video must not reach the network.
        with av.open(str(path), options={"protocol_whitelist": "file"}) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise ValueError(f"{path} holds no video that can be decoded.")
            # By default FFmpeg paints over damage. Frame threads would be faster, but
            # they let some of it through even so.
            stream.codec_context.options = {"err_detect": "explode"}
            yield container, stream
    except av.FFmpegError as error:
        raise ValueError(
            f"{path} is corrupt or not a video: {error.strerror}."
        ) from error


def _decode(
    container: InputContainer, stream: av.VideoStream, path: Path
) -> Iterator[ShownFrame]:
    previous, start, time, shown = None, 0.0, 0.0, 0.0
    for frame in container.decode(stream):
        # AVI stores no display times, and those that FFmpeg makes up are out of order.
        stamp = frame.dts if container.format.name == "avi" else frame.pts
        if stamp is not None and frame.time_base:
            time = float(stamp * frame.time_base)
        elif previous is not None:
            time += _length(previous, stream)
        if previous is None:
            start = time
        else:
            yield ShownFrame(previous, stream, shown, time - start)
            shown = max(shown, time - start)
        if frame.is_corrupt:
            raise ValueError(f"The video {path} is corrupt at {time - start:.3f} s.")
        previous = frame
    if previous is None:
        raise ValueError(f"The video {path} is corrupt: no frame can be decoded.")
    yield ShownFrame(previous, stream, shown, time - start + _length(previous, stream))


def _length(item: av.Packet | av.VideoFrame, stream: av.VideoStream) -> float:
    if item.duration and item.time_base:
        return float(item.duration * item.time_base)
    return float(1 / stream.guessed_rate) if stream.guessed_rate else 0.0


def _as_displayed(frame: av.VideoFrame, stream: av.VideoStream) -> np.ndarray:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is not None:
        (right, right_to_down), (down_to_right, down) = np.frombuffer(
            bytes(matrix), np.int32
        ).reshape(3, 3)[:2, :2]
        if abs(right_to_down) > abs(right):
            pixels, right, down = pixels.swapaxes(0, 1), down_to_right, right_to_down
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if right < 0 else 1]
    return np.ascontiguousarray(pixels)
