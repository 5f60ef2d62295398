"""A permutation test that swaps whole videos' signals.

A fold's model is fixed, so its error for every pairing of one video's signals with
another's masks can be tabulated once. A permutation's error is then a sum of entries.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import gmean

from ..data.splits import Groups
from ..data.windows import Windows

_MAX_STRATUM = 12  # the table's cost grows with its square


@dataclass(frozen=True)
class Exchange:
    """What may be swapped with what in one fold.

    Attributes
    ----------
    table : DataFrame
        The fold's test epochs, by position, with their ``subject``, ``time`` in the
        trial, ``stratum`` and ``unit`` (a video, or an epoch within a run). Epochs with
        the same ``slot`` take each other's place; those that are not ``used`` have no
        partner in some unit of their stratum.
    sizes : list of int
        Units in each stratum. Only the units of one stratum are swapped.
    """

    table: pd.DataFrame
    sizes: list[int]

    @classmethod
    def of(cls, windows: Windows, groups: Groups, test: np.ndarray) -> "Exchange":
        """Lay out a fold's test epochs."""
        table = pd.DataFrame(
            {"subject": windows.identities.subjects, "group": groups.labels}
        )
        if groups.unit == "stimuli":
            table["time"], table["item"] = (
                _times(windows, groups.labels),
                table["group"],
            )
            table["repeat"] = table.groupby(["subject", "group", "time"]).cumcount()
            table["slot"] = table.groupby(["subject", "repeat", "time"]).ngroup()
        else:
            table["time"], table["item"] = 0, table.index
            table["slot"] = table.groupby(["subject", "group"]).ngroup()
        table = table.iloc[np.sort(test)].assign(stratum=0, unit=0, used=False)
        slots = table.groupby("item")["slot"].agg(frozenset).to_dict()
        sizes: list[int] = []
        for items, shared in _strata(slots):
            rows = table["item"].isin(items)
            table.loc[rows, "stratum"] = len(sizes)
            table.loc[rows, "unit"] = np.searchsorted(items, table["item"][rows])
            table.loc[rows, "used"] = table["slot"][rows].isin(shared) & (
                len(items) > 1
            )
            sizes.append(len(items))
        return cls(table, sizes)

    def pairings(
        self, test: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, tuple]]:
        """Yield epochs for signals, epochs for masks, and their cells in the table."""
        used = self.table.loc[test].query("used")
        places = pd.MultiIndex.from_frame(used[["stratum", "unit", "slot"]])
        for other in range(max(self.sizes)):
            part = used[np.take(self.sizes, used["stratum"]) > other]
            if len(part):
                wanted = part[["stratum", "unit", "slot"]].assign(unit=other)
                partners = used.index[
                    places.get_indexer(pd.MultiIndex.from_frame(wanted))
                ]
                cells = part["stratum"].to_numpy(), part["unit"].to_numpy(), other
                yield part.index.to_numpy(), partners.to_numpy(), cells

    def mismatch(self, test: np.ndarray) -> np.ndarray:
        """Give each epoch one of its subject's from another unit, or -1 if none."""
        donors = pd.Series(-1, test)
        for _, part in self.table.loc[test].groupby("subject"):
            units = [unit.sort_values("time").index for _, unit in part.groupby("item")]
            if len(units) > 1:
                for rows, others in zip(units, [*units[1:], units[0]], strict=True):
                    donors[rows] = np.resize(others, len(rows))
        return donors.to_numpy()

    def empty_table(self) -> np.ndarray:
        """Make zeros of shape (n_strata, signals' unit, masks' unit)."""
        return np.zeros((len(self.sizes), max(self.sizes), max(self.sizes)))

    def errors(
        self, tables: np.ndarray, n_permutations: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Add up each of several tables under each permutation, the true one first.

        All permutations are used if there are few enough.
        """
        if math.prod(map(math.factorial, self.sizes)) <= n_permutations + 1:
            every = itertools.product(
                *(itertools.permutations(range(n)) for n in self.sizes)
            )
            orders = [np.array(stratum) for stratum in zip(*every, strict=True)]
        else:
            orders = [
                np.tile(np.arange(n), (n_permutations + 1, 1)) for n in self.sizes
            ]
            for order in orders:
                order[1:] = rng.permuted(order[1:], axis=1)
        sums = [
            tables[:, stratum, np.arange(order.shape[1]), order].sum(-1)
            for stratum, order in enumerate(orders)
        ]
        return np.sum(sums, axis=0)


def _times(windows: Windows, videos: np.ndarray) -> np.ndarray:
    """Give each epoch's time since its viewing began, in windows."""
    identities = windows.identities
    times = pd.Series(identities.viewing_times).fillna(pd.Series(identities.onsets))
    if times.isna().any():
        return times.groupby([identities.subjects, videos]).cumcount().to_numpy()
    if np.isnan(identities.viewing_times).any():
        first, last = (times.groupby(videos).transform(end) for end in ("min", "max"))
        if np.ptp(last - first) < windows.window:  # excerpts of one length, as in DEAP
            times -= first
    return np.round((times.to_numpy(float) + windows.starts) / windows.window).astype(
        int
    )


def _strata(
    slots: dict[int, frozenset[int]],
) -> Iterator[tuple[list[int], frozenset[int]]]:
    """Gather units into sets that share many slots. Yield each with its shared slots.

    A slot that some unit lacks would pair up under the true order and not under
    others, and so let a drift or a subject's identity pass for an effect.
    """
    while slots:
        items = [max(slots, key=lambda item: len(slots[item]))]
        shared = [slots[items[0]]]
        while len(items) < min(_MAX_STRATUM, len(slots)):
            overlaps = {
                k: len(own & shared[-1]) for k, own in slots.items() if k not in items
            }
            items.append(max(overlaps, key=overlaps.__getitem__))
            shared.append(shared[-1] & slots[items[-1]])
        # More slots give a steadier test, and more units give more permutations.
        worth = [len(own) * math.lgamma(n + 2) for n, own in enumerate(shared)]
        size = int(np.argmax(worth)) + 1
        yield sorted(items[:size]), shared[size - 1]
        slots = {k: own for k, own in slots.items() if k not in items[:size]}


def family_p_values(errors: np.ndarray) -> np.ndarray:
    """Test each row of (n_tests, n_permutations), corrected by the largest gain."""
    mean, spread = errors.mean(1, keepdims=True), errors.std(1, keepdims=True)
    # A model that ignores the signals differs between permutations by rounding alone.
    gains = (mean - errors) / np.where(spread > 1e-6 * mean, spread, np.inf)
    return (gains.max(0) >= gains[:, :1] - 1e-9).mean(1)


def combine(p_values: np.ndarray) -> np.ndarray:
    """Merge folds' p-values along the first axis, whatever their dependence.

    e times their geometric mean is a valid p-value (Vovk & Wang, 2020).
    """
    return np.minimum(1, gmean(p_values, axis=0) * (math.e if len(p_values) > 1 else 1))
