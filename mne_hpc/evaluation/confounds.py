"""What else on the screen the signals might be following."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.features import attach_features
from ..data.masks import attach_masks
from ..data.sources import is_video
from ..data.windows import Windows
from ..stimuli.low_level import LOW_LEVEL
from ..stimuli.video_features import VideoFeatures
from .tracking.series import (
    Series,
    describe_masks,
    describe_target,
    principal,
    standardise,
)

_FPS = 30.0


def find_confounds(
    windows: Windows, confounds: Any, cache_dir: str | Path | None
) -> tuple[Windows, Series | None, str | None]:
    """Read the argument ``confounds`` of :func:`~mne_hpc.evaluate`.

    Returns
    -------
    windows : Windows
        Without the features that were named as confounds, if features are the target.
    confounds : Series | None
    failure : str | None
        Why the default confounds could not be measured, if they could not.
    """
    bare = replace(windows, features=None, fps=None, feature_names=None)
    if confounds is None:
        return windows, *_measure_default(windows, bare, cache_dir)
    if isinstance(confounds, str):
        confounds = [confounds]
    if confounds is False or (isinstance(confounds, list | tuple) and not confounds):
        return windows, None, None
    if np.ndim(confounds) == 1 and all(isinstance(name, str) for name in confounds):
        return *_by_name(windows, bare, list(confounds), cache_dir), None
    try:
        if np.ndim(confounds) == 4:
            series = describe_masks(
                attach_masks(replace(bare, mask_bank=None), confounds)
            )
        else:
            series = describe_target(
                replace(attach_features(bare, confounds), mask_bank=None)
            )
    except ValueError as error:
        raise ValueError(f"confounds must be names, or like y. {error}") from None
    for index in np.flatnonzero(np.isnan(series.values).all((0, 1))):
        raise ValueError(f"Confound {index} is NaN in every frame.")
    if np.isinf(standardise(series.values)[1]).all():
        raise ValueError("The confounds are constant, so they can explain nothing.")
    names = [f"confound {k}" for k in range(len(series.names))]
    return windows, series._replace(names=names), None


def relate(windows: Windows, confounds: Series | None) -> pd.DataFrame:
    """Correlate each confound, a row, with each series of the target."""
    if confounds is None:
        return pd.DataFrame()
    target = principal(describe_target(windows))
    count = target.values.shape[1]
    both = np.concatenate([confounds.at(target.fps, count), target.values], -1)
    table = pd.DataFrame(both[windows.valid_at(count, target.fps)]).corr().to_numpy()
    size = len(confounds.names)
    return pd.DataFrame(table[:size, size:], confounds.names, target.names)


def _measure_default(
    windows: Windows, bare: Windows, cache_dir: str | Path | None
) -> tuple[Series | None, str | None]:
    targets = windows.feature_names or [] if windows.mask_bank is None else []
    names = [name for name in LOW_LEVEL if name not in targets]
    stimuli = {s for own in windows.identities.stimuli for s in own}
    if not (names and any(s.file or s.still or is_video(s.name) for s in stimuli)):
        return None, None
    for name in sorted(s.name for s in stimuli if not s.file):
        return None, f"there is no file {name}"
    try:
        return _measure(windows, bare, names, cache_dir), None
    except (ValueError, OSError) as error:
        warnings.warn(
            f"The confounds could not be measured: {error} To do without, pass "
            "confounds=[].",
            stacklevel=4,
        )
        return None, str(error).rstrip(".")


def _by_name(
    windows: Windows, bare: Windows, names: list[str], cache_dir: str | Path | None
) -> tuple[Windows, Series]:
    known = windows.feature_names or []
    if "position" in names and "position_x" in known:
        names = [*(n for n in names if n != "position"), "position_x", "position_y"]
    at_hand, parts = np.isin(known, names), []
    if at_hand.any():
        assert windows.features is not None and windows.fps is not None
        taken = [name for name in known if name in names]
        parts.append(Series(windows.features[..., at_hand], windows.fps, taken))
    if missing := [name for name in names if name not in known]:
        parts.append(_measure(windows, bare, missing, cache_dir))
    if at_hand.any() and windows.mask_bank is None:
        if at_hand.all():
            raise ValueError(f"confounds names every feature, {known}; none is left.")
        windows = replace(
            windows,
            features=np.asarray(windows.features)[..., ~at_hand],
            feature_names=[name for name in known if name not in names],
        )
    values = np.concatenate([part.values for part in parts], -1)
    return windows, Series(values, parts[0].fps, [n for p in parts for n in p.names])


def _measure(
    windows: Windows, bare: Windows, names: list[str], cache_dir: str | Path | None
) -> Series:
    fps = windows.fps if windows.feature_names else None
    step = VideoFeatures(
        names, fps or min(_FPS, windows.info["sfreq"]), cache_dir=cache_dir
    )
    return describe_target(replace(step.transform(bare), mask_bank=None))
