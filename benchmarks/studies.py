"""Simulated studies of a film, for the benchmarks of ``evaluate``."""

import mne
import numpy as np
import pandas as pd
from scipy import signal

FPS, SFREQ = 10, 100
# Each feature's response is a sum of bumps: weight, latency and width in seconds.
BUMPS = (
    ((-1, 0.17, 0.02), (0.6, 0.3, 0.06)),
    ((1, 0.11, 0.02), (-1, 0.2, 0.04)),
    ((1, 0.09, 0.015), (-0.7, 0.14, 0.025)),
)


def coloured(
    rng: np.random.Generator, shape: tuple[int, ...], slope: float
) -> np.ndarray:
    """Draw noise whose power falls as the frequency to this power, at every scale."""
    spectrum = np.fft.rfft(rng.normal(size=(*shape[:-1], 2 * shape[-1])))
    noise = np.fft.irfft(
        spectrum * np.arange(1, spectrum.shape[-1] + 1) ** (-slope / 2)
    )
    return noise[..., : shape[-1]] / noise.std()


def film_features(rng: np.random.Generator, n_films: int, seconds: int) -> np.ndarray:
    """Draw a slow target, and two confounds that go with it, (n_films, n_frames, 3)."""
    noise = rng.normal(size=(3, n_films, (seconds + 20) * FPS))
    slow, medium, fast = (
        signal.lfilter([1], [1, -memory], part)[:, 20 * FPS :] * (1 - memory**2) ** 0.5
        for memory, part in zip((0.97, 0.9, 0.5), noise, strict=True)
    )
    size = np.maximum(slow, -0.3)
    features = np.stack([size, abs(fast) * (1 + size.clip(0)), medium - size], -1)
    return (features - features.mean((0, 1))) / features.std((0, 1))


def viewers(
    rng: np.random.Generator,
    features: np.ndarray,
    amplitudes: tuple[float, float, float],
    n_subjects: int = 3,
    n_chans: int = 8,
    drift: float = 0.0,
) -> tuple[mne.EpochsArray, np.ndarray]:
    """Simulate an epoch for each viewer and film, and give their features.

    The noise has a size of about 10 and a spectrum of 1/f, with alpha waves whose power
    wanders. With ``drift``, electrodes walk at random and settle, and the noise grows
    over each film, alike in all viewers.
    """
    n_films, n_times = len(features), features.shape[1] * SFREQ // FPS
    lags, ramp = np.arange(0, 0.6, 1 / SFREQ), np.linspace(0, 1, n_times)
    kernels = [
        sum(w * np.exp(-((lags - at) ** 2) / 2 / width**2) for w, at, width in bumps)
        for bumps in BUMPS
    ]
    shown = features.repeat(SFREQ // FPS, axis=1).transpose(2, 0, 1)
    waves = np.array(
        [signal.lfilter(k, 1, x) for k, x in zip(kernels, shown, strict=True)]
    )
    waves *= (amplitudes / waves.std((1, 2)))[:, None, None]
    alpha = signal.butter(2, (8, 12), "bandpass", fs=SFREQ, output="sos")
    usual, settling = rng.normal(size=(n_chans, 3)), rng.normal(size=(n_chans, 1))
    shape, data = (
        (n_films, n_chans, n_times),
        np.empty((n_subjects, n_films, n_chans, n_times)),
    )
    for x in data:
        mixing = rng.normal(size=(n_chans, n_chans)) / n_chans**0.5
        x[:] = 10 * mixing @ coloured(rng, shape, 1) + 2 * rng.normal(size=shape)
        rhythm = signal.sosfilt(alpha, rng.normal(size=(n_films, 1, n_times)))
        rhythm *= np.exp(0.5 * coloured(rng, rhythm.shape, 1.5))
        x += 5 * rng.normal(size=(n_chans, 1)) * rhythm / rhythm.std()
        if drift:
            x *= 1 + drift * ramp / 2
            x += 30 * drift * (coloured(rng, shape, 2) + settling * np.exp(-3 * ramp))
        patterns = (usual + rng.normal(size=usual.shape)) / 2**0.5
        x += np.einsum("ck,kft->fct", patterns, waves)
    subject, film = np.divmod(np.arange(n_subjects * n_films), n_films)
    metadata = pd.DataFrame(
        {"stimulus": [f"film {k}" for k in film], "stimulus_onset": 0.0}
    ).assign(subject=subject + 1)
    data *= 1e-6
    info = mne.create_info(n_chans, SFREQ, "eeg")
    epochs = mne.EpochsArray(
        data.reshape(-1, n_chans, n_times), info, metadata=metadata, verbose="error"
    )
    return epochs, np.tile(features, (n_subjects, 1, 1))
