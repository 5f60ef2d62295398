"""Which epochs each model is trained and tested on."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from ..model_selection import Groups, StimulusKFold, find_groups
from ..windows import Windows

PROTOCOLS = {
    "pooled": "one model for all subjects",
    "within": "one model for each subject",
    "across": "unseen subjects",
}
HELD_OUT = {
    "stimuli": "unseen stimuli",
    "runs": "held-out runs (stimuli may repeat)",
    "blocks": "held-out blocks of epochs (stimuli may repeat)",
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
    groups = find_groups(windows.metadata, cv if isinstance(cv, int) else _MAX_FOLDS)
    n_groups = groups.labels.max() + 1
    if groups.unit == "stretches" or n_groups < 2:
        raise ValueError("Testing on unseen videos takes at least two videos.")
    if cv is None:
        enough = n_groups // _VIDEOS_PER_FOLD if groups.unit == "stimuli" else n_groups
        cv = int(np.clip(enough, 2, _MAX_FOLDS))
    if isinstance(cv, int | np.integer):
        cv = StimulusKFold(int(cv), shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        folds = list(check_cv(cv).split(windows, groups=groups.labels))

    names, subjects = np.unique(windows.metadata["subject"], return_inverse=True)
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
            if not len(own):
                raise ValueError(
                    f"Fold {fold} leaves no epoch to train on for subjects "
                    f"{names[np.unique(subjects[teams == team])].tolist()}."
                )
            splits.append(Split(fold, own, test[teams[test] == team]))
    return splits, groups


def _refuse_leak(
    windows: Windows, groups: Groups, train: np.ndarray, test: np.ndarray, fold: int
) -> None:
    if (
        groups.unit == "blocks"
    ):  # their edges are arbitrary, so any split of epochs does
        shared = np.intersect1d(train, test)
    else:
        shared = test[np.isin(groups.labels[test], groups.labels[train])]
    if len(shared):
        column = {"stimuli": "stimulus", "runs": "run"}.get(groups.unit)
        value = windows.metadata[column].iloc[shared[0]] if column else shared[0]
        raise ValueError(
            f"Fold {fold} of cv puts {column or 'epoch'} {value} on both sides. Give a "
            "number of folds, or a splitter such as StimulusKFold."
        )
