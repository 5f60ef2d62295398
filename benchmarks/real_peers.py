"""The simple models that researchers would use on the real tasks.

Each takes a split, and returns something with the methods that the task's figures need.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mne
import numpy as np
import torch
from real_tasks import GAZE_VOLTS, Split, all_codes, classes
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def _trials(epochs: mne.BaseEpochs) -> np.ndarray:
    windows = np.stack(np.split(1e6 * epochs.get_data(), 4, -1), 1)
    return windows.reshape(-1, *windows.shape[2:])


def _waveforms(trials: np.ndarray) -> np.ndarray:
    return trials.reshape(len(trials), -1, 4).mean(-1)


def _as_masks(classifier: Any, describe: Any, split: Split) -> SimpleNamespace:
    labels, contrast = classes(split[1], split[1])
    classifier.fit(describe(_trials(split[0])), labels)

    def predict(test: mne.BaseEpochs) -> np.ndarray:
        ranks = classifier.decision_function(describe(_trials(test)))
        return ranks.reshape(-1, 4, 1, 1) * contrast

    return SimpleNamespace(predict=predict)


def lda(split: Split) -> SimpleNamespace:
    """Fit shrinkage LDA to means of four samples."""
    return _as_masks(LinearDiscriminantAnalysis("lsqr", "auto"), _waveforms, split)


def riemann(split: Split) -> SimpleNamespace:
    """Fit pyRiemann's tangent space of ERP covariances."""
    from pyriemann.estimation import ERPCovariances
    from pyriemann.tangentspace import TangentSpace

    steps = ERPCovariances(estimator="oas"), TangentSpace(), LogisticRegression()
    return _as_masks(make_pipeline(*steps), np.asarray, split)


def blobs(split: Split) -> SimpleNamespace:
    """Fit one logistic regression for all pixels, on blobs around the known gaze."""
    train, masks = split[:2]
    prior = np.log(masks.mean((0, 1), dtype=np.float32) + 0.01)
    down, right = (np.arange(n, dtype=np.float32) for n in prior.shape)

    def describe(epochs: mne.BaseEpochs) -> np.ndarray:
        gaze = (epochs.get_data()[..., ::8] / GAZE_VOLTS + 0.5).astype(np.float32)
        x, y = gaze.reshape(len(epochs), 2, 16, 5, 1, 1).swapaxes(0, 1)
        squares = (right + 0.5 - 64 * x) ** 2 + (down[:, None] + 0.5 - 36 * y) ** 2
        maps = [np.exp(-squares / 2 / (64 * w) ** 2).mean(2) for w in (0.03, 0.08, 0.2)]
        return np.stack(np.broadcast_arrays(*maps, prior), -1).reshape(-1, 4)

    model = LogisticRegression().fit(describe(train)[::23], masks.ravel()[::23])

    def predict(test: mne.BaseEpochs) -> np.ndarray:
        return model.predict_proba(describe(test))[:, 1].reshape(-1, *masks.shape[1:])

    return SimpleNamespace(predict=predict)


def _people(epochs: mne.BaseEpochs) -> list[np.ndarray]:
    return list(epochs.metadata.groupby("subject").indices.values())


def rcca(split: Split, codes: np.ndarray | None = None) -> SimpleNamespace:
    """Fit each person's reconvolution CCA, with PyntBCI."""
    from pyntbci.classifiers import rCCA
    from scipy.stats import zscore

    codes = all_codes(split) if codes is None else codes
    train, codes = split[0], codes[..., 0].repeat(4, 1)
    models = [
        rCCA(codes, 240, event="refe", encoding_length=0.3).fit(
            train[rows].get_data(), train[rows].metadata["stimulus"].to_numpy()
        )
        for rows in _people(train)
    ]

    def identify(test: mne.BaseEpochs) -> np.ndarray:
        chosen = []
        for model, rows in zip(models, _people(test), strict=True):
            sources = model.cca_[0].transform(X=test[rows].get_data())[0]
            a, b = (
                zscore(x.reshape(len(x), 10, 240), -1) for x in (sources, model.Ts_)
            )
            chosen.append(np.einsum("est,cst->esc", a, b).argmax(-1))
        return np.concatenate(chosen)

    return SimpleNamespace(identify=identify)


def _by_person(split: Split, fit: Callable[..., Any]) -> SimpleNamespace:
    """Fit a decoder of luminance to each person's (n_epochs, n_times, n_chans)."""
    train, y = split[:2]

    def signals(epochs: mne.BaseEpochs) -> np.ndarray:
        return 1e5 * epochs.get_data().swapaxes(1, 2)

    decoders = [fit(signals(train[rows]), y[rows]) for rows in _people(train)]

    def predict(test: mne.BaseEpochs) -> np.ndarray:
        pairs = zip(decoders, _people(test), strict=True)
        return np.concatenate([decode(signals(test[rows])) for decode, rows in pairs])

    return SimpleNamespace(predict=predict)


def mtrfpy(split: Split) -> SimpleNamespace:
    """Fit mTRFpy's backward model at 120 Hz, with its cross-validated penalty."""
    from mtrf.model import TRF

    def halve(x: np.ndarray) -> list[np.ndarray]:
        return list((x[:, ::2] + x[:, 1::2]) / 2)

    def fit(x: np.ndarray, y: np.ndarray) -> Callable[..., np.ndarray]:
        model, penalties = TRF(direction=-1), np.logspace(-4, 2, 7)
        shown = list((y - y.mean()).repeat(2, 1).astype(float))
        model.train(shown, halve(x), 120, 0, 0.3, penalties, k=5, seed=0, verbose=False)
        return lambda x: np.array(halve(np.array(model.predict(response=halve(x)))))

    return _by_person(split, fit)


def _embed(
    x: np.ndarray, labels: np.ndarray, architecture: str
) -> Callable[..., np.ndarray]:
    """Train CEBRA on (n_epochs, n_times, n_chans), with a label for each time."""
    from cebra import CEBRA

    torch.manual_seed(0)
    model = CEBRA(
        architecture,
        device="cpu",
        max_iterations=1000,
        batch_size=256,
        learning_rate=1e-3,
        output_dimension=8,
    ).fit(np.concatenate(x), np.concatenate(labels))
    return lambda x: np.array([model.transform(epoch) for epoch in x])


def cebra_on_features(split: Split) -> SimpleNamespace:
    """Train CEBRA on the luminance at 60 Hz, and read it out by ridge regression."""

    def fit(x: np.ndarray, y: np.ndarray) -> Callable[..., np.ndarray]:
        whitener = PCA(whiten=True).fit(np.concatenate(x))

        def frames(x: np.ndarray) -> np.ndarray:
            white = np.array([whitener.transform(epoch) for epoch in x])
            # CEBRA's ten frames are centred 0.1 s after the one to decode.
            later = np.pad(white, [(0, 0), (0, 24), (0, 0)])[:, 24:]
            return later.reshape(len(x), 600, -1)

        embed = _embed(frames(x), y.ravel().astype(int)[None], "offset10-model")
        readout = RidgeCV().fit(np.concatenate(embed(frames(x))), y.ravel())
        return lambda x: np.array([readout.predict(z) for z in embed(frames(x))])[
            ..., None
        ]

    return _by_person(split, fit)


def cebra_on_trials(split: Split) -> SimpleNamespace:
    """Train CEBRA on each trial's waveform and class, with a logistic readout."""
    labels = classes(split[1], split[1])[0].astype(int)

    scaler = StandardScaler().fit(known := _waveforms(_trials(split[0])))
    embed = _embed(scaler.transform(known)[None], labels[None], "offset1-model")

    def describe(trials: np.ndarray) -> np.ndarray:
        return embed(scaler.transform(_waveforms(trials))[None])[0]

    return _as_masks(LogisticRegression(), describe, split)


def mtrfpy_on_trials(split: Split) -> SimpleNamespace:
    """Fit mTRFpy's backward model from each trial's waveform to its class."""
    from mtrf.model import TRF

    labels, contrast = classes(split[1], split[1])

    def describe(epochs: mne.BaseEpochs) -> np.ndarray:
        return _waveforms(_trials(epochs))

    # The lags are in the columns already, since the stimulus is known at onsets alone.
    folds = [np.array_split(a, 5) for a in (labels[:, None] - 0.5, describe(split[0]))]
    model = TRF(direction=-1)
    model.train(*folds, 1, 0, 0, np.logspace(0, 6, 7), verbose=False)

    def predict(test: mne.BaseEpochs) -> np.ndarray:
        return (
            model.predict(response=[describe(test)])[0].reshape(-1, 4, 1, 1) * contrast
        )

    return SimpleNamespace(predict=predict)


_OF_TRIALS = [lda, riemann, mtrfpy_on_trials, cebra_on_trials]
PEERS = {
    "cvep": [mtrfpy, cebra_on_features, rcca],
    "gaze": [blobs],
    "spatial": _OF_TRIALS,
    "left-right": _OF_TRIALS,
    "N170": _OF_TRIALS,
}
