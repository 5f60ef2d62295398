"""The real recordings as tasks, each with its splits and its figures.

``spatial`` and ``gaze`` read files that the package does not download.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from mne_hpc import datasets

Split = tuple[mne.BaseEpochs, np.ndarray, mne.BaseEpochs, np.ndarray]

HIDDEN = np.arange(16) % 4 > 0
GAZE_VOLTS = 400e-6  # for the width of the screen


def muse_splits(task: str) -> Iterator[Split]:
    """Leave out each run of the shipped loader in turn."""
    epochs, masks = datasets.muse.load_epochs(task)
    runs = epochs.metadata["run"].to_numpy()
    for run in np.unique(runs):
        test = runs == run
        yield epochs[~test], masks[~test], epochs[test], masks[test]


def spatial_splits(folder: Path) -> Iterator[Split]:
    """Give five folds of eegUtils' ``demo_spatial``: 0.47 s after 80 targets."""
    data = np.load(folder / "spatial" / "demo_spatial.npz")
    trials = 1e-6 * data["X"][..., data["times"] >= 0][..., :60].astype(float)
    names = data["ch_names"].tolist()
    info = mne.create_info(names, 128, ["eog" if "EXG" in n else "eeg" for n in names])
    epochs = mne.EpochsArray(np.dstack([trials[k::4] for k in range(4)]), info)
    y, x = (np.mgrid[:32, :32] + 0.5) / 32
    discs = np.array([np.hypot(x - at, y - 0.5) < 0.2 for at in (0.25, 0.75)])
    masks = discs[data["right"].astype(int).reshape(-1, 4)]
    for train, test in KFold(5).split(masks):
        yield epochs[train], masks[train], epochs[test], masks[test]


def gaze_splits(folder: Path) -> Iterator[Split]:
    """Give 8 viewers' gaze as two EOG channels; every fourth video is a test."""
    data = np.load(folder / "faces" / "find_faces.npz")
    gaze, masks = data["gaze"][:, :8], data["masks"].repeat(8, 0)
    volts = GAZE_VOLTS * np.concatenate(gaze).astype(float).repeat(4, -1)
    volts += np.random.default_rng(0).normal(0, 2e-6, volts.shape)
    video, viewer = np.divmod(np.arange(len(masks)), 8)
    info = mne.create_info(["hEOG", "vEOG"], 40, "eog")
    metadata = pd.DataFrame({"stimulus": video, "subject": viewer})
    epochs, test = mne.EpochsArray(volts, info, metadata=metadata), video % 4 == 0
    yield epochs[~test], masks[~test], epochs[test], masks[test]


def cvep_splits() -> Iterator[Split]:
    """Give five people, with every fourth flicker code for the test."""
    epochs, luminance = datasets.cvep.load_epochs()
    test = epochs.metadata["stimulus"].to_numpy() % 4 == 0
    yield epochs[~test], luminance[~test], epochs[test], luminance[test]


def mismatched(split: Split, seed: int) -> Split:
    """Give each test epoch its subject's signals from another stimulus."""
    test, truth, rng = *split[2:], np.random.default_rng(seed)
    metadata = test.metadata
    subjects = metadata["subject"].to_numpy()
    shown = np.unique(truth.reshape(len(test), -1), axis=0, return_inverse=True)[1]
    donors = [
        rng.choice(np.flatnonzero((subjects == subject) & (shown != own)))
        for subject, own in zip(subjects, shown, strict=True)
    ]
    other = mne.EpochsArray(test.get_data()[donors], test.info, metadata=metadata)
    return *split[:2], other, truth


def classes(masks: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tell which of the two ``known`` masks each one is, and give their difference."""
    first, second = np.unique(known.reshape(-1, *known.shape[2:]), axis=0)
    return (masks == second).all((2, 3)).ravel(), 1.0 * second - first


def auc(model: Any, split: Split) -> dict[str, float]:
    """Rank the windows by how much their mask resembles the second class's."""
    labels, contrast = classes(split[3], split[1])
    ranks = np.tensordot(model.predict(split[2]), contrast).ravel()
    return {"AUC": roc_auc_score(labels, ranks)}


def skill(model: Any, split: Split) -> dict[str, float]:
    """Compare with the mean training mask on hidden steps, with no cue."""
    _, known, test, truth = split
    reference = np.mean((known.mean((0, 1)) - truth)[:, HIDDEN] ** 2)
    readouts = {"skill": "predict", "forecast skill": "forecast"}
    return {
        name: 1
        - np.mean((getattr(model, method)(test) - truth)[:, HIDDEN] ** 2) / reference
        for name, method in readouts.items()
        if hasattr(model, method)
    }


def flicker(model: Any, split: Split) -> dict[str, float]:
    """Correlate the luminance, and pick each second's code among the 20."""
    _, _, test, truth = split
    figures, subjects = {}, test.metadata["subject"].to_numpy()
    if hasattr(model, "predict"):
        decoded = model.predict(test)
        pairs = [(decoded[subjects == s], truth[subjects == s]) for s in set(subjects)]
        figures["r"] = np.mean(
            [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs]
        )
    shown = test.metadata["stimulus"].to_numpy()
    if hasattr(model, "score_samples"):
        figures["identified"] = identified(model, test, all_codes(split))
    elif hasattr(model, "identify"):
        figures["identified"] = np.mean(model.identify(test) == shown[:, None])
    return figures


def identified(model: Any, test: mne.BaseEpochs, codes: np.ndarray) -> float:
    """Weigh each code against each second, which is cut out first."""
    chosen, metadata = [], test.metadata[["subject"]]
    seconds = zip(
        np.split(test.get_data(), 10, -1), np.split(codes, 10, 1), strict=True
    )
    for signals, candidates in seconds:
        part = mne.EpochsArray(signals, test.info, metadata=metadata)
        chosen.append(model.identify(part, candidates).argmax(1))
    return np.mean(chosen == test.metadata["stimulus"].to_numpy())


def all_codes(split: Split) -> np.ndarray:
    """Give each code's luminance, (20, n_frames, 1)."""
    labels = np.concatenate([part.metadata["stimulus"] for part in split[::2]])
    return np.concatenate(split[1::2])[np.unique(labels, return_index=True)[1]]


TASKS: dict[str, tuple[Callable[[Path], Iterator[Split]], Callable[..., Any]]] = {
    "cvep": (lambda folder: cvep_splits(), flicker),
    "gaze": (gaze_splits, skill),
    "spatial": (spatial_splits, auc),
    "left-right": (lambda folder: muse_splits("left-right"), auc),
    "N170": (lambda folder: muse_splits("N170"), auc),
}
