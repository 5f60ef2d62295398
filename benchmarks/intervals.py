"""How often the 95% intervals of ``evaluate`` hold the mean over all studies."""

import argparse

import mne
import pandas as pd
from joblib import Parallel, delayed

from mne_hpc import RidgeDecoder, datasets, evaluate

DESIGNS = {"2 videos": 2, "3 videos": 3, "5 videos": 5, "12 videos": 12, "one film": 1}


def trial(design: str, seed: int) -> pd.DataFrame:
    """Evaluate one viewer, whose EOG follows new videos."""
    mne.set_log_level("warning")
    count = DESIGNS[design]
    masks = datasets.simulate_masks(count, 96 if count == 1 else 16, (4, 6), seed)
    epochs, masks = datasets.simulate_viewer(
        masks, sfreq=32, n_eeg=1, random_state=seed
    )
    result = evaluate(
        RidgeDecoder(),
        epochs.pick("eog"),
        masks,
        contributions=False,
        n_permutations=99,
        random_state=seed,
    )
    rows = {
        "score": result.summary().loc["predict", "model"],
        "gain": result.verdicts.loc["decoding"].rename({"gain": "value"}),
    }
    return (
        pd.DataFrame(rows)
        .T[["value", "low", "high"]]
        .astype(float)
        .assign(design=design)
    )


def main() -> None:
    """Print the share of intervals that cover, and their median width."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="studies for each design")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    table = pd.concat(
        Parallel(args.jobs)(
            delayed(trial)(design, seed)
            for design in DESIGNS
            for seed in range(args.count)
        )
    ).reset_index(names="figure")
    by = ["figure", "design"]
    truth = table.groupby(by)["value"].transform("mean")
    table = table.assign(
        covers=truth.between(table["low"], table["high"]),
        width=table["high"] - table["low"],
    )
    print(table.groupby(by).agg({"covers": "mean", "width": "median"}).round(3))


if __name__ == "__main__":
    main()
