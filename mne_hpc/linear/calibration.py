"""Give the linear factor a new person's or a new day's parts, and leave the rest."""

from dataclasses import replace

import numpy as np

from ..data.windows import Windows
from .factor import LinearFactor, Reading
from .fitting import solve_subjects
from .scaling import Scaling
from .subjects import Subject

_MARGIN = 0.1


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
    # A minute of new data must not replace a model from an hour that does as well.
    old, new = (
        _explained(*own, windows, n_steps) for own in ((kept, before), (fresh, after))
    )
    if subjects[row].solution and old > new - _MARGIN * abs(new):
        return kept, before
    return fresh, after


def _explained(
    factor: LinearFactor, reading: Reading, windows: Windows, n_steps: int
) -> float:
    """Give the sum of squares of the target that the signals explain."""
    if factor.masks is not None:
        truth, valid = factor.masks.coordinates(windows), windows.valid
        decoded = reading.coordinates[:, : windows.shape[1], : truth.shape[-1]]
    else:
        assert factor.features is not None
        truth = factor.features.ticks(windows)
        valid = windows.valid_at(truth.shape[1], factor.features.clock.rate)
        decoded = factor.feature_ticks(reading, None, n_steps, ahead=False)
    return float(np.nansum((truth**2 - (truth - decoded) ** 2)[valid]))
