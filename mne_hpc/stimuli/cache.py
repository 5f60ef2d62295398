"""A disk cache of masks that processes can share."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ..files import atomic_path, cache_root, file_digest
from .frames import iter_frames

# Raise it when a change to the code alters the mask of a given frame and settings.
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
        key = json.dumps([_VERSION, settings], sort_keys=True).encode()
        self.folder = (
            cache_root(folder) / "masks" / hashlib.sha256(key).hexdigest()[:32]
        )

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
        folder = self.folder / file_digest(path)[:32]
        files = [folder / f"{time:.6f}.npz" for time in times]
        masks = [_read(file) for file in files]
        missing = [index for index, mask in enumerate(masks) if mask is None]
        if missing:
            folder.mkdir(parents=True, exist_ok=True)
            # Whoever waited here finds the frames of the process that went before.
            with FileLock(folder / "lock"):
                for served, frame in iter_frames(path, times[missing]):
                    mask = self._mask_of(frame, segment)
                    for index in (missing[position] for position in served):
                        masks[index] = mask
                        _write(files[index], mask)
        return np.array(masks)

    def _mask_of(
        self, frame: np.ndarray, segment: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        digest = hashlib.sha256(repr(frame.shape).encode() + frame.tobytes())
        file = self.folder / f"{digest.hexdigest()[:32]}.npz"
        mask = _read(file)
        if mask is None:
            mask = segment(frame)
            _write(file, mask)
        return mask


def _read(file: Path) -> np.ndarray | None:
    try:
        with file.open("rb") as stream:
            return np.load(stream)["mask"]
    except Exception:  # Absent or damaged in any way (the zip has a CRC): make it anew.
        return None


def _write(file: Path, mask: np.ndarray) -> None:
    with atomic_path(file) as temporary:
        np.savez_compressed(temporary, mask=mask)
