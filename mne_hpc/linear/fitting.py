"""Solve the linear factor, each stage on the last one's out-of-fold outputs."""

from dataclasses import replace
from itertools import product

import numpy as np

from ..data.windows import Windows
from .dynamics import Dynamics
from .experts import N_EXPERTS
from .factor import LinearFactor, Reading
from .readout import fit_weights
from .regression import redundancy, weigh_experts
from .scaling import Scaling
from .spotlight import centroids, follows
from .subjects import N_FOLDS, Outputs, Signals, Solution, Subject, Targets, solve
from .views import FeatureView, MaskView

_POOLED_WINDOWS = 2000
_LEAST_WINDOWS = 12  # for a subject among several to get models of their own
_READOUT_WINDOWS = 800
_HURDLE = 3.0  # standard errors, for each expert but the evoked one


def fit_factor(
    windows: Windows,
    subjects: np.ndarray,
    groups: np.ndarray,
    n_steps: int,
    use_signals: bool = True,
    follow_gain: bool = True,
) -> tuple[LinearFactor, Reading]:
    """Solve the linear factor.

    Parameters
    ----------
    windows : Windows
        With masks, features or both.
    subjects : ndarray of int, shape (n_epochs,)
        Each epoch's subject from 1, or 0 throughout if there is only one.
    groups : ndarray of int, shape (n_epochs,)
        The epochs that stay in one fold.
    n_steps : int
        Windows in a sequence.
    use_signals : bool
        If false, only the cues are read.
    follow_gain : bool
        Whether the brain's signals are divided by their running gain.

    Returns
    -------
    factor : LinearFactor
    reading : Reading
        Of these windows, out of fold.
    """
    factor = LinearFactor(
        masks=None if windows.mask_bank is None else MaskView.fit(windows),
        features=None if windows.features is None else FeatureView.fit(windows),
        subjects=[],
        dynamics=Dynamics(np.empty(0)),
        spotlight=False,
        readouts=[],
    )
    y = _targets(factor, windows, _folds(windows, subjects, groups))
    pooled = Scaling.fit(windows[_pooled_rows(y, subjects)], follow_gain)
    if not pooled.scale.any():
        raise ValueError("Every channel is flat or bad.")
    factor.subjects = [Subject(pooled) for _ in range(subjects.max() + 1)]
    reading, outputs = _solve(factor, windows, subjects, y, use_signals, renew=True)

    n_cued = len((factor.masks or factor.features).axes)  # type: ignore[union-attr]
    factor.dynamics = Dynamics.fit(
        reading.coordinates[:, : windows.shape[1]],
        y.coordinates,
        n_cued,
        np.where(y.known, y.folds, -1),
        N_FOLDS,
        n_steps,
    )
    reading.fits[:, : windows.shape[1]] = y.folds
    _weigh_ticks(factor, reading, outputs, y, n_steps)
    if factor.masks is not None:
        centres = centroids(np.asarray(windows.mask_bank))[y.mask_index]
        factor.spotlight = follows(reading.positions[:, : windows.shape[1]], centres)
        factor.readouts = _fit_readouts(factor, reading, windows, n_steps)
    return factor, reading


def is_outgrown(factor: LinearFactor, windows: Windows, subjects: np.ndarray) -> bool:
    """Tell whether each known subject has as many windows here as before."""
    if len(factor.subjects) == 1:  # the sole subject is row 1 once there are others
        own = subjects == min(subjects.max(), 1)
        return bool(windows.valid[own].sum() >= factor.subjects[0].n_windows)
    return all(
        windows.valid[subjects == row].sum() >= subject.n_windows
        for row, subject in enumerate(factor.subjects[1:], start=1)
    )


def update_factor(
    factor: LinearFactor,
    windows: Windows,
    subjects: np.ndarray,
    groups: np.ndarray,
    n_steps: int,
    use_signals: bool,
) -> Reading:
    """Solve the new subjects, or everyone if the factor :func:`is_outgrown`.

    The parameters and the result are as in :func:`fit_factor`. The views, the known
    subjects' scaling, the dynamics and the readouts stay.
    """
    renew, pooled = is_outgrown(factor, windows, subjects), factor.subjects[0]
    if len(factor.subjects) == 1 and subjects.any():
        factor.subjects.append(replace(pooled, solution=None))
    count = subjects.max() + 1 - len(factor.subjects)
    factor.subjects += [Subject(pooled.scaling) for _ in range(count)]
    return solve_subjects(
        factor, windows, subjects, groups, n_steps, use_signals, renew
    )


def solve_subjects(
    factor: LinearFactor,
    windows: Windows,
    subjects: np.ndarray,
    groups: np.ndarray,
    n_steps: int,
    use_signals: bool,
    renew: bool,
) -> Reading:
    """Solve and weigh the subjects who have no models yet, or with ``renew`` all."""
    y = _targets(factor, windows, _folds(windows, subjects, groups))
    reading, outputs = _solve(factor, windows, subjects, y, use_signals, renew)
    _weigh_ticks(factor, reading, outputs, y, n_steps)
    return reading


def _folds(windows: Windows, subjects: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Fold by group if each subject has three or more, and otherwise by time."""
    folds = np.broadcast_to(groups[:, None] % N_FOLDS, windows.valid.shape).copy()
    n_windows = windows.shape[1]
    for row in np.unique(subjects):
        rows = subjects == row
        if len(np.unique(folds[rows])) < 3:
            folds[rows] = np.arange(n_windows) * N_FOLDS // n_windows
    return folds


def _targets(factor: LinearFactor, windows: Windows, folds: np.ndarray) -> Targets:
    n_epochs, n_windows = folds.shape
    coordinates, known = [], windows.valid
    index = 0 * folds if windows.mask_index is None else windows.mask_index
    stimulus = ticks = np.empty((n_epochs, 0, 0))
    if factor.masks is not None:
        coordinates.append(factor.masks.coordinates(windows))
    if view := factor.features:
        coordinates.append(view.coordinates(windows)[:, :n_windows])
        stimulus, ticks = view.stimulus(windows), view.ticks(windows)
        ticks[~windows.valid_at(ticks.shape[1], view.clock.rate)] = np.nan
        if factor.masks is None:
            known = known & np.isfinite(view.parts(windows)[:, :n_windows]).any(-1)
    joined = np.concatenate(coordinates, -1, dtype=np.float32)
    return Targets(joined, index, folds, known, stimulus, ticks)


def _pooled_rows(y: Targets, subjects: np.ndarray) -> np.ndarray:
    """List the epochs for the pooled models: all of a sole subject's, or a sample."""
    rows = np.flatnonzero(y.known.any(1))
    count = max(4, _POOLED_WINDOWS // y.known.shape[1]) if subjects.any() else None
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def _solve(
    factor: LinearFactor,
    windows: Windows,
    subjects: np.ndarray,
    y: Targets,
    use_signals: bool,
    renew: bool,
) -> tuple[Reading, dict[int, Outputs]]:
    """Solve, read and weigh subject after subject; give what their experts said."""
    pooled, several = factor.subjects[0], len(factor.subjects) > 1
    for row in np.setdiff1d(subjects[y.known.any(1)], 0):
        if not factor.subjects[row].n_windows:
            follow_gain = bool(pooled.scaling.amplifiers.size)
            scaling = Scaling.fit(windows[subjects == row], follow_gain)
            if scaling.scale.any():
                factor.subjects[row].scaling = scaling
            else:
                y.known[subjects == row], y.ticks[subjects == row] = False, np.nan

    others = [s.solution for s in factor.subjects if s.solution and not renew]

    def solve_for(subject: Subject, x: Signals, rows: np.ndarray) -> list[Solution]:
        solutions = solve(x, y.take(rows), windows.mask_bank, factor.clock, others)
        subject.solution, subject.n_windows = solutions[-1], int(x.valid.sum())
        subject.weights = subject.tick_weights = None
        return solutions

    fresh = {}
    if use_signals and several and renew:
        rows = _pooled_rows(y, subjects)
        x = factor.scale(windows[rows], subjects[rows], windows.n_frames)
        fresh[0] = solve_for(pooled, x, rows)
    reading, said = factor.blank_reading(windows, subjects, windows.n_frames), {}
    for row in np.unique(subjects):
        rows, subject = np.flatnonzero(subjects == row), factor.subjects[row]
        x = factor.scale(windows[rows], subjects[rows], windows.n_frames)
        reading.enter_signals(rows, x)
        enough = not several or (row > 0 and y.known[rows].sum() >= _LEAST_WINDOWS)
        own = {}
        if use_signals and enough and (renew or not subject.n_windows):
            own[row] = solve_for(subject, x, rows)
        if (outputs := factor.consult(row, x, y.folds[rows], fresh | own)) is not None:
            said[row] = outputs

    if fresh:
        outputs, order = _pooled_outputs(said, subjects)
        pooled.weights = _weigh_coordinates(outputs.coordinates, y.take(order))
    _lend_weights(factor)
    for row, outputs in said.items():
        rows, subject = np.flatnonzero(subjects == row), factor.subjects[row]
        if subject.solution is not None and subject.weights is None:
            subject.weights = _weigh_coordinates(outputs.coordinates, y.take(rows))
        reading.enter_outputs(rows, outputs, subject)
    return reading, said


def _pooled_outputs(
    said: dict[int, Outputs], subjects: np.ndarray
) -> tuple[Outputs, np.ndarray]:
    """Join what the pooled models said of all subjects, and list those epochs."""
    joined = Outputs(
        np.concatenate([own.coordinates[..., :N_EXPERTS] for own in said.values()]),
        np.concatenate([own.ticks[..., :1] for own in said.values()]),
        np.concatenate([own.positions for own in said.values()]),
    )
    return joined, np.argsort(subjects, kind="stable")


def _lend_weights(factor: LinearFactor) -> None:
    """Let subjects who have no models of their own be decoded as unknown ones are."""
    pooled = factor.subjects[0]
    for subject in factor.subjects[1:]:
        if subject.solution is None:
            subject.weights, subject.tick_weights = pooled.weights, pooled.tick_weights
            subject.explained = pooled.explained


def _weigh_coordinates(outputs: np.ndarray, y: Targets) -> np.ndarray:
    truth = (y.coordinates * y.known[..., None]).mT
    worth = y.known.sum() / redundancy(truth, truth, 30)
    hurdles = _HURDLE * (np.arange(outputs.shape[-1]) % N_EXPERTS > 0)
    said, truth = outputs[y.known].swapaxes(0, 1), y.coordinates[y.known].T
    weights = map(weigh_experts, said, truth, [hurdles] * len(worth), worth)
    return np.array(list(weights), np.float32)


def _weigh_ticks(
    factor: LinearFactor,
    reading: Reading,
    said: dict[int, Outputs],
    y: Targets,
    n_steps: int,
) -> None:
    """Weigh the lagged decoders and the coordinates, for subjects who need that."""
    view, pooled = factor.features, factor.subjects[0]
    if view is None or not said:
        return

    def weigh(subject: Subject, outputs: Outputs, rows: np.ndarray) -> None:
        own = reading[rows]
        own.enter_outputs(np.arange(len(rows)), outputs, subject)
        slow = factor.slow_ticks(own, None, n_steps, ahead=False)
        options = np.concatenate([outputs.ticks, slow[..., None]], -1)
        hurdles = np.append(np.zeros(outputs.ticks.shape[-1]), _HURDLE)
        weights, explained = [], []
        for k, truth in enumerate(np.moveaxis(y.ticks[rows], -1, 0)):
            known = np.isfinite(truth)
            heard, truth = options[:, :, k][known], truth[known]
            worth = known.sum() / view.redundancy[k]
            weights.append(weigh_experts(heard, truth, hurdles, worth))
            error = np.square(heard @ weights[-1] - truth).sum()
            explained.append(1 - error / (truth @ truth) if truth.any() else 0)
        subject.tick_weights = np.array(weights, np.float32)
        subject.explained = np.clip(explained, 0, 0.99)

    if pooled.tick_weights is None:
        weigh(pooled, *_pooled_outputs(said, reading.subjects))
    _lend_weights(factor)
    for row, outputs in said.items():
        rows, subject = np.flatnonzero(reading.subjects == row), factor.subjects[row]
        if subject.tick_weights is None:
            weigh(subject, outputs, rows)
        reading.enter_outputs(rows, outputs, subject)


def _fit_readouts(
    factor: LinearFactor, reading: Reading, windows: Windows, n_steps: int
) -> list[np.ndarray]:
    at = reading.places(n_steps)
    at = at.take(at.window < windows.shape[1])
    at = at.take(windows.valid[at[:2]])
    if at.step.any():
        at = at.take(at.step > 0)
    count = len(at.step)
    at = at.take(np.random.default_rng(0).permutation(count)[:_READOUT_WINDOWS])
    masks = np.asarray(windows.mask_bank)[np.asarray(windows.mask_index)[at[:2]]]
    return [
        fit_weights(factor.maps(reading, cued, at, ahead), masks, count)
        for ahead, cued in product((False, True), (None, windows))
    ]
