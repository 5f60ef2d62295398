"""Scores and evidence, alike for both estimators."""

import numpy as np
from scipy.special import expit

from ..linear.readout import safe_logit
from ..windows import Windows


def mask_skill(
    truth: np.ndarray, predicted: np.ndarray, scored: np.ndarray, mean: np.ndarray
) -> float:
    """Give 1 - Brier score / that of the mean mask, over the marked windows."""
    if not scored.any():
        raise ValueError("There is nothing to score: no hidden window is valid.")
    truth = truth[scored]
    reference = np.mean((mean - truth) ** 2)
    if reference < 1e-12:
        raise ValueError("The score is undefined: every mask equals the mean mask.")
    return float(1 - np.mean((predicted[scored] - truth) ** 2) / reference)


def feature_skill(
    truth: np.ndarray, predicted: np.ndarray, scored: np.ndarray, mean: np.ndarray
) -> float:
    """Average 1 - squared error / that of the mean over features, in marked frames."""
    truth = truth[scored]
    reference = np.nansum((mean - truth) ** 2, axis=0)
    for feature in np.flatnonzero(reference == 0):
        raise ValueError(
            f"The score is undefined: feature {feature} has no valid, known frame that "
            "differs from its training mean."
        )
    errors = np.nansum((predicted[scored] - truth) ** 2, axis=0)
    return float(np.mean(1 - errors / reference))


def scored_frames(windows: Windows, n_steps: int, hidden_only: bool) -> np.ndarray:
    """Mark the frames in valid signals, (n_epochs, n_frames)."""
    assert windows.fps is not None
    steps = np.arange(windows.n_frames) / windows.fps / windows.window + 1e-6
    hidden = steps.astype(int) % n_steps > 0
    return windows.valid_at(windows.n_frames, windows.fps) & (
        hidden | (not hidden_only)
    )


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
