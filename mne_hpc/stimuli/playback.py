"""Decode a file once for all who wait for its frames."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np

from ..progress import progress
from .display import ShownFrame
from .frames import PendingTimes, check_times, open_frames


class Viewer(Protocol):
    """Something that takes a file's frames in order."""

    @property
    def until(self) -> float | None:
        """The last second that it needs: infinite for all, None if it needs no more."""

    def see(self, frame: ShownFrame) -> None:
        """Take the next frame."""


class Request:
    """A viewer that hands on the frames at given times.

    Parameters
    ----------
    times : ndarray, shape (n_times,)
        Seconds from the file's start, in any order.
    serve : callable
        Gets the positions in ``times`` that a frame serves, and the frame.
    """

    def __init__(
        self, times: np.ndarray, serve: Callable[[list[int], ShownFrame], None]
    ) -> None:
        self.pending = PendingTimes(times)
        self.serve = serve
        self._last = float(times.max(initial=0))

    @property
    def until(self) -> float | None:
        """The last second that is asked for, or None once all are served."""
        return self._last if self.pending else None

    def see(self, frame: ShownFrame) -> None:
        """Take the next frame."""
        if served := self.pending.served_by(frame):
            self.serve(served, frame)


def play(path: Path, viewers: Sequence[Viewer]) -> None:
    """Show a file's frames to the viewers, for as long as any of them needs more."""
    needed = [viewer.until for viewer in viewers if viewer.until is not None]
    if not needed:
        return
    asked = [viewer.pending.times for viewer in viewers if isinstance(viewer, Request)]
    times = np.concatenate([[0], *asked])
    seconds = min(check_times(path, times), max(needed))
    total = math.ceil(seconds) if math.isfinite(seconds) else 0
    with (
        open_frames(path) as frames,
        ThreadPoolExecutor(1) as decoder,
        progress(None, path.name, total=total, unit="s", delay=1, leave=False) as bar,
    ):
        # The next frame is decoded while the viewers work on this one.
        coming = decoder.submit(next, frames, None)
        while (frame := coming.result()) is not None:
            coming = decoder.submit(next, frames, None)
            for viewer in viewers:
                if viewer.until is not None:
                    viewer.see(frame)
            if all(viewer.until is None for viewer in viewers):
                return
            bar.update(min(int(frame.start), total) - bar.n)
