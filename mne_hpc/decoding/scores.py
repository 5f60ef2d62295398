"""Scores and evidence, alike for both estimators."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import check_consistent_length

from ..data.features import require_features
from ..data.masks import require_masks
from ..data.windows import Windows
from ..linear.factor import LinearFactor
from ..linear.readout import safe_logit


def skill(
    truth: np.ndarray,
    predicted: np.ndarray,
    mean: np.ndarray,
    scored: np.ndarray,
    sample_weight: ArrayLike | None,
) -> float:
    """Give 1 - squared error / that of the mean: of masks, or averaged over features.

    ``scored`` marks windows or frames, and ``sample_weight`` has a number an epoch. A
    feature that never leaves its mean is not averaged.
    """
    if not scored.any():
        raise ValueError("There is nothing to score: no hidden window is valid.")
    weights = np.ones(len(scored)) if sample_weight is None else np.array(sample_weight)
    check_consistent_length(weights, scored)
    weights, truth = weights[np.nonzero(scored)[0]], truth[scored]
    squares = np.square(predicted[scored] - truth), np.square(mean - truth)
    if truth.ndim == 3:
        errors, reference = (weights @ x.mean((1, 2))[:, None] for x in squares)
        defined, cause = reference > 1e-12 * weights.sum(), "mask equals the mean mask"
    else:
        errors, reference = (weights @ np.where(np.isnan(truth), 0, x) for x in squares)
        defined = reference > 1e-18 * mean**2 * weights.sum()
        cause = "known frame equals the training mean"
    if not defined.any():
        raise ValueError(f"The score is undefined: every {cause}.")
    return float(np.mean(1 - errors[defined] / reference[defined]))


def ground_truth(
    windows: Windows,
    mean_mask: np.ndarray | None,
    factor: LinearFactor | None,
    n_steps: int,
    ahead: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the masks or else the features, their usual mean, and where they count."""
    if mean_mask is not None:
        masks = np.asarray(require_masks(windows).masks)
        return masks, mean_mask, windows.hidden(n_steps)
    assert factor is not None and factor.features is not None
    features, clock = require_features(windows).features, factor.features.clock
    hidden = clock.hidden(windows.n_frames, n_steps)
    scored = windows.valid_at(windows.n_frames, clock.fps) & (hidden | (not ahead))
    return np.asarray(features), factor.features.mean, scored


def mask_evidence(
    windows: Windows, logits: np.ndarray, mean: np.ndarray, redundancy: float
) -> np.ndarray:
    """Give the log ratio of each mask's probability with and without the signals."""
    ratios = []
    prior = safe_logit(mean)
    for masks, own in zip(np.asarray(windows.masks), logits, strict=False):
        own = safe_logit(expit(own[: len(masks)]))
        change = masks * (own - prior) - np.logaddexp(0, own) + np.logaddexp(0, prior)
        ratios.append(change.sum((1, 2)) / redundancy)
    return np.array(ratios, np.float32) * windows.valid
