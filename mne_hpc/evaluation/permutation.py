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

from ..model_selection import Groups
from ..stimuli.sources import stimulus_onsets

_MAX_STRATUM = 12  # the table's cost grows with its square


@dataclass(frozen=True)
class Exchange:
    """What may be swapped with what in one fold.

    Attributes
    ----------
    table : DataFrame
        The fold's test epochs, by position, with their ``stratum``, ``unit`` (a video,
        or an epoch within a run) and ``rank`` in time within the unit.
    sizes : list of int
        Units in each stratum. Only the units of one stratum are swapped.
    """

    table: pd.DataFrame
    sizes: list[int]

    @classmethod
    def of(cls, metadata: pd.DataFrame, groups: Groups, test: np.ndarray) -> "Exchange":
        """Lay out a fold's test epochs."""
        columns = {"subject": metadata["subject"], "group": groups.labels}
        table = pd.DataFrame(columns).assign(onset=stimulus_onsets(metadata))
        table = table.iloc[np.sort(test)].copy()
        if groups.unit == "stimuli":
            table["repeat"] = table.groupby(["subject", "group", "onset"]).cumcount()
            in_time = table.sort_values(["repeat", "onset"])
            table["rank"] = in_time.groupby(["subject", "group"]).cumcount()
            table["item"], table["pool"] = table["group"], 0
        else:
            table["item"], table["rank"] = table.index, 0
            table["pool"] = table.groupby(["subject", "group"]).ngroup()
        sizes: list[int] = []
        for _, pool in table.groupby("pool"):
            items = np.unique(pool["item"])
            for stratum in np.array_split(items, math.ceil(len(items) / _MAX_STRATUM)):
                rows = pool.index[pool["item"].isin(stratum)]
                table.loc[rows, "stratum"] = len(sizes)
                table.loc[rows, "unit"] = np.searchsorted(stratum, pool["item"][rows])
                sizes.append(len(stratum))
        table = table[["subject", "stratum", "unit", "rank"]]
        return cls(table.astype({"stratum": int, "unit": int}), sizes)

    def pairings(
        self, test: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, tuple]]:
        """Yield epochs for signals, epochs for masks, and their cells in the table.

        Only times that all videos of a stratum reach take part, so that every
        permutation adds up the same signals.
        """
        own, anyone = {}, {}
        for row, subject, *place in self.table.itertuples():
            own[subject, *place] = anyone[*place,] = row
        reach = (
            self.table.groupby(["stratum", "unit"])["rank"]
            .max()
            .groupby("stratum")
            .min()
        )
        used = self.table.loc[test]
        used = used[used["rank"].to_numpy() <= reach[used["stratum"]].to_numpy()]
        for other in range(max(self.sizes)):
            part = used[np.take(self.sizes, used["stratum"]) > other]
            partners = [
                own.get((subject, stratum, other, rank), anyone[stratum, other, rank])
                for _, subject, stratum, _, rank in part.itertuples()
            ]
            if partners:
                cells = part["stratum"].to_numpy(), part["unit"].to_numpy(), other
                yield part.index.to_numpy(), np.array(partners), cells

    def mismatch(self, test: np.ndarray) -> np.ndarray:
        """Give each epoch one of its subject's from another unit, or -1 if none."""
        donors = pd.Series(-1, test)
        for _, part in self.table.loc[test].groupby(["subject", "stratum"]):
            units = [unit.sort_values("rank").index for _, unit in part.groupby("unit")]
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
