"""Splits that keep each stimulus on one side."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from sklearn.model_selection import BaseCrossValidator, GroupKFold, check_cv

from .braindecode import is_braindecode
from .cutting import join_metadata, list_epochs
from .features import check_features
from .masks import check_masks, digest_masks, name_by_masks
from .sources import identify_stimuli, is_picture, stimulus_onsets
from .windows import Windows

_N_BLOCKS = 20


class Groups(NamedTuple):
    """A label for each epoch, and what the labels stand for."""

    labels: np.ndarray
    unit: str


def find_groups(metadata: pd.DataFrame, n_blocks: int = _N_BLOCKS) -> Groups:
    """Label the epochs that must stay on one side of a split.

    Parameters
    ----------
    metadata : DataFrame
        One row an epoch.
    n_blocks : int
        How many contiguous blocks to make when the metadata tell nothing apart.

    Returns
    -------
    Groups
        In order of preference: ``"stimuli"``; ``"stretches"`` of a single video;
        ``"runs"``, where the same pictures repeat or no stimulus is named; and
        ``"blocks"`` of consecutive epochs.
    """
    if "stimulus" in metadata:
        epochs = identify_stimuli(metadata)
        linked = DisjointSet(stimulus for epoch in epochs for stimulus in epoch)
        for first, *others in epochs:
            for other in others:
                linked.merge(first, other)
        labels = pd.factorize(np.array([linked[next(iter(e))] for e in epochs]))[0]
        pictures = all(
            pd.api.types.is_list_like(entry) or is_picture(entry)
            for entry in metadata["stimulus"]
        )
        if not pictures and labels.max() == 0 and "stimulus_onset" in metadata:
            # By time in the video, so that all subjects are split alike.
            ranks = np.unique(stimulus_onsets(metadata), return_inverse=True)[1]
            return Groups(_blocks(ranks, n_blocks), "stretches")
        if not pictures or np.bincount(labels).max() < len(labels) / 2:
            return Groups(labels, "stimuli")
    if "run" in metadata and metadata["run"].nunique() > 1:
        return Groups(pd.factorize(metadata["run"], use_na_sentinel=False)[0], "runs")
    # Within each subject, since subjects tend to see the same things in the same order.
    subjects = pd.Series(metadata.get("subject", np.zeros(len(metadata))))
    ranks = subjects.groupby(subjects, dropna=False).cumcount().to_numpy()
    return Groups(_blocks(ranks, n_blocks), "blocks")


def _blocks(ranks: np.ndarray, n_blocks: int) -> np.ndarray:
    n_ranks = ranks.max() + 1
    return ranks * min(n_blocks, n_ranks) // n_ranks


class StimulusKFold(BaseCrossValidator):
    """K-fold cross-validation that keeps each video on one side.

    It reads the metadata, so it needs no ``groups``. A video is held out for all
    subjects at once. Where the same pictures repeat throughout it holds out runs, and
    without metadata it holds out contiguous blocks of epochs.

    Parameters
    ----------
    n_splits : int
        Number of folds.
    shuffle : bool
        Whether to deal the stimuli to the folds at random.
    random_state : int | None
        Seed of the shuffle.
    """

    def __init__(
        self, n_splits: int = 5, shuffle: bool = False, random_state: int | None = None
    ) -> None:
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Give the number of folds."""
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Generate the folds.

        Parameters
        ----------
        X : mne.Epochs | Windows | ndarray
            The epochs, or a list of one-epoch Epochs.
        y : array-like | None
            Masks or features tell the videos apart where the metadata do not.
        groups : None
            Ignored.

        Yields
        ------
        train, test : ndarray of int
            Positions of epochs.
        """
        metadata = _metadata(X)
        if np.ndim(y) in (3, 4) and len(y) == len(metadata):
            checked = check_masks(y) if np.ndim(y) == 4 else check_features(y)
            metadata = name_by_masks(metadata, digest_masks(checked))
        labels, unit = find_groups(metadata, self.n_splits)
        if labels.max() + 1 < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need as many {unit}, but the epochs have only "
                f"{labels.max() + 1}."
            )
        folds = GroupKFold(
            self.n_splits, shuffle=self.shuffle, random_state=self.random_state
        )
        yield from folds.split(labels, groups=labels)


def _metadata(X: Any) -> pd.DataFrame:
    if isinstance(X, Windows):
        return X.metadata
    if isinstance(X, np.ndarray):
        return pd.DataFrame(index=range(len(X)))
    metadata = join_metadata(list_epochs(X))
    if is_braindecode(X) or len(metadata) != len(X):
        raise ValueError(
            "scikit-learn cannot split a list of several subjects' Epochs, or a "
            "Braindecode data set, by stimulus. Join them first, with "
            "WindowEpocher().transform."
        )
    return metadata


def split_with_groups(cv: Any, windows: Windows, labels: np.ndarray) -> list[Any]:
    """Run a user's splitter, whether or not it wants groups."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        return list(check_cv(cv).split(windows, groups=labels))


def usable_rows(windows: Windows) -> np.ndarray:
    """List the epochs that have a valid window and a good channel."""
    rows = np.flatnonzero(windows.valid.any(1) & windows.good.any(1))
    if not len(rows):
        raise ValueError(
            "Nothing is left to train on: all windows or channels are bad."
        )
    return rows


class Holdout(NamedTuple):
    """The epochs to train on and to validate on.

    With a ``border``, they are the same epochs, and validation starts at that window.
    """

    train: np.ndarray
    valid: np.ndarray
    border: int | None = None


def _scorable(windows: Windows, n_steps: int) -> np.ndarray:
    """Mark the hidden, valid windows of which a mask or some feature is known."""
    scorable = windows.hidden(n_steps)
    if windows.mask_bank is None and windows.features is not None and windows.fps:
        epoch, frame = np.nonzero(np.isfinite(windows.features).any(-1))
        window = (frame / windows.fps / windows.window + 1e-6).astype(int)
        known = np.zeros_like(scorable)
        known[epoch, window.clip(max=windows.shape[1] - 1)] = True
        return scorable & known if (scorable & known).any() else windows.valid & known
    return scorable


def split_validation(
    windows: Windows,
    train_split: Any,
    seed: int,
    n_steps: int,
    used: np.ndarray | None = None,
    groups: Any = None,
) -> Holdout:
    """Choose what to validate on.

    Parameters
    ----------
    windows : Windows
    train_split : float | splitter | None
        A share of the stimuli, or a splitter whose first split is taken.
    seed : int
    n_steps : int
        Windows in a sequence.
    used : ndarray of bool, shape (n_epochs,) | None
        Epochs that were trained on before. Their stimuli are not held out.
    groups : array-like, shape (n_epochs,) | None
        For a splitter, in place of the stimuli.

    Returns
    -------
    Holdout
    """
    rows = usable_rows(windows)
    if not train_split:
        return Holdout(rows, rows[:0])
    labels, unit = find_groups(windows.metadata)
    scorable = _scorable(windows, n_steps)
    spent = np.isin(labels, [] if used is None else labels[used])
    spent |= ~np.isin(labels, labels[scorable.any(1)])
    if hasattr(train_split, "split"):
        groups = labels if groups is None else groups
        train, valid = split_with_groups(train_split, windows, groups)[0]
        if unit == "stimuli" and np.isin(labels[valid], labels[train]).any():
            raise ValueError("train_split puts a stimulus on both sides. Give a share.")
        train, valid = np.append(train, valid[spent[valid]]), valid[~spent[valid]]
        return Holdout(np.intersect1d(train, rows), np.intersect1d(valid, rows))
    if not (isinstance(train_split, float) and 0 < train_split < 1):
        raise ValueError(
            "train_split must be a share between 0 and 1, a scikit-learn splitter or "
            f"None, got {train_split!r}."
        )
    units = np.random.default_rng(seed).permutation(np.unique(labels[rows]))
    if len(units) > 1:
        count = np.clip(round(train_split * len(units)), 1, len(units) - 1)
        held_out = np.isin(labels[rows], units[~np.isin(units, labels[spent])][:count])
        return Holdout(rows[~held_out], rows[held_out])
    # One long viewing: its last sequences stand in for unseen stimuli.
    border = int((1 - train_split) * windows.shape[1] / n_steps) * n_steps
    if not spent.any() and all(x.any() for x in np.split(scorable, [border], axis=1)):
        return Holdout(rows, rows, border)
    warnings.warn(
        f"Too few {unit} to hold one out: training runs without validation or early "
        "stopping.",
        stacklevel=4,
    )
    return Holdout(rows, rows[:0])
