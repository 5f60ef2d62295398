"""Read still pictures, and the animations that FFmpeg cannot, as a viewer sees them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag

from ..hashing import file_state
from .display import over_backdrop

_UNSTATED_DELAY = 100  # milliseconds, as in browsers
_OVERSHOOT = 0.5 / 255


def read_picture(path: str | Path) -> np.ndarray:
    """Read a picture upright, with any transparent parts over mid-grey.

    Parameters
    ----------
    path : path-like
        A picture in any format that Pillow reads. Of several pages, the first is read.

    Returns
    -------
    ndarray of uint8, shape (height, width, 3)
        The RGB picture.
    """
    with _open(path) as file:
        return _as_seen(file)


def animation_frames(path: Path) -> Iterator[np.ndarray]:
    """Yield an animation's RGB frames."""
    with _open(path) as file:
        yield from map(_as_seen, ImageSequence.Iterator(file))


def animation_edges(path: Path) -> np.ndarray:
    """Give the seconds at which a WebP's or AVIF's frames start, and its end."""
    return _animation_edges(path, file_state(path))


@lru_cache(maxsize=64)
def _animation_edges(path: Path, state: tuple[int, ...]) -> np.ndarray:
    starts = []
    with _open(path) as file:
        for frame in ImageSequence.Iterator(file):
            frame.load()
            starts.append(frame.info["timestamp"])
        delays = np.r_[np.diff(starts), file.info["duration"]]
    return np.r_[0, np.where(delays, delays, _UNSTATED_DELAY).cumsum()] / 1000


@contextmanager
def _open(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as file:
            yield file
    # Pillow's formats report damage in all of these ways.
    except (
        OSError,
        EOFError,
        ValueError,
        SyntaxError,
        RuntimeError,
        Image.DecompressionBombError,
    ) as error:
        raise ValueError(f"Cannot read the picture {path}: {error}") from error


def _as_seen(file: Image.Image) -> np.ndarray:
    picture = ImageOps.exif_transpose(file)
    if picture.mode[0] in "IF":  # Pillow would clip deep grey, not scale it
        picture = _scale_grey(np.asarray(picture), file)
    return over_backdrop(picture)


def _scale_grey(values: np.ndarray, file: Image.Image) -> Image.Image:
    """Bring grey of more than 8 bits to 8 bits and an opacity."""
    tags = getattr(file, "tag_v2", {})
    low, high = values.min(), values.max()
    if file.mode == "F":
        white, known = 1, low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT
    else:
        white = 2**12 - 1 if tags.get(Tag.BitsPerSample) == (12,) else 2**16 - 1
        # Pillow scales a PGM to 16 bits. Other wide integers may hold 8 bits as well.
        stated = file.mode != "I" or file.format == "PPM"
        known = stated or (low >= 0 and (high == 0 or 255 < high <= white))
    if not known:
        raise ValueError(
            f"its values run from {low:g} to {high:g}, and it does not say which is "
            "white. Save it with 8 or 16 bits, or as floats from 0 to 1."
        )
    grey = np.round(values * (255 / white)).clip(0, 255).astype(np.uint8)
    if tags.get(Tag.PhotometricInterpretation) == 0:  # zero is white
        grey = 255 - grey
    # NumPy 2.0 crashes on comparing unsigned values with a negative Python integer.
    opaque = values != np.int64(file.info.get("transparency", -1))
    return Image.fromarray(np.dstack([grey, opaque * np.uint8(255)]))
