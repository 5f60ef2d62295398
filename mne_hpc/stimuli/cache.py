"""A disk cache of masks and features that processes can share."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ..files import atomic_path, cache_root
from ..hashing import file_digest
from .frames import ShownFrame
from .playback import Request, play

# Raise it when a change to the code alters what is stored for a frame and settings.
_VERSION = 1


class MaskCache:
    """Masks stored by file and time, and again by the frame's pixels.

    The first key spares the decoding. The second spares the segmenting when a frame is
    asked for at another time or from another file. Both are hashes of contents and
    settings, so an entry can never be out of date.

    Parameters
    ----------
    folder : path-like | None
        Default: ``MNE_HPC_CACHE_DIR``, or else the user's cache folder.
    settings : dict
        Everything besides the frame that decides a mask.
    """

    def __init__(self, folder: str | Path | None, settings: dict[str, Any]) -> None:
        self.folder = cache_folder(folder, "masks", settings)

    def masks(
        self,
        path: Path,
        times: np.ndarray,
        segment: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Give a file's masks, segmenting only the frames that are new.

        Parameters
        ----------
        path : Path
            A video or picture.
        times : ndarray, shape (n_times,)
            Seconds from its start.
        segment : callable
            From an RGB frame to its mask.

        Returns
        -------
        ndarray, shape (n_times, height, width)
        """
        masks: dict[int, np.ndarray] = {}
        with self.request(path, times, segment, masks.__setitem__) as request:
            play(path, [request])
        return np.array([masks[index] for index in range(len(times))])

    @contextmanager
    def request(
        self,
        path: Path,
        times: np.ndarray,
        segment: Callable[[np.ndarray], np.ndarray],
        receive: Callable[[int, np.ndarray], None],
    ) -> Iterator[Request]:
        """Pass each time's position and mask to ``receive``.

        Stored masks come at once, and the others when the request is played.
        """
        folder = self.folder / file_digest(path)[:32]
        files = [folder / f"{time:.6f}.npz" for time in times]
        missing = []
        for index, file in enumerate(files):
            if (mask := read_entry(file, "mask")) is None:
                missing.append(index)
            else:
                receive(index, mask)

        def serve(served: list[int], frame: ShownFrame) -> None:
            mask = self._mask_of(frame.rgb(), segment)
            for index in (missing[position] for position in served):
                write_entry(files[index], "mask", mask)
                receive(index, mask)

        # Whoever waited here finds the frames of the process that went before.
        with lock(folder) if missing else nullcontext():
            yield Request(times[missing], serve)

    def _mask_of(
        self, frame: np.ndarray, segment: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        digest = hashlib.sha256(repr(frame.shape).encode() + frame.tobytes())
        file = self.folder / f"{digest.hexdigest()[:32]}.npz"
        mask = read_entry(file, "mask")
        if mask is None:
            mask = segment(frame)
            write_entry(file, "mask", mask)
        return mask


def cache_folder(root: str | Path | None, kind: str, settings: Any) -> Path:
    """Name the folder for entries that were made with these settings."""
    key = json.dumps([_VERSION, settings], sort_keys=True).encode()
    return cache_root(root) / kind / hashlib.sha256(key).hexdigest()[:32]


def lock(folder: Path) -> FileLock:
    """Make a folder, and give the lock that those who write to it hold."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / "lock")


def read_entry(file: Path, name: str) -> np.ndarray | None:
    """Read a stored array, or give None if it has to be made anew."""
    try:
        with file.open("rb") as stream:
            return np.load(stream)[name]
    except Exception:  # Absent, or damaged in any way: the zip has a CRC.
        return None


def write_entry(file: Path, name: str, values: np.ndarray) -> None:
    """Store an array so that no reader sees half of it."""
    arrays: dict[str, Any] = {name: values}
    with atomic_path(file) as temporary:
        np.savez_compressed(temporary, **arrays)
