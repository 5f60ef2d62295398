"""Give the linear factor a new person's or a new day's parts, and leave the rest."""

from dataclasses import replace

import numpy as np

from ..data.windows import Windows
from .factor import LinearFactor, Reading
from .fitting import solve_subjects
from .scaling import Scaling
from .subjects import Subject


def calibrate_factor(
    factor: LinearFactor,
    windows: Windows,
    row: int,
    groups: np.ndarray,
    n_steps: int,
    n_frames: int,
) -> tuple[LinearFactor, Reading]:
    """Make a factor in which one subject is adapted to these windows.

    Parameters
    ----------
    factor : LinearFactor
        It is not changed.
    windows : Windows
        Of that subject. Without a target, only their scale is measured.
    row : int
        The subject's, from 1 to one past the last.
    groups : ndarray of int, shape (n_epochs,)
        The epochs that stay in one fold.
    n_steps : int
    n_frames : int
        Of features in an epoch.

    Returns
    -------
    factor : LinearFactor
    reading : Reading
        Of these windows, out of fold.
    """
    subjects = [replace(subject) for subject in factor.subjects]
    if len(subjects) == 1:  # the sole subject becomes row 1
        subjects.append(replace(subjects[0], solution=None))
    newcomer = replace(subjects[0], solution=None, n_windows=0)
    subjects += [replace(newcomer) for _ in range(len(subjects), row + 1)]
    scaling = Scaling.fit(windows, bool(subjects[0].scaling.amplifiers.size))
    if not scaling.scale.any():
        raise ValueError("Every channel is flat or bad.")
    subjects[row].scaling = scaling
    rows, kept = np.full(len(windows), row), replace(factor, subjects=subjects)
    before = kept.read(windows, rows, n_frames)
    if not windows.has_target:
        return kept, before
    fresh = replace(kept, subjects=[*subjects])
    fresh.subjects[row] = Subject(scaling)
    after = solve_subjects(fresh, windows, rows, groups, n_steps, True, renew=False)
    # A minute of new data must not replace a better model from an hour of old.
    if subjects[row].solution and _error(kept, before, windows, n_steps) < _error(
        fresh, after, windows, n_steps
    ):
        return kept, before
    return fresh, after


def _error(
    factor: LinearFactor, reading: Reading, windows: Windows, n_steps: int
) -> float:
    if factor.masks is not None:
        truth = factor.masks.coordinates(windows)
        decoded = reading.coordinates[:, : windows.shape[1], : truth.shape[-1]]
        return float(np.square(decoded - truth)[windows.valid].sum())
    assert factor.features is not None
    truth = factor.features.ticks(windows)
    errors = np.square(factor.feature_ticks(reading, None, n_steps, False) - truth)
    return float(
        np.nansum(errors[windows.valid_at(truth.shape[1], factor.features.clock.rate)])
    )
