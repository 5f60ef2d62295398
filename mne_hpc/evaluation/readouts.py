"""Run a fitted pipeline's last step in either of its ways."""

import numpy as np
from sklearn.pipeline import Pipeline

from ..data.windows import Windows

READOUTS = ("predict", "forecast")


def read_out(model: Pipeline, readout: str, windows: Windows) -> np.ndarray:
    """Call ``predict`` or ``forecast`` of a pipeline's last step."""
    return getattr(model[-1], readout)(preprocess(model, windows))


def preprocess(model: Pipeline, windows: Windows) -> Windows:
    """Run the steps of a fitted pipeline that come before its last."""
    for _, step in model.steps[:-1]:
        windows = step.transform(windows)
    return windows
