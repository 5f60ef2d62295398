"""Which epochs each model is trained and tested on."""

from typing import Any, NamedTuple

import numpy as np

from ..data.splits import Groups, StimulusKFold, find_groups, split_with_groups
from ..data.windows import Windows

PROTOCOLS = {
    "pooled": "one model for all subjects",
    "within": "one model for each subject",
    "across": "unseen subjects",
}
_CAVEAT = "(stimuli may repeat; the test assumes that their order was random)"
HELD_OUT = {
    "stimuli": "unseen stimuli",
    "runs": f"held-out runs {_CAVEAT}",
    "blocks": f"held-out epochs {_CAVEAT}",
}
_VIDEOS_PER_FOLD = 6  # fewer allow too few permutations
_MAX_FOLDS, _SUBJECT_FOLDS = 5, 4


class Split(NamedTuple):
    """The epochs of one model. Splits of one fold hold out the same stimuli."""

    fold: int
    train: np.ndarray
    test: np.ndarray


def make_splits(
    windows: Windows, protocol: str, cv: Any, seed: int
) -> tuple[list[Split], Groups]:
    """List the splits, and say what they hold out."""
    if protocol not in PROTOCOLS:
        raise ValueError(
            f"protocol must be one of {list(PROTOCOLS)}, got {protocol!r}."
        )
    counted = isinstance(cv, int | np.integer)
    groups = find_groups(windows.identities, int(cv) if counted else _MAX_FOLDS)
    n_groups = groups.labels.max() + 1
    if groups.unit == "stretches" or n_groups < 2:
        raise ValueError("Testing on unseen videos takes at least two videos.")
    if cv is None:
        enough = n_groups // _VIDEOS_PER_FOLD if groups.unit == "stimuli" else n_groups
        cv = int(np.clip(enough, 2, _MAX_FOLDS))
    if isinstance(cv, int | np.integer):
        cv = StimulusKFold(int(cv), shuffle=True, random_state=seed)
    folds = split_with_groups(cv, windows, groups.labels)

    names, subjects = np.unique(windows.identities.subjects, return_inverse=True)
    if protocol == "across" and len(names) < 2:
        raise ValueError(
            "protocol='across' needs two subjects in the column 'subject'."
        )
    teams = {
        "pooled": 0 * subjects,
        "within": subjects,
        "across": subjects % _SUBJECT_FOLDS,
    }[protocol]
    splits = []
    for fold, sides in enumerate(folds, start=1):
        train, test = (np.arange(len(windows))[side] for side in sides)
        _refuse_leak(windows, groups, train, test, fold)
        for team in np.unique(teams[test]):
            own = train[(teams[train] == team) != (protocol == "across")]
            if not windows.valid[own].any():
                raise ValueError(
                    f"Fold {fold} leaves no valid window to train on for subjects "
                    f"{names[np.unique(subjects[teams == team])].tolist()}."
                )
            splits.append(Split(fold, own, test[teams[test] == team]))
    return splits, groups


def _refuse_leak(
    windows: Windows, groups: Groups, train: np.ndarray, test: np.ndarray, fold: int
) -> None:
    # The edges of blocks are arbitrary, so any split of the epochs will do.
    if groups.unit == "blocks":
        shared = np.intersect1d(train, test)
    else:
        shared = test[np.isin(groups.labels[test], groups.labels[train])]
    if len(shared):
        column = {"stimuli": "stimulus", "runs": "run"}.get(groups.unit)
        value = f"of epoch {shared[0]}" if column else shared[0]
        if groups.unit == "stimuli":
            value = windows.identities.name(shared[0])
        raise ValueError(
            f"Fold {fold} of cv puts {column or 'epoch'} {value} on both sides. Give a "
            "number of folds, or a splitter such as StimulusKFold."
        )
