"""What the defaults and the pooling of subjects are worth, on simulated viewers."""

from typing import Any

import mne
import numpy as np
from joblib import Parallel, delayed

from mne_hpc import HybridPredictiveCoder, datasets, evaluate

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "no linear factor": {"module__linear": False},
    "cue always shown": {"iterator_train__drop_cue": 0},
    "100 passes, no regularisation": {
        "module__linear": False,
        "max_epochs": 100,
        "patience": None,
        "module__drop_prob": 0,
        "optimizer__weight_decay": 0,
    },
}


def score(name: str) -> str:
    """Fit a variant on 20 videos of one viewer's EEG, and test it on 20 others."""
    mne.set_log_level("warning")
    masks = datasets.simulate_masks(40, 32, (18, 32), random_state=1)
    epochs, masks = datasets.simulate_viewer(masks, random_state=1)
    train, test, truth = epochs.pick("eeg")[:20], epochs[20:], masks[20:]
    model = HybridPredictiveCoder(random_state=0, **VARIANTS[name]).fit(
        train, masks[:20]
    )
    results = {
        "predict": model.predict(test, truth),
        "forecast": model.forecast(test, truth),
        "mismatched": model.predict(test[::-1], truth),
        "no cue": model.predict(test),
    }
    hidden = np.arange(32) % 4 > 0
    briers = (
        f"{k} {np.mean((v - truth)[:, hidden] ** 2):.4f}" for k, v in results.items()
    )
    return f"{name}: {', '.join(briers)}"


def pooling() -> None:
    """Train on 6 videos of 8 viewers whose heads differ, and test on 8 others."""
    masks = datasets.simulate_masks(14, 24, (9, 16), random_state=1)
    epochs, masks = datasets.simulate_viewer(masks, 8, n_eeg=8, random_state=1)
    first = np.tile(np.arange(14), 8) < 6
    for protocol in ("within", "pooled", "across"):
        result = evaluate(
            HybridPredictiveCoder(),
            epochs.pick("eeg"),
            masks,
            protocol=protocol,
            cv=[(np.flatnonzero(first), np.flatnonzero(~first))],
            contributions=False,
            n_jobs=-1,
            random_state=0,
        )
        brier = result.summary()["value"]["predict"]
        print(
            f"{protocol}: predict {brier['model']:.4f}, no signals "
            f"{brier['no signals']:.4f}"
        )


if __name__ == "__main__":
    print(*Parallel(-1)(delayed(score)(name) for name in VARIANTS), sep="\n")
    mne.set_log_level("warning")
    pooling()
