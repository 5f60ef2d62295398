"""The responses of an evaluation: the models' estimate, on all the data."""

import numpy as np

from ..data.spaces import Layout, Space
from ..data.windows import Windows
from ..linear.response import Responses
from ..linear.views import fit_projections
from ..threads import workers
from .tracking.series import Series, describe_masks

_HELD = "confounds (held still)"


def estimate_responses(
    windows: Windows,
    confounds: Series | None,
    pictures: bool,
    span: tuple[float, float],
) -> Responses:
    """Estimate each subject's responses to the target, beside the confounds'."""
    spaces = windows.feature_spaces
    if windows.mask_bank is not None:
        spaces = {"masks": _as_space(describe_masks(windows), windows, pictures)}
    targets = list(spaces)
    if confounds is not None:
        spaces[_HELD] = _as_space(confounds, windows, pictures)
    windows = windows.with_spaces(spaces)
    projections = fit_projections(windows)
    scores = [project(spaces[name]) for name, project in projections.items()]
    people = windows.identities.by_subject()
    people = {name: rows for name, rows in people.items() if windows.valid[rows].any()}
    with workers() as each:
        responses = Responses.blank(windows, projections, span)
        return responses.with_subjects(windows, scores, people, each).of_spaces(targets)


def _as_space(series: Series, windows: Windows, pictures: bool) -> Space:
    """Store a series. Of pictures, each window's mean becomes a pulse at its onset."""
    values, fps = series.values, series.fps
    if pictures:
        means = np.ma.masked_invalid(series.at(1 / windows.window, windows.shape[1]))
        centred = (means - means.mean((0, 1))).filled(np.nan)
        pulses = centred[:, :, None] * (np.arange(windows.shape[-1]) == 0)[:, None]
        values, fps = (
            pulses.reshape(len(values), -1, len(series.names)),
            windows.sample_rate,
        )
    return Space.of(Layout([len(series.names)], fps, series.names), values)
