"""The simple models that researchers would use on the real tasks.

Each takes a split, and returns something with the methods that the task's figures need.
"""

from types import SimpleNamespace
from typing import Any

import mne
import numpy as np
from real_tasks import GAZE_VOLTS, Split, all_codes, classes
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline


def _trials(epochs: mne.BaseEpochs) -> np.ndarray:
    windows = np.stack(np.split(1e6 * epochs.get_data(), 4, -1), 1)
    return windows.reshape(-1, *windows.shape[2:])


def _as_masks(classifier: Any, describe: Any, split: Split) -> SimpleNamespace:
    labels, contrast = classes(split[1], split[1])
    classifier.fit(describe(_trials(split[0])), labels)

    def predict(test: mne.BaseEpochs) -> np.ndarray:
        ranks = classifier.decision_function(describe(_trials(test)))
        return ranks.reshape(-1, 4, 1, 1) * contrast

    return SimpleNamespace(predict=predict)


def lda(split: Split) -> SimpleNamespace:
    """Fit shrinkage LDA to means of four samples."""

    def describe(trials: np.ndarray) -> np.ndarray:
        return trials.reshape(len(trials), -1, 4).mean(-1)

    return _as_masks(LinearDiscriminantAnalysis("lsqr", "auto"), describe, split)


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


def backward_ridge(split: Split) -> SimpleNamespace:
    """Fit each person's ridge regression on the 0.3 s of EEG after each frame."""

    def describe(epochs: mne.BaseEpochs) -> np.ndarray:
        x = np.pad(1e5 * epochs.get_data(), [(0, 0), (0, 0), (0, 72)])
        lagged = x[..., np.arange(0, 2400, 4)[:, None] + np.arange(0, 72, 2)]
        return lagged.swapaxes(1, 2).reshape(600 * len(x), -1)

    train, y = split[:2]
    models = [
        RidgeCV(np.logspace(0, 6, 7)).fit(describe(train[rows]), y[rows].ravel())
        for rows in _people(train)
    ]

    def predict(test: mne.BaseEpochs) -> np.ndarray:
        pairs = zip(models, _people(test), strict=True)
        decoded = [model.predict(describe(test[rows])) for model, rows in pairs]
        return np.concatenate(decoded).reshape(len(test), -1, 1)

    return SimpleNamespace(predict=predict)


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


PEERS = {
    "cvep": [backward_ridge, rcca],
    "gaze": [blobs],
    "spatial": [lda, riemann],
    "left-right": [lda, riemann],
    "N170": [lda, riemann],
}
