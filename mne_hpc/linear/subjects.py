"""The closed-form models of one subject, or of all subjects pooled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .clock import Clock
from .experts import N_EXPERTS, Aspects, Experts
from .lagged import Lagged, Response, fit_lagged
from .scaling import Day, Scaling
from .spotlight import N_GLANCES, Pointer

N_FOLDS = 5


class Signals(NamedTuple):
    """Scaled signals, in each form that is read.

    Attributes
    ----------
    aspects : Aspects
        Of the valid windows.
    levels : ndarray, shape (n_valid, N_GLANCES, n_chans)
    valid : ndarray of bool, shape (n_epochs, n_windows)
    day : Day
    bins : ndarray, shape (n_epochs, n_bins, n_chans)
        The continuous signals, zero where invalid; empty without features.
    """

    aspects: Aspects
    levels: np.ndarray
    valid: np.ndarray
    day: Day
    bins: np.ndarray


class Targets(NamedTuple):
    """What is to be decoded. Each has one row an epoch.

    Attributes
    ----------
    coordinates : ndarray, shape (n_epochs, n_windows, n_coordinates)
    mask_index : ndarray of int, shape (n_epochs, n_windows)
        Each window's row in the bank of masks, if there is one.
    folds : ndarray of int, shape (n_epochs, n_windows)
    known : ndarray of bool, shape (n_epochs, n_windows)
        Where the signals are valid and the stimulus is known.
    stimulus : ndarray, shape (n_epochs, n_bins, 2 * n_features)
    ticks : ndarray, shape (n_epochs, n_ticks, n_features)
        NaN where the signals are invalid or the feature is unknown.
    """

    coordinates: np.ndarray
    mask_index: np.ndarray
    folds: np.ndarray
    known: np.ndarray
    stimulus: np.ndarray
    ticks: np.ndarray

    def take(self, rows: np.ndarray) -> "Targets":
        """Select epochs."""
        return Targets(*(part[rows] for part in self))


class Outputs(NamedTuple):
    """What some experts say, before they are weighed.

    Attributes
    ----------
    coordinates : ndarray, shape (n_epochs, n_windows, n_coordinates, n_experts)
    ticks : ndarray, shape (n_epochs, n_ticks, n_features, n_decoders)
    positions : ndarray, shape (n_epochs, n_windows, N_GLANCES, 2)
    """

    coordinates: np.ndarray
    ticks: np.ndarray
    positions: np.ndarray

    def join(self, other: "Outputs") -> "Outputs":
        """Add other experts, whose positions prevail."""
        pairs = zip(self[:2], other[:2], strict=True)
        coordinates, ticks = (np.concatenate(pair, -1) for pair in pairs)
        return Outputs(coordinates, ticks, other.positions)


@dataclass
class Solution:
    """The models that one set of recordings gives, as far as the views allow."""

    experts: Experts
    pointer: Pointer | None
    lagged: Lagged | None
    response: Response | None


@dataclass
class Subject:
    """What is known of one subject.

    Attributes
    ----------
    scaling : Scaling
    solution : Solution | None
        Their own models, which are heard beside the pooled ones.
    n_windows : int
        The windows that those were solved on.
    weights : ndarray, shape (n_coordinates, n_experts)
    tick_weights : ndarray, shape (n_features, n_decoders + 1)
        The last is that of the coordinates.
    explained : ndarray, shape (n_features,)
        The share of each feature's variance that is decoded out of fold.
    """

    scaling: Scaling
    solution: Solution | None = None
    n_windows: int = 0
    weights: np.ndarray | None = None
    tick_weights: np.ndarray | None = None
    explained: np.ndarray | None = None


def solve(
    x: Signals,
    y: Targets,
    bank: np.ndarray | None,
    clock: Clock | None,
    others: list[Solution],
) -> list[Solution]:
    """Solve the models without each fold, and last on all, with others as a prior."""
    response, lagged = None, [None] * (N_FOLDS + 1)
    if clock is not None:
        known = np.isfinite(y.ticks).any(-1)
        folds = np.where(known, _at_ticks(y.folds, known.shape[1], clock), -1)
        priors = [other.lagged for other in others if other.lagged]
        response, lagged = fit_lagged(  # type: ignore[assignment]
            x.bins, y.stimulus, folds.repeat(clock.stride, 1), N_FOLDS, clock, priors
        )
    solutions = []
    for fold in range(N_FOLDS + 1):
        rows = (y.known & (y.folds != fold))[x.valid]
        enough = rows.sum() > 1  # or else the experts learn to say nothing
        rows |= not enough
        coordinates = y.coordinates[x.valid][rows] * enough
        experts = Experts.fit(x.aspects.take(rows), coordinates)
        pointer = None
        if bank is not None:
            pointer = Pointer.fit(x.levels[rows], bank, y.mask_index[x.valid][rows])
        solutions.append(Solution(experts, pointer, lagged[fold], response))
    return solutions


def consult(
    solutions: list[Solution], x: Signals, folds: np.ndarray, clock: Clock | None
) -> Outputs:
    """Ask each window's fold's solution, or the only one."""
    fits, last = folds.clip(max=len(solutions) - 1), solutions[-1]
    width = len(last.experts.evoked.templates)
    n_features = 0 if last.lagged is None else last.lagged.decoder.shape[1]
    n_ticks = x.bins.shape[1] // clock.stride if clock else 0
    outputs = Outputs(
        np.zeros((*fits.shape, width, N_EXPERTS), np.float32),
        np.zeros((len(fits), n_ticks, n_features, 1), np.float32),
        np.full((*fits.shape, N_GLANCES, 2), np.nan, np.float32),
    )
    for fit in np.unique(fits):
        solution, here = solutions[fit], x.valid & (fits == fit)
        if (rows := here[x.valid]).any():
            outputs.coordinates[here] = solution.experts.predict(x.aspects.take(rows))
        if rows.any() and solution.pointer is not None:
            outputs.positions[here] = solution.pointer.predict(x.levels[rows])
        if solution.lagged is not None and clock is not None:
            ticks = _at_ticks(fits, n_ticks, clock) == fit
            outputs.ticks[..., 0] += solution.lagged.decode(x.bins, ticks, clock)
    return outputs


def _at_ticks(values: np.ndarray, n_ticks: int, clock: Clock) -> np.ndarray:
    windows = clock.windows_of(n_ticks, clock.rate)
    return values[:, windows.clip(max=values.shape[1] - 1)]
