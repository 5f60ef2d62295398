"""Read still pictures as a viewer sees them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

_BACKDROP = (128, 128, 128, 255)


def read_picture(path: str | Path) -> np.ndarray:
    """Read a picture upright, with any transparent parts over mid-grey.

    Parameters
    ----------
    path : path-like
        A picture in any format that Pillow reads.

    Returns
    -------
    ndarray of uint8, shape (height, width, 3)
        The RGB picture.
    """
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the picture {path}: {error}") from error
    if picture.mode.startswith("I;16"):  # Pillow would clip it, not scale it
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    backdrop = Image.new("RGBA", picture.size, _BACKDROP)
    backdrop.alpha_composite(picture.convert("RGBA"))
    return np.array(backdrop.convert("RGB"))
