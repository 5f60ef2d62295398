"""Features that users bring themselves."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .contents import add_contents, digest_epochs
from .windows import Windows

MAX_FEATURES = 32
FEATURES_COME = (
    "from VideoFeatures before the model, or are y, of shape (n_epochs, n_frames, "
    "n_features)."
)


def check_features(features: ArrayLike) -> np.ndarray:
    """Bring numbers of shape (n_epochs, n_frames, n_features) to float64."""
    features = np.asarray(features)
    if features.ndim != 3 or not features.size or features.dtype.kind not in "buif":
        raise ValueError(
            "Features must be numbers of shape (n_epochs, n_frames, n_features), got "
            f"{features.dtype} of shape {features.shape}."
        )
    if features.shape[2] > MAX_FEATURES:
        raise ValueError(
            f"y has shape {features.shape}, so {features.shape[2]} features, and the "
            f"limit is {MAX_FEATURES}. The axes must be (n_epochs, n_frames, "
            "n_features); if they are, reduce the features, for example by PCA."
        )
    for epoch, frame, feature in np.argwhere(np.isinf(features))[:1]:
        raise ValueError(
            f"Feature {feature} is infinite in epoch {epoch}, frame {frame}. Mark "
            "unknown frames with NaN."
        )
    return np.ascontiguousarray(features, float)


def attach_features(
    windows: Windows, features: ArrayLike, fps: float | None = None
) -> Windows:
    """Check features, at ``fps`` if it is given, and give them to windows."""
    if windows.features is not None:
        raise ValueError(
            "Features were given twice: X has them from VideoFeatures, so pass no "
            "others."
        )
    features = check_features(features)
    n_epochs, n_frames, _ = features.shape
    if n_epochs != len(windows):
        raise ValueError(
            f"The features, of shape {features.shape}, are for {n_epochs} epochs, but "
            f"there are {len(windows)}."
        )
    sfreq = windows.info["sfreq"]
    found = _frame_rate(n_frames, round(windows.duration * sfreq), sfreq)
    if fps is None and found > sfreq * (1 + 1e-6):
        raise ValueError(
            f"The features have a rate of {found:g} frames a second ({n_frames} in "
            f"{windows.duration:g} s), above the signals' {sfreq:g} Hz."
        )
    if fps and abs(n_frames / fps - windows.duration) > max(0.999 / fps, 1.01 / sfreq):
        raise ValueError(
            f"The model was fitted on features at a rate of {fps:g} frames a second, "
            f"but these have {found:g} ({n_frames} in {windows.duration:g} s)."
        )
    identities = add_contents(windows.identities, features, digest_epochs(features))
    return replace(windows, identities=identities, features=features, fps=fps or found)


def require_features(windows: Windows) -> Windows:
    """Refuse windows that have no features."""
    if windows.features is None:
        raise ValueError(f"There are no features. They come {FEATURES_COME}")
    return windows


def check_features_vary(windows: Windows) -> None:
    """Refuse training features of which nothing can be learnt.

    Some of those from VideoFeatures may be constant, as cuts are in an unedited video.
    """
    assert windows.features is not None and windows.fps is not None
    check_features(windows.features)
    frames = windows.features[windows.valid_at(windows.n_frames, windows.fps)]
    constant = []
    for index, values in enumerate(frames.T):
        name = repr(windows.feature_names[index]) if windows.feature_names else index
        known = values[np.isfinite(values)]
        if not len(known):
            raise ValueError(f"Feature {name} is NaN in every valid frame.")
        if np.ptp(known) <= 1e-12 * abs(known[0]):
            constant.append(f"Feature {name} is constant, at {known[0]:g}.")
    if constant and (not windows.feature_names or len(constant) == frames.shape[1]):
        raise ValueError(" ".join(constant))


def _frame_rate(n_frames: int, n_samples: int, sfreq: float) -> float:
    """Divide an epoch evenly, less the one sample that MNE's ``tmax`` tends to add."""
    exact = n_frames * sfreq / n_samples
    if n_samples % n_frames == 0:
        return exact
    if round(exact) and abs(n_frames * sfreq / round(exact) - n_samples) <= 1.01:
        return float(round(exact))
    if n_samples % n_frames == 1:
        return n_frames * sfreq / (n_samples - 1)
    return exact


def name_features(names: list[str] | None, count: int) -> list[str]:
    """Give the features' own names, or else number them."""
    return names or [f"feature {k}" for k in range(count)]
