"""The linear factor's forward model, in the terms of the recording."""

import mne
import numpy as np

from ..data.sources import spell_label
from ..data.windows import Windows
from ..linear.clock import rebin
from ..linear.factor import LinearFactor
from ..linear.lagged import RESPONSE, lags_of
from .inputs import InputSpec, require_features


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
    rows = dict(zip(spec.subjects, range(1, len(spec.subjects) + 1), strict=True))
    rows = rows or {spec.only_subject or "": 0}
    if subject is not None:
        if spell_label(subject) not in rows:
            raise ValueError(f"subject must be one of {list(rows)}, got {subject!r}.")
        rows = {"": rows[spell_label(subject)]}
    kernels = []
    for row in rows.values():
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
        comment=names[index] if names else f"feature {index}",
        nave=len(kernels),
        verbose="error",
    )
