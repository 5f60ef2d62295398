"""The linear factor's forward model, in the terms of the recording."""

import mne
import numpy as np

from ..data.features import name_features, require_features
from ..data.identity import label_key
from ..data.windows import Windows
from ..linear.clock import rebin
from ..linear.factor import LinearFactor
from ..linear.lagged import RESPONSE, lags_of
from .spec import InputSpec


def expected_signals(
    factor: LinearFactor, spec: InputSpec, windows: Windows
) -> np.ndarray:
    """Give what the features should evoke, (n_epochs, n_chans, n_times)."""
    assert factor.features is not None
    clock, subjects = factor.features.clock, spec.subject_rows(windows)
    stimulus = factor.features.stimulus(require_features(windows))
    n_times = round(windows.duration * spec.sfreq)
    signals = np.empty((len(windows), len(spec.ch_names), n_times))
    for row in np.unique(subjects):
        response, scaling = factor.solution(row).response, factor.subjects[row].scaling
        assert response is not None
        bins = response.predict(stimulus[subjects == row], clock)
        scaled = np.nan_to_num(rebin(bins, clock.bin_rate, spec.sfreq, n_times))
        signals[subjects == row] = (scaled * scaling.scale + scaling.center).mT
    return signals


def evoked_response(
    factor: LinearFactor, spec: InputSpec, feature: int | str, subject: object
) -> mne.EvokedArray:
    """Give a feature's temporal response function, of a subject or their mean."""
    view, names = factor.features, spec.feature_names or []
    assert view is not None
    if feature not in (*names, *range(spec.n_features)):
        raise ValueError(
            f"feature must be one of {[*range(spec.n_features), *names]}, got "
            f"{feature!r}."
        )
    index = names.index(feature) if isinstance(feature, str) else feature
    if not view.scale[index]:
        raise ValueError(f"Feature {feature!r} was constant in training.")
    known = spec.subjects or [spec.only_subject or ""]
    if subject is not None and label_key(subject) not in map(label_key, known):
        raise ValueError(f"subject must be one of {known}, got {subject!r}.")
    kernels = []
    for row in map(spec.subject_row, known if subject is None else [subject]):
        response = factor.solution(row).response
        assert response is not None
        kernels.append(response.level[index, ::-1] * factor.subjects[row].scaling.scale)
    rate = view.clock.bin_rate
    kernel = np.mean(kernels, 0) / view.scale[index] * rate / spec.sfreq
    first, last = (round(lag * spec.sfreq) for lag in RESPONSE)
    times, lags = np.arange(first, last + 1) / spec.sfreq, lags_of(RESPONSE, view.clock)
    return mne.EvokedArray(
        [np.interp(times, lags / rate, channel) for channel in kernel.T],
        spec.make_info(),
        times[0],
        comment=name_features(names, spec.n_features)[index],
        nave=len(kernels),
        verbose="error",
    )
