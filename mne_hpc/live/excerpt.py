"""The latest windows of a running epoch, and what was shown in them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.cutting import blank_windows
from ..data.masks import check_masks
from ..data.spaces import Space
from ..data.spec import InputSpec
from ..data.targets import check_features
from ..data.time import rebin
from ..data.windows import Windows
from .intake import Window


class Excerpt:
    """Windows and stimulus, each by its number since the epoch began.

    Parameters
    ----------
    spec : InputSpec
    subject : int | str | None

    Attributes
    ----------
    rate : float
        Masks or frames a second.
    shape : tuple of int
        Of one mask or frame.
    """

    def __init__(self, spec: InputSpec, subject: Any) -> None:
        self.spec = spec
        self.rate = 1 / spec.window if spec.mask_shape else float(spec.fps or 0)
        self.shape = tuple(spec.mask_shape or [spec.n_features])
        metadata = pd.DataFrame({} if subject is None else {"subject": subject}, [0])
        self.template = replace(
            blank_windows(metadata, 1, spec.window),
            info=spec.make_info(),
            preprocessing=spec.preprocessing,
        )
        self.restart()

    def restart(self) -> None:
        """Forget everything."""
        self.windows: dict[int, Window] = {}
        self.n_windows = self.first_shown = 0
        self.shown = np.empty((0, *self.shape), np.float32)

    def show(self, y: np.ndarray) -> None:
        """Add the next masks or frames."""
        self.shown = np.concatenate([self.shown, y])

    def add(self, window: Window) -> None:
        """Add the next window."""
        self.windows[self.n_windows] = window
        self.n_windows += 1

    def forget(self, first: int) -> None:
        """Drop what lies before a window."""
        self.windows = {k: window for k, window in self.windows.items() if k >= first}
        count = min(len(self.shown), max(0, self.frame_at(first) - self.first_shown))
        self.shown, self.first_shown = self.shown[count:], self.first_shown + count

    def frame_at(self, window: int) -> int:
        """Find the mask or the frame that is on screen when a window starts."""
        return math.floor(window * self.spec.window * self.rate + 1e-6)

    def truth(self, start: int, stop: int) -> np.ndarray:
        """Give some masks or frames; NaN where they were not shown."""
        values = np.full((stop - start, *self.shape), np.nan)
        places = np.arange(start, stop) - self.first_shown
        known = (places >= 0) & (places < len(self.shown))
        values[known] = self.shown[places[known]]
        return values

    def cut(self, start: int, stop: int) -> Windows:
        """Make an epoch of some windows. Those that are yet to come are invalid."""
        latest = self.windows[min(stop, self.n_windows) - 1]
        blank = Window(0 * latest.data, latest.good, False)
        chosen = [self.windows.get(k, blank) for k in range(start, stop)]
        valid = np.array([[window.valid for window in chosen]])
        return replace(
            self.template,
            data=np.array([[window.data for window in chosen]]),
            tail=np.empty((1, len(latest.good), 0), np.float32),
            durations=np.array([len(chosen) * self.spec.window]),
            valid=valid,
            marked=~valid,
            good=np.all([w.good for w in chosen if w.valid] or [latest.good], 0)[None],
        )


def check_shown(y: Any, spec: InputSpec) -> np.ndarray:
    """Refuse what are not masks or features of the model's. NaN is unknown."""
    y, shape = np.asarray(y), tuple(spec.mask_shape or [spec.n_features])
    if y.shape[1:] != shape or y.dtype.kind not in "buif":
        raise ValueError(
            f"y must be numbers of shape (n, {', '.join(map(str, shape))}), got "
            f"{y.dtype} of shape {y.shape}."
        )
    if not len(y) or not spec.mask_shape:
        return check_features(y[None])[0] if len(y) else y
    unknown = np.isnan(y).any((1, 2), keepdims=True)
    return np.where(unknown, np.nan, check_masks(np.where(unknown, 0, y)[None])[0])


def with_shown(windows: Windows, spec: InputSpec, shown: np.ndarray) -> Windows:
    """Give epochs their masks, of which unknown ones become empty, or their features.

    Features come side by side, and stay at the rate of the fastest space.
    """
    if spec.mask_shape:
        masks = np.nan_to_num(shown).astype(np.float32)
        space = Space.of(spec.layouts[spec.mask_name], masks)
        return windows.with_spaces({spec.mask_name: space})
    ends = np.cumsum([layout.shape[0] for layout in spec.layouts.values()])
    parts = zip(spec.layouts.items(), np.split(shown, ends[:-1], -1), strict=True)
    return windows.with_spaces(
        {n: Space.of(replace(own, fps=spec.fps or 0), part) for (n, own), part in parts}
    )


def at_own_rates(windows: Windows, spec: InputSpec) -> Windows:
    """Bring the spaces of :func:`with_shown` to the rates that the model has."""
    spaces = dict(windows.spaces)
    for name, space in windows.feature_spaces.items():
        fps, layout = space.layout.fps, spec.layouts[name]
        count = max(1, int(space.index.shape[1] * layout.fps / fps + 1e-6))
        spaces[name] = Space.of(layout, rebin(space.values, fps, layout.fps, count))
    return windows.with_spaces(spaces)
