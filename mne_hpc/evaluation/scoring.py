"""Tables of scores on hidden steps, and their confidence intervals."""

import numpy as np
import pandas as pd

from .. import metrics
from ..data.windows import Windows

METRICS = (
    metrics.brier,
    metrics.iou,
    metrics.presence,
    metrics.count_error,
    metrics.size_error,
    metrics.motion_error,
    metrics.false_positive,
    metrics.flicker,
    metrics.area_bias,
)
_N_RESAMPLES = 2000


class Scorer:
    """Add up scores for each subject, stimulus and step of one test set.

    Parameters
    ----------
    windows : Windows
        The test epochs, with masks.
    groups : ndarray, shape (n_epochs,)
        Each epoch's stimulus or run.
    n_steps : int
        Windows in a sequence.
    """

    def __init__(self, windows: Windows, groups: np.ndarray, n_steps: int) -> None:
        self.truth = np.asarray(windows.masks)
        self.scored = windows.hidden(n_steps)
        self.changed = metrics.scene_changes(self.truth)[self.scored]
        epoch, window = np.nonzero(self.scored)
        subjects = windows.identities.subjects
        keys = [subjects[epoch], groups[epoch], window % n_steps + 1]
        self.cells, index = pd.MultiIndex.from_arrays(keys).factorize()
        self.keys = index.set_names(["subject", "group", "step"]).to_frame(index=False)

    def totals(self, predicted: np.ndarray, brier_only: bool = False) -> pd.DataFrame:
        """Give the ``total`` and ``n`` of each metric, in all and in changed scenes."""
        labels, totals, counts = [], [], []
        for metric in METRICS[: 1 if brier_only else None]:
            values = metric(self.truth, predicted)[self.scored]
            known = np.isfinite(values)
            for scenes, kept in (("all", known), ("changed", known & self.changed)):
                labels.append((metric.__name__, scenes))
                totals.append(
                    np.bincount(self.cells[kept], values[kept], len(self.keys))
                )
                counts.append(np.bincount(self.cells[kept], minlength=len(self.keys)))
        names, scene_names = np.repeat(labels, len(self.keys), axis=0).T
        table = self.keys.iloc[np.tile(self.keys.index, len(labels))].assign(
            metric=names, scenes=scene_names, total=np.ravel(totals), n=np.ravel(counts)
        )
        return table[table["n"] > 0]


def average(totals: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Turn totals into each group's mean ``value`` over its ``n`` windows."""
    sums = totals.groupby(by, sort=False)[["total", "n"]].sum().reset_index()
    sums.insert(len(by), "value", sums.pop("total") / sums["n"])
    return sums


def resample(totals: pd.DataFrame, by: list[str], seed: int) -> pd.DataFrame:
    """Bootstrap each group's mean, drawing both subjects and stimuli anew.

    All groups share the draws, so the difference of two rows is a paired bootstrap.
    Column 0 is the estimate itself.
    """
    sums = totals.pivot_table(
        ["total", "n"], by, ["subject", "group"], "sum", fill_value=0, sort=False
    )
    rng, cells = np.random.default_rng(seed), sums["n"].columns
    weights = np.ones((_N_RESAMPLES + 1, len(cells)))
    for level in range(2):
        codes, units = pd.factorize(cells.get_level_values(level))
        shares = np.full(len(units), 1 / len(units))
        weights[1:] *= rng.multinomial(len(units), shares, _N_RESAMPLES)[:, codes]
    total, n = (sums[name][cells].to_numpy() @ weights.T for name in ("total", "n"))
    return pd.DataFrame(total / np.where(n, n, np.nan), sums.index)


def interval(draws: pd.DataFrame) -> pd.DataFrame:
    """Give each row's ``value``, and the ``low`` and ``high`` of its 95% interval."""
    low, high = np.nanpercentile(draws.to_numpy()[:, 1:], [2.5, 97.5], axis=1)
    return pd.DataFrame({"value": draws[0], "low": low, "high": high})
