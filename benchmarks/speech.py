"""Accuracy and CPU time on real speech EEG, beside mTRFpy and ffTRF in one run.

Each model is fitted on one half of the passage and tested on the other, both ways. The
peers (mtrf and fftrf) fit a backward and a forward model for each listener, each with
its penalty cross-validated. They identify by the decoded envelope's correlation.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import mne
import numpy as np
import pandas as pd
from scipy.stats import pearsonr, zscore

from mne_hpc import RidgeDecoder, datasets

SFREQ, HALF, EXCERPT = 64, 25, 5


def train_mtrf(direction: int, y: list, x: list, span: tuple[float, float]) -> Any:
    """Fit one of mTRFpy's models."""
    from mtrf.model import TRF

    model, penalties = TRF(direction), list(np.logspace(-2, 3, 6))
    model.train(y, x, SFREQ, *span, penalties, verbose=False)
    return model


def train_fftrf(direction: int, y: list, x: list, span: tuple[float, float]) -> Any:
    """Fit one of ffTRF's models."""
    from fftrf import TRF

    model, penalties = TRF(direction=direction), list(np.logspace(-2, 6, 9))
    spectra = dict(segment_duration=2.0, window="hann", overlap=0.5)
    model.train(y, x, SFREQ, *span, regularization=penalties, k=4, seed=0, **spectra)
    return model


class Peer:
    """Each listener's two models, with the methods of ``RidgeDecoder``."""

    def __init__(self, train: Callable[..., Any]) -> None:
        self.train, self.models = train, {}

    def fit(self, epochs: mne.BaseEpochs, y: np.ndarray) -> Self:
        """Fit on four stretches of time, so that a fold holds unseen speech."""
        self.mean, self.scale = y.mean(), y.std()
        for subject, x in self._listeners(epochs):
            sides = [
                [np.vstack(part) for part in np.split(side, 4, 1)]
                for side in (zscore(y[: len(x)], 1), x)
            ]
            self.models[subject] = (
                self.train(-1, *sides, (0, 0.3)),
                self.train(1, *sides, (-0.1, 0.6)),
            )
        return self

    def predict(self, epochs: mne.BaseEpochs) -> np.ndarray:
        """Decode the envelope."""
        people = self._listeners(epochs)
        return np.vstack(
            [self.models[s][0].predict(response=list(x)) for s, x in people]
        )

    def predict_signals(self, epochs: mne.BaseEpochs, y: np.ndarray) -> np.ndarray:
        """Predict the EEG."""
        heard = [(y[0] - self.mean) / self.scale]
        said = {
            s: own[1].predict(stimulus=heard)[0].T for s, own in self.models.items()
        }
        return np.array([said[subject] for subject in epochs.metadata["subject"]])

    def identify(self, epochs: mne.BaseEpochs, candidates: list) -> np.ndarray:
        """Correlate the decoded envelope with each candidate."""
        decoded = zscore(self.predict(epochs)[..., 0], 1)
        return decoded @ zscore(np.hstack(candidates))

    def _listeners(self, epochs: mne.BaseEpochs) -> list[tuple[int, np.ndarray]]:
        x, people = epochs.get_data().mT.copy(), epochs.metadata["subject"].to_numpy()
        for trial, bads in zip(x, epochs.metadata["bad_channels"], strict=True):
            trial[:, np.isin(epochs.ch_names, bads)] = 0
        return [(s, x[people == s] / x[people == s].std()) for s in np.unique(people)]


def measure(model: Any, cut: Callable, fitted: int, tested: int) -> dict[str, float]:
    """Fit on the half that starts at one second, and test on that at another."""
    train, (test, y) = cut(fitted, HALF), cut(tested, HALF)
    began = time.process_time()
    model.fit(*train)
    seconds = time.process_time() - began
    parts = [cut(start, EXCERPT) for start in range(tested, tested + HALF, EXCERPT)]
    chosen = [model.identify(x, [y[0] for _, y in parts]).argmax(1) for x, _ in parts]
    decoded, signals = model.predict(test), model.predict_signals(test, y)
    varying = np.ptp(signals, axis=-1) > 0  # all but a bad channel
    return {
        "r": pearsonr(decoded, y, axis=1).statistic.mean(),
        "r, other half": pearsonr(decoded, train[1], axis=1).statistic.mean(),
        "identified": np.mean(np.transpose(chosen) == range(len(parts))),
        "encoding": pearsonr(
            signals[varying], test.get_data()[varying], axis=1
        ).statistic.mean(),
        "CPU seconds": seconds,
    }


def main() -> None:
    """Print each model's mean figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filtered", action="store_true", help="from 1 to 8 Hz")
    mne.set_log_level("error")
    epochs, envelope = datasets.speech.load_epochs(range(1, 13))
    if parser.parse_args().filtered:
        epochs.filter(1, 8, method="iir")

    def cut(start: int, seconds: int) -> tuple[mne.BaseEpochs, np.ndarray]:
        part = epochs.copy().crop(start, start + seconds - 1 / SFREQ).shift_time(-start)
        part.metadata = part.metadata.assign(stimulus_onset=float(start))
        return part, envelope[:, start * SFREQ : (start + seconds) * SFREQ]

    makers = {
        "RidgeDecoder": RidgeDecoder,
        "mTRFpy": partial(Peer, train_mtrf),
        "ffTRF": partial(Peer, train_fftrf),
    }
    table = {
        name: pd.DataFrame(
            [measure(make(), cut, start, HALF - start) for start in (0, HALF)]
        ).mean()
        for name, make in makers.items()
    }
    print(pd.DataFrame(table).T.round(3).to_string())


if __name__ == "__main__":
    main()
