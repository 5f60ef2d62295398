"""Choose the paper objective's weights on validation videos, then test the model.

Errors are the forecast's, with the cue, as shares of the mean mask's error.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import mne
import numpy as np
from joblib import Parallel, delayed
from real_tasks import Split, gaze_splits, mismatched
from scipy.stats import ttest_1samp

from mne_hpc import HybridPredictiveCoder, RidgeDecoder, datasets

PAPER = {"objective": "paper"}
ONES = {f"criterion__{term}": 1 for term in ("kl", "latent", "signal")} | {"lr": 1e-3}
MODELS: dict[str, dict[str, Any]] = {
    "paper": PAPER,
    "paper, up to 100 passes": PAPER | {"max_epochs": 100},
    "paper, every weight 1": PAPER | ONES | {"max_epochs": 100},
    "default": {},
    "ridge": {},
    "paper, 2000 passes": PAPER | {"max_epochs": 2000, "patience": None},
}


def load(task: str, folder: Path, validating: bool) -> Split:
    """Give the test split, or hold out a quarter of its training videos instead."""
    if task == "gaze":
        split = next(gaze_splits(folder))
    else:
        masks = datasets.simulate_masks(60, 60, (32, 32), random_state=2)
        epochs, masks = datasets.simulate_viewer(masks, n_eeg=32, random_state=2)
        split = epochs.pick("eeg")[:40], masks[:40], epochs[40:], masks[40:]
    if not validating:
        return split
    epochs, masks = split[:2]
    held = np.unique(epochs.metadata["stimulus"], return_inverse=True)[1] % 4 == 0
    return epochs[~held], masks[~held], epochs[held], masks[held]


def errors(model: Any, split: Split) -> np.ndarray:
    """Give each test video's error at each step, (n_videos, 4)."""
    _, known, test, truth = split
    squares = ((model.forecast(test, truth) - truth) ** 2).mean((2, 3))
    squares = squares.reshape(len(truth), -1, 4).mean(1)
    videos = test.metadata.groupby("stimulus").indices.values()
    reference = np.mean((known.mean((0, 1)) - truth) ** 2)
    return np.array([squares[rows].mean(0) for rows in videos]) / reference


def validate(task: str, folder: Path, setting: tuple[float, ...]) -> float:
    """Give the error at hidden steps for one setting of the weights and the rate."""
    mne.set_log_level("error")
    names = "criterion__kl", "criterion__latent", "criterion__signal", "lr"
    params = PAPER | dict(zip(names, setting, strict=True))
    split = load(task, folder, validating=True)
    model = HybridPredictiveCoder(max_epochs=100, random_state=0, **params)
    return errors(model.fit(*split[:2]), split)[:, 1:].mean()


def test(task: str, folder: Path, name: str) -> str:
    """Describe one model's errors, and how much its controls' exceed them."""
    mne.set_log_level("error")
    split = load(task, folder, validating=False)

    def fit(**more: Any) -> Any:
        if name == "ridge":
            return RidgeDecoder(**more).fit(*split[:2])
        params = MODELS[name] | more
        return HybridPredictiveCoder(random_state=0, **params).fit(*split[:2])

    own = errors(model := fit(), split)
    controls = {"mismatched": errors(model, mismatched(split, 0))}
    if "2000" not in name:  # which would double the longest run
        controls["no signals"] = errors(fit(use_signals=False), split)
    text = (
        f"{task}, {name}: steps {own.mean(0).round(2)}, hidden {own[:, 1:].mean():.3f}"
    )
    for control, other in controls.items():
        gains = (other - own)[:, 1:].mean(1)
        low, high = ttest_1samp(gains, 0).confidence_interval()
        text += f"; {control} {gains.mean():+.3f} [{low:+.3f}, {high:+.3f}]"
    return f"{text}; {len(getattr(model, 'history', []))} passes"


def main() -> None:
    """Run the search or the test."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds faces/, the real gaze")
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    tasks = ["simulated", "gaze"][: 1 + bool(args.data)]
    run = Parallel(args.jobs, return_as="generator")
    if not args.search:
        jobs = product(MODELS, tasks)
        for line in run(delayed(test)(task, args.data, name) for name, task in jobs):
            print(line, flush=True)
        return
    grid = product([2e-2, 2e-3, 2e-4], [5e-2, 5e-3, 5e-4], [1e-3, 3e-3])
    settings = [(1, 1, 1, 1e-3), *((weight, weight, *rest) for weight, *rest in grid)]
    found = run(delayed(validate)(t, args.data, s) for s in settings for t in tasks)
    print("KL, latent, signals, rate:", *tasks, "mean")
    for setting in settings:
        own = [next(found) for _ in tasks]
        print(f"{setting}:", *np.round([*own, np.mean(own)], 3), flush=True)


if __name__ == "__main__":
    main()
