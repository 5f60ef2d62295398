"""Masks that users bring themselves."""

import numpy as np
from numpy.typing import ArrayLike


def check_masks(masks: ArrayLike, read_every: int = 1) -> np.ndarray:
    """Bring masks given as bool, 0-1 or 0/255 to float32 from 0 to 1.

    Parameters
    ----------
    masks : array-like, shape (n_epochs, n_windows, height, width)
        The masks.
    read_every : int
        Only each window at a multiple of this is read; the others come back as zero.

    Returns
    -------
    ndarray of float32, shape (n_epochs, n_windows, height, width)
    """
    masks = np.asarray(masks)
    if masks.ndim != 4 or not masks.size or masks.dtype.kind not in "buif":
        raise ValueError(
            "Masks must be numbers of shape (n_epochs, n_windows, height, width), got "
            f"{masks.dtype} of shape {masks.shape}."
        )
    checked = np.zeros(masks.shape, np.float32)
    read = checked[:, ::read_every]
    read[:] = masks[:, ::read_every]
    full = 255 if np.nanmax(read, initial=0) == 255 else 1
    wrong = ~((read >= 0) & (read <= full + 1e-5))
    if full == 255 and (read == 1).any() and np.isin(read, (0, 1, 255)).all():
        raise ValueError("The masks mix 1 and 255; use one of them for people.")
    if wrong.any():
        epoch, step, *pixel = np.argwhere(wrong)[0]
        raise ValueError(
            f"The mask of epoch {epoch}, window {step * read_every} holds "
            f"{str(read[(epoch, step, *pixel)]).replace('nan', 'NaN')}. Masks must be "
            "bool, from 0 to 1, or 0/255."
        )
    np.minimum(read / full, 1, out=read)
    return checked
