"""Scores of predicted masks, window by window.

Every function takes true masks and predicted probabilities, both from 0 to 1 and of
shape (..., n_windows, height, width), and returns an array of shape (..., n_windows).
A pixel above 0.5 counts as a person. A mask is *empty* if people cover at most 0.5% of
it, and a *figure* is a connected patch that covers more than that.
"""

import numpy as np
from scipy import ndimage

_SMALLEST = 0.005
_PIXELS = (-2, -1)


def brier(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Compute the mean squared error of the probabilities; 0 is perfect.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
    """
    return np.square(np.subtract(predicted, truth, dtype=np.float32)).mean(_PIXELS)


def iou(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Compute the intersection over the union; 1 if both masks are empty.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
    """
    a, b = _people(truth), _people(predicted)
    union = (a | b).sum(_PIXELS)
    return np.where(union, (a & b).sum(_PIXELS) / np.maximum(union, 1), 1.0)


def presence(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Give 1 where both masks are empty or neither is, and otherwise 0.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
    """
    return 1.0 * (_shows_people(truth) == _shows_people(predicted))


def count_error(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Count by how many figures the prediction is off. An empty mask has none.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
    """
    return abs(_figures(truth)[0] - _figures(predicted)[0])


def size_error(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Measure the error in apparent size, which stands for distance.

    The size is the square root of the share of the frame that the largest figure
    covers, so it halves when the distance doubles. An empty mask has size 0.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
    """
    return abs(_figures(truth)[1] ** 0.5 - _figures(predicted)[1] ** 0.5)


def motion_error(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Measure the error in how the people's centre moved since the window before.

    The unit is the frame's side. There is no motion into or out of an empty mask.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
        NaN for the first window.
    """
    return _after_first(np.linalg.norm(_motion(truth) - _motion(predicted), axis=-1))


def false_positive(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Give 1 where people are predicted in an empty scene, and 0 where none are.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
        NaN where the scene is not empty.
    """
    return np.where(_shows_people(truth), np.nan, _shows_people(predicted))


def flicker(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Measure the mean change in probability from one empty scene to the next.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
        NaN unless the scene and the one before are empty.
    """
    shown = _shows_people(truth)
    change = abs(np.diff(np.asarray(predicted, np.float32), axis=-3)).mean(_PIXELS)
    return _after_first(np.where(shown[..., 1:] | shown[..., :-1], np.nan, change))


def area_bias(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Subtract the true share of the frame from the predicted; below 0 is sparser.

    Parameters
    ----------
    truth, predicted : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray, shape (..., n_windows)
        NaN where the scene is empty.
    """
    bias = _people(predicted).mean(_PIXELS) - _people(truth).mean(_PIXELS)
    return np.where(_shows_people(truth), bias, np.nan)


def scene_changes(truth: np.ndarray) -> np.ndarray:
    """Mark the windows whose mask has an IoU below 0.5 with the one before.

    Parameters
    ----------
    truth : ndarray, shape (..., n_windows, height, width)

    Returns
    -------
    ndarray of bool, shape (..., n_windows)
    """
    return _after_first(iou(truth[..., 1:, :, :], truth[..., :-1, :, :])) < 0.5


def describe_people(masks: np.ndarray) -> dict[str, np.ndarray]:
    """Measure the people in masks, as the scores of this module see them.

    Parameters
    ----------
    masks : ndarray, shape (..., height, width)

    Returns
    -------
    dict of ndarray, shape (...)
        ``presence`` is 1 unless the mask is empty, ``count`` counts the figures, and
        ``size`` is as in :func:`size_error`. ``position_x`` and ``position_y`` are the
        people's centre, from 0 at the left or top edge to 1; NaN in an empty mask.
    """
    (count, share), centres = _figures(masks), _centres(masks)
    return {
        "presence": 1.0 * _shows_people(masks),
        "count": count,
        "size": share**0.5,
        "position_x": centres[..., 1],
        "position_y": centres[..., 0],
    }


def latent_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate two views' latents over windows, weighting each by its spread.

    Parameters
    ----------
    first, second : ndarray, shape (n_windows, n_latents)

    Returns
    -------
    float
        From -1 to 1; 0 if either view is constant.
    """
    first, second = first - first.mean(0), second - second.mean(0)
    spread = first.std(0) @ second.std(0)
    return float((first * second).mean(0).sum() / spread) if spread > 1e-9 else 0.0


def _shows_people(masks: np.ndarray) -> np.ndarray:
    return (np.asarray(masks) > 0.5).mean(_PIXELS) > _SMALLEST


def _people(masks: np.ndarray) -> np.ndarray:
    return (np.asarray(masks) > 0.5) & _shows_people(masks)[..., None, None]


def _figures(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count each mask's figures, and give the share that the largest covers."""
    *leading, height, width = np.shape(masks)
    stack = np.reshape(masks, (-1, height, width)) > 0.5
    within_a_mask = np.zeros((3, 3, 3), bool)
    within_a_mask[1] = ndimage.generate_binary_structure(2, 1)
    labels, _ = ndimage.label(stack, within_a_mask)
    shares = np.bincount(labels.ravel())[1:] / (height * width)
    # Labels rise from one mask to the next.
    highest = np.maximum.accumulate(labels.max(_PIXELS))
    owners = np.searchsorted(highest, np.arange(len(shares)) + 1)[shares > _SMALLEST]
    largest = np.zeros(len(stack))
    np.maximum.at(largest, owners, shares[shares > _SMALLEST])
    counts = np.bincount(owners, minlength=len(stack))
    return counts.reshape(leading), largest.reshape(leading)


def _centres(masks: np.ndarray) -> np.ndarray:
    people = _people(masks)
    area = people.sum(_PIXELS)
    profiles = people.sum(-1), people.sum(-2)
    moments = [p @ (np.arange(p.shape[-1]) + 0.5) / p.shape[-1] for p in profiles]
    return np.stack(moments, -1) / np.where(area, area, np.nan)[..., None]


def _motion(masks: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.diff(_centres(masks), axis=-2))


def _after_first(values: np.ndarray) -> np.ndarray:
    return np.concatenate([np.full((*values.shape[:-1], 1), np.nan), values], -1)
