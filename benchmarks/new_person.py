"""Accuracy on a new person against their seconds of data, on the c-VEP recordings.

The model knows the other four people. The figure is how often 1 s of an unseen code is
matched to the right one of 20.
"""

import copy

import mne
import numpy as np
import pandas as pd
from real_peers import rcca
from real_tasks import Split, all_codes, cvep_splits, identified

from mne_hpc import HybridPredictiveCoder, RidgeDecoder
from mne_hpc.live import LiveDecoder

SECONDS = (20, 60, 120)


def person(split: Split, subject: int) -> dict[tuple[str, int], float]:
    """Give each way's accuracy after each number of seconds."""
    (train, y, test, y_test), codes = split, all_codes(split)
    own, mine = (
        part.metadata["subject"].to_numpy() == subject for part in (train, test)
    )
    known = HybridPredictiveCoder(random_state=0).fit(train[~own], y[~own])
    train, y, test = train[own], y[own], test[mine]
    models = {
        ("calibrate", 0): known,
        ("signals only", 60): copy.deepcopy(known).calibrate(train[:6]),
    }
    found = {}
    for seconds in SECONDS:
        data = train[: seconds // 10], y[: seconds // 10]
        models["calibrate", seconds] = copy.deepcopy(known).calibrate(*data)
        models["fit from nothing", seconds] = RidgeDecoder().fit(*data)
        chosen = rcca((*data, test, y_test[mine]), codes).identify(test)
        found["rCCA", seconds] = np.mean(
            chosen == test.metadata[["stimulus"]].to_numpy()
        )
    with LiveDecoder(known, train.info, subject, adapt=True) as decoder:
        for samples, shown in zip(train[:12].get_data(), y, strict=False):
            decoder.push(samples, shown)
            decoder.flush()
    models["live", 120] = decoder.model
    return found | {
        key: identified(model, test, codes) for key, model in models.items()
    }


def main() -> None:
    """Print the means over the five people."""
    mne.set_log_level("warning")
    (split,) = cvep_splits()
    table = pd.DataFrame([person(split, subject) for subject in range(1, 6)]).mean()
    table.index = pd.MultiIndex.from_tuples(table.index)
    print(table.unstack().round(3))


if __name__ == "__main__":
    main()
