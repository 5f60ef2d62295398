"""How often evaluate() finds an effect, in simulations with none and with one.

Every second simulation drifts: the signals follow a trend over each trial, and people
appear more often towards its end, so that time alone links the two. Half of those also
lose epochs at random.
"""

import argparse

import mne
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import binomtest

from mne_hpc import HybridPredictiveCoder, RidgeDecoder, datasets, evaluate

ESTIMATORS = {"ridge": RidgeDecoder, "hpc": HybridPredictiveCoder}


def with_gaps(
    epochs: mne.Epochs, masks: np.ndarray, seed: int
) -> tuple[mne.Epochs, np.ndarray]:
    """Cut each trial into four epochs, and drop a tenth of them."""
    data = np.concatenate(np.split(epochs.get_data(), 4, -1))
    tables = [epochs.metadata.assign(stimulus_onset=4 * k) for k in range(4)]
    cut = mne.EpochsArray(
        data, epochs.info, metadata=pd.concat(tables, ignore_index=True)
    )
    kept = np.random.default_rng([seed, 2]).random(len(cut)) > 0.1
    return cut[kept], np.concatenate(np.split(masks, 4, 1))[kept]


def trial(estimator: str, strength: float, seed: int) -> dict[str, bool]:
    """Evaluate one simulated experiment: 2 subjects, 12 videos of 16 s."""
    mne.set_log_level("warning")
    drift = seed % 2
    masks = datasets.simulate_masks(12, 16, (4, 6), seed)
    if drift:
        shown = np.random.default_rng([seed, 1]).random((12, 16)) < np.linspace(
            0, 1, 16
        )
        masks &= shown[..., None, None]
    data = datasets.simulate_viewer(
        masks,
        2,
        strength,
        sfreq=32,
        n_eeg=4,
        drift=2 * drift,
        random_state=seed + 10**6,
    )
    if seed % 4 == 3:
        data = with_gaps(*data, seed)
    result = evaluate(
        ESTIMATORS[estimator](), *data, contributions=False, random_state=seed
    )
    found = {"drift": bool(drift)}
    for task, row in result.verdicts.iterrows():
        found |= {
            f"{task} p <= 0.05": row.p_value <= 0.05,
            f"{task} verdict": row.helps,
        }
    return found


def main() -> None:
    """Print each rate with its exact 95% interval."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("estimator", choices=ESTIMATORS)
    parser.add_argument("count", type=int, help="number of simulations")
    parser.add_argument("--strength", type=float, default=0.0)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    rows = Parallel(args.jobs)(
        delayed(trial)(args.estimator, args.strength, seed)
        for seed in range(args.count)
    )
    print(f"{args.estimator}, strength {args.strength:g}")
    for drift, table in pd.DataFrame(rows).groupby("drift"):
        for name, hits in table.drop(columns="drift").sum().items():
            low, high = binomtest(int(hits), len(table)).proportion_ci()
            print(f"  {drift=!s:6}{name:24}{hits}/{len(table)} [{low:.1%}, {high:.1%}]")


if __name__ == "__main__":
    main()
