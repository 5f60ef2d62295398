"""Carry coordinates through a sequence, from its cue and its earlier windows."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from .regression import solve_ridge

_PENALTIES = (1e-3, 1e-2, 0.1, 1, 10)
_MOST_ROWS = 6000


class Places(NamedTuple):
    """Some windows, as each one's epoch, position in it, and step in its sequence."""

    epoch: np.ndarray
    window: np.ndarray
    step: np.ndarray

    @property
    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """Index the first window of each one's sequence."""
        return self.epoch, self.window - self.step

    def take(self, rows: np.ndarray | slice) -> "Places":
        """Select windows."""
        return Places(*(part[rows] for part in self))


@dataclass
class Dynamics:
    """A ridge regression for each step, readout and choice of cue.

    Attributes
    ----------
    weights : ndarray, shape (n_fits, n_steps, 2, 2, n_inputs, n_coordinates)
        The third axis is 1 for the forecast, and the fourth with the cue. There is a
        fit without each fold, and last the one for all the data.
    """

    weights: np.ndarray

    @classmethod
    def fit(
        cls,
        decoded: np.ndarray,
        truth: np.ndarray,
        n_cued: int,
        folds: np.ndarray,
        n_folds: int,
        n_steps: int,
    ) -> "Dynamics":
        """Fit on sequences that start at every window.

        Parameters
        ----------
        decoded, truth : ndarray, shape (n_epochs, n_windows, n_coordinates)
            What each window's signals tell out of fold, and the answer.
        n_cued : int
            How many of the coordinates a cue shows.
        folds : ndarray of int, shape (n_epochs, n_windows)
            Each window's fold, or -1 where it does not count.
        n_folds, n_steps : int

        Returns
        -------
        Dynamics
        """
        width = truth.shape[-1]
        shape = (n_folds + 1, n_steps, 2, 2, 3 * width + n_cued, width)
        weights, rng = np.zeros(shape, np.float32), np.random.default_rng(0)
        for step, ahead, cued in product(range(1, n_steps), (0, 1), (0, 1)):
            epoch, start = rng.permutation(np.argwhere(folds[:, step:] >= 0)).T
            at = Places(epoch, start + step, 0 * start + step).take(slice(_MOST_ROWS))
            cues = truth[at.start][:, :n_cued] * cued
            inputs, guess = _inputs(decoded, cues, at, bool(ahead))
            if inputs.any():
                weights[:, step, ahead, cued] = _regress(
                    inputs, truth[at[:2]] - guess, folds[at[:2]], n_folds
                )
        return cls(weights)

    def predict(
        self,
        decoded: np.ndarray,
        cues: np.ndarray | None,
        at: Places,
        fits: np.ndarray,
        ahead: bool,
    ) -> np.ndarray:
        """Give the coordinates at some places, each from the fit that ``fits`` names.

        ``cues`` has the coordinates of each one's cue, (n_places, n_cued).
        """
        n_cued = self.weights.shape[-2] - 3 * decoded.shape[-1]
        shown = np.zeros((len(fits), n_cued), np.float32) if cues is None else cues
        inputs, result = _inputs(decoded, shown, at, ahead)
        steps = at.step.clip(max=self.weights.shape[1] - 1)
        for fit, step in set(zip(fits.tolist(), steps.tolist(), strict=True)):
            rows = (fits == fit) & (steps == step)
            weights = self.weights[fit, step, int(ahead), int(cues is not None)]
            result[rows] += inputs[rows] @ weights
        if cues is not None:
            result[at.step == 0, :n_cued] = cues[at.step == 0]
        return result


def _inputs(
    decoded: np.ndarray, cues: np.ndarray, at: Places, ahead: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Gather what may be read, and the part of it that serves as a first guess."""
    step = at.step[:, None]
    now = decoded[at[:2]] * ((step == 0) | (not ahead))
    before = decoded[at.epoch, at.window - 1] * (step > 0)
    return np.hstack([now, before, decoded[at.start] * (step > 1), cues]), now


def _regress(
    x: np.ndarray, y: np.ndarray, folds: np.ndarray, n_folds: int
) -> np.ndarray:
    """Give each fit's weights, which are zero unless they help beyond chance."""
    fits, gains = [], np.zeros((len(_PENALTIES), len(x)))
    for fold in range(n_folds + 1):
        held, rest = folds == fold, x[folds != fold].astype(float)
        fits.append(solve_ridge(rest.T @ rest, rest.T @ y[folds != fold], _PENALTIES))
        gains[:, held] = (y[held] ** 2 - (y[held] - x[held] @ fits[-1]) ** 2).sum(-1)
    best = gains.mean(1).argmax()
    helps = gains[best].mean() > 1.5 * gains[best].std() / np.sqrt(len(x))
    return np.array(fits)[:, best] * helps
