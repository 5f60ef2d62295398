"""Solve the linear factor, each stage on the last one's out-of-fold outputs."""

from dataclasses import replace
from itertools import product

import numpy as np

from ..windows import Windows
from .dynamics import Dynamics
from .experts import N_EXPERTS
from .factor import LinearFactor, Reading
from .readout import fit_weights
from .regression import redundancy, weigh_experts
from .scaling import Scaling
from .spotlight import centroids, follows
from .subjects import N_FOLDS, Outputs, Solution, Subject, Targets, solve
from .views import FeatureView, MaskView

_POOLED_WINDOWS = 2000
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
    some = np.flatnonzero(y.known.any(1))
    if subjects.any():
        count = max(4, _POOLED_WINDOWS // windows.shape[1])
        some = np.sort(np.random.default_rng(0).permutation(some)[:count])
    pooled = Scaling.fit(windows[some], follow_gain)
    if not pooled.scale.any():
        raise ValueError("Every channel is flat or bad.")
    factor.subjects = [Subject(pooled) for _ in range(subjects.max() + 1)]
    for row in np.setdiff1d(subjects[y.known.any(1)], 0):
        factor.subjects[row].scaling = Scaling.fit(
            windows[subjects == row], follow_gain
        )

    fresh = {}
    if use_signals and subjects.any():
        x = factor.scale(windows[some], subjects[some], windows.n_frames)
        fresh[0] = solve(x, y.take(some), windows.mask_bank, factor.clock)
        factor.subjects[0].solution = fresh[0][-1]
    reading, outputs = _solve_subjects(factor, windows, subjects, y, fresh, use_signals)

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
    if fresh:
        _weigh_strangers(factor, reading, outputs, y, n_steps)
    if factor.masks is not None:
        centres = centroids(np.asarray(windows.mask_bank))[y.mask_index]
        factor.spotlight = follows(reading.positions[:, : windows.shape[1]], centres)
        factor.readouts = _fit_readouts(factor, reading, windows, n_steps)
    return factor, reading


def update_factor(
    factor: LinearFactor,
    windows: Windows,
    subjects: np.ndarray,
    groups: np.ndarray,
    n_steps: int,
    use_signals: bool,
) -> Reading:
    """Solve the subjects who are new, or who have as many windows here as before.

    The parameters and the result are as in :func:`fit_factor`.
    """
    y = _targets(factor, windows, _folds(windows, subjects, groups))
    follow_gain = bool(factor.subjects[0].scaling.amplifiers.size)
    if len(factor.subjects) == 1 and subjects.any():
        factor.subjects.append(replace(factor.subjects[0], solution=None))
    for row in range(len(factor.subjects), subjects.max() + 1):
        factor.subjects.append(replace(factor.subjects[0], solution=None, n_windows=0))
        if y.known[subjects == row].any():
            scaling = Scaling.fit(windows[subjects == row], follow_gain)
            factor.subjects[row].scaling = scaling
    reading, outputs = _solve_subjects(factor, windows, subjects, y, {}, use_signals)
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


def _solve_subjects(
    factor: LinearFactor,
    windows: Windows,
    subjects: np.ndarray,
    y: Targets,
    fresh: dict[int, list[Solution]],
    use_signals: bool,
) -> tuple[Reading, dict[int, Outputs]]:
    """Solve and read one subject at a time, and keep what the experts said."""
    reading, kept = factor.blank_reading(windows, subjects, windows.n_frames), {}
    for row in np.unique(subjects):
        rows, subject = np.flatnonzero(subjects == row), factor.subjects[row]
        x = factor.scale(windows[rows], subjects[rows], windows.n_frames)
        own, solved = y.take(rows), {}
        met = row > 0 and subject.n_windows > 0
        alone = row > 0 or len(factor.subjects) == 1
        if use_signals and alone and own.known.sum() >= max(subject.n_windows, 1):
            solved[row] = solve(x, own, windows.mask_bank, factor.clock)
            subject.solution, subject.n_windows = solved[row][-1], int(own.known.sum())
            subject.weights = subject.tick_weights = None
        outputs = factor.consult(row, x, own.folds, fresh | solved)
        if outputs is not None:
            if met and solved:  # the pooled models may have been solved on these data
                outputs.coordinates[..., :N_EXPERTS] = outputs.ticks[..., :1] = 0
            kept[row] = outputs
            if subject.weights is None:
                subject.weights = _weigh_coordinates(outputs.coordinates, own)
        factor.record(reading, rows, x, outputs)
    return reading, kept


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
    outputs: dict[int, Outputs],
    y: Targets,
    n_steps: int,
) -> None:
    """Weigh the lagged decoders and the coordinates, for subjects who need that."""
    view = factor.features
    if view is None:
        return
    slow = factor.slow_ticks(reading, None, n_steps, ahead=False)
    for row, own in outputs.items():
        rows, subject = reading.subjects == row, factor.subjects[row]
        if subject.tick_weights is None:
            said = np.concatenate([own.ticks, slow[rows][..., None]], -1)
            weights, explained = [], []
            for k, truth in enumerate(np.moveaxis(y.ticks[rows], -1, 0)):
                known = np.isfinite(truth)
                options, truth = said[:, :, k][known], truth[known]
                worth = known.sum() / view.redundancy[k]
                hurdles = np.append(np.zeros(own.ticks.shape[-1]), _HURDLE)
                weights.append(weigh_experts(options, truth, hurdles, worth))
                error = np.square(options @ weights[-1] - truth).sum()
                explained.append(1 - error / (truth @ truth + 1e-12) if worth else 0)
            subject.tick_weights = np.array(weights, np.float32)
            subject.explained = np.clip(explained, 0, 0.99)
        reading.ticks[rows] = (own.ticks * subject.tick_weights[:, :-1]).sum(-1)


def _weigh_strangers(
    factor: LinearFactor,
    reading: Reading,
    outputs: dict[int, Outputs],
    y: Targets,
    n_steps: int,
) -> None:
    """Weigh the pooled models alone, over all subjects, for use on unknown ones."""
    order = np.argsort(reading.subjects, kind="stable")
    coordinates, ticks, positions = (
        np.concatenate([part[..., :count] for part in parts])
        for parts, count in zip(
            zip(*outputs.values(), strict=True), (N_EXPERTS, 1, 2), strict=True
        )
    )
    y, reading = y.take(order), replace(reading[order], subjects=0 * order)
    factor.subjects[0].weights = weights = _weigh_coordinates(coordinates, y)
    reading.coordinates[:, : y.known.shape[1]] = (coordinates * weights).sum(-1)
    _weigh_ticks(
        factor, reading, {0: Outputs(coordinates, ticks, positions)}, y, n_steps
    )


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
