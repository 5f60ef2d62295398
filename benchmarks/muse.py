"""Decode real Muse EEG with the default model, EEGNet and pyRiemann, side by side.

Each model gets the half second after a picture's onset, filtered to 1-30 Hz, and no
cue. The figure is the AUC on a run that is left out, averaged over runs and seeds.
"""

import argparse
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import torch
from braindecode.models import EEGNet
from joblib import Parallel, delayed
from peers import train_network
from pyriemann.estimation import ERPCovariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from mne_hpc import HybridPredictiveCoder, datasets

INFO = mne.create_info(["TP9", "AF7", "AF8", "TP10"], 256.0, "eeg")


def read_run(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Give microvolts, (n_windows, 4, 128), and classes, in whole sequences of four."""
    table = pd.read_csv(file)
    raw = mne.io.RawArray(table[INFO.ch_names].to_numpy().T.copy(), INFO).filter(1, 30)
    markers = table.iloc[:, -1]
    events = np.array([[k, 0, code] for k, code in markers[markers > 0].items()], int)
    epochs = mne.Epochs(raw, events, None, 0, 127 / 256, None, preload=True)
    epochs = epochs[: len(epochs) - len(epochs) % 4]
    return epochs.get_data(), epochs.events[:, 2] - 1


def ours(
    task: str, seed: int, x: np.ndarray, y: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Score each test window by how much its mask resembles the second class's."""
    epochs, masks = datasets.muse.load_epochs(task)
    names = np.concatenate(epochs.metadata["stimulus"].tolist())
    order = ("left", "right") if task == "left-right" else ("house", "face")
    shapes = np.array(
        [np.concatenate(masks)[names == name][0] for name in order], float
    )

    def join(windows: np.ndarray) -> mne.EpochsArray:
        return mne.EpochsArray(
            np.concatenate([windows[k::4] for k in range(4)], -1), INFO
        )

    model = HybridPredictiveCoder(random_state=seed).fit(
        join(x), shapes[y.reshape(-1, 4)]
    )
    return np.tensordot(model.predict(join(test)), shapes[1] - shapes[0]).ravel()


def eegnet(
    task: str, seed: int, x: np.ndarray, y: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Score each test window with Braindecode's EEGNet."""
    torch.manual_seed(seed)
    net = EEGNet(n_chans=4, n_times=128, n_outputs=1)
    return train_network(net, x / x.std(), y[:, None], test / x.std(), 40)[:, 0]


def riemann(
    task: str, seed: int, x: np.ndarray, y: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Score each test window from its ERP covariance."""
    steps = ERPCovariances(estimator="oas"), TangentSpace(), LogisticRegression()
    return make_pipeline(*steps).fit(x, y).decision_function(test)


MODELS = {"mne_hpc": ours, "EEGNet": eegnet, "pyRiemann": riemann}


def measure(task: str, name: str, seed: int, held_out: int) -> dict[str, object]:
    """Train one model on all runs but one, and test it on that one."""
    mne.set_log_level("error")
    runs = [read_run(file) for file in datasets.muse.data_path(task)]
    test, classes = runs.pop(held_out)
    x, y = (np.concatenate(part) for part in zip(*runs, strict=True))
    auc = roc_auc_score(classes, MODELS[name](task, seed, x, y, test))
    return dict(task=task, model=name, seed=seed, run=held_out, auc=auc)


def main() -> None:
    """Print the mean AUCs, and each peer's difference from ours, paired by run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    for task in ("left-right", "N170"):
        rows = Parallel(args.jobs)(
            delayed(measure)(task, name, seed, run)
            for run in range(len(datasets.muse.data_path(task)))
            for name in MODELS
            for seed in range(1 if name == "pyRiemann" else args.seeds)
        )
        by_run = pd.DataFrame(rows).pivot_table("auc", "run", "model")
        lead = by_run.rsub(by_run["mne_hpc"], axis=0)
        table = {"AUC": by_run.mean(), "our lead": lead.mean(), "its SE": lead.sem()}
        print(task, pd.DataFrame(table).round(3), sep="\n", flush=True)


if __name__ == "__main__":
    main()
