"""The result of an evaluation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mne
import pandas as pd
from sklearn.pipeline import Pipeline

from ..data.windows import Windows
from .protocols import Split
from .readouts import READOUTS
from .scoring import average, interval, resample

_TASKS = {"predict": "decoding", "forecast": "forecasting"}


@dataclass(repr=False, eq=False)
class Evaluation:
    """Scores beside their controls, permutation tests and verdicts.

    Attributes
    ----------
    tests : DataFrame
        Each permutation test's ``gain`` in Brier score and ``p_value``.
    smallest_p : float
        The least p-value that so many stimuli and permutations allow.
    alpha : float
        The level of the verdicts.
    totals, omitted : DataFrame
        The sums for each subject and stimulus from which the tables are made.
    latent_correlation : DataFrame
        How the signals' and the masks' latents correlate, by fold and subject.
    models : list of Pipeline
        Each split's fitted steps, from the first that learns anything.
    splits : list of tuple
        Each split's ``fold``, ``train`` and ``test``.
    examples : Windows
        The first test epochs of the first split, for figures.
    settings : dict
        What was evaluated, and how.
    seed : int
        Seeds the confidence intervals.
    """

    tests: pd.DataFrame
    smallest_p: float
    alpha: float
    totals: pd.DataFrame
    omitted: pd.DataFrame
    latent_correlation: pd.DataFrame
    models: list[Pipeline]
    splits: list[Split]
    examples: Windows
    settings: dict[str, Any]
    seed: int

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Mean ``value`` over ``n`` hidden windows, in a tidy table.

        There is a row for each ``fold``, ``subject``, ``step``, ``readout``, ``model``,
        ``scenes`` (all or changed) and ``metric``.
        """
        by = ["fold", "subject", "step", "readout", "model", "scenes", "metric"]
        return average(self.totals, by)

    @property
    def p_value(self) -> float:
        """The permutation test of ``predict``'s Brier score on hidden steps."""
        return float(self.tests["p_value"]["predict", ""])

    @property
    def forecast_p_value(self) -> float:
        """The same test of ``forecast``; NaN if the preprocessing may see ahead."""
        if self.settings["look_ahead"]:
            return float("nan")
        return float(self.tests["p_value"]["forecast", ""])

    def summary(
        self, metric: str = "brier", scenes: str = "all", by_step: bool = False
    ) -> pd.DataFrame:
        """Give one metric for the model and its controls, with 95% intervals.

        Parameters
        ----------
        metric : str
            The name of a function in :mod:`mne_hpc.metrics`.
        scenes : "all" | "changed"
            Which hidden steps count.
        by_step : bool
            Whether to keep the steps apart.

        Returns
        -------
        DataFrame
            ``value``, ``low`` and ``high`` for each readout and model. The intervals
            resample both stimuli and subjects.
        """
        return interval(self._draws(metric, scenes, ["step"] if by_step else []))

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """For ``"decoding"`` and ``"forecasting"``, whether the signals help.

        ``helps`` is true if ``p_value`` is at most ``alpha`` and the interval (``low``,
        ``high``) of the ``gain`` over the model without signals lies above 0.
        """
        draws = self._draws("brier", "all", [])
        gains = draws.xs("no signals", level="model") - draws.xs("model", level="model")
        table = interval(gains.loc[list(READOUTS)]).rename(columns={"value": "gain"})
        table["p_value"] = [self.p_value, self.forecast_p_value]
        table["helps"] = (table["p_value"] <= self.alpha) & (table["low"] > 0)
        return table.rename(_TASKS).rename_axis("task")

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        if self.smallest_p > self.alpha:
            return (
                f"No verdict: with so few {self.settings['unit']} to swap, or so few "
                f"permutations, p cannot fall below {self.smallest_p:.2g}, so "
                "significance is impossible."
            )
        clauses = []
        for readout, row in zip(READOUTS, self.verdicts.itertuples(), strict=True):
            evidence = f"p = {row.p_value:.2g}"
            brier = self._brier[readout]
            if not row.helps and row.p_value <= self.alpha:
                evidence += ", but no clear gain over a model without them"
            elif row.helps and brier["copy the cue"] < brier["model"]:
                evidence += ", though copying the cue does better"
            claim = "help" if row.helps else "are not shown to help"
            clauses.append(f"{claim} {row.Index} ({evidence})")
        signals = "simulated signals" if self.settings["simulated"] else "signals"
        if reason := self.settings["look_ahead"]:
            return (
                f"The {signals} {clauses[0]}. The forecast gets no verdict, since it "
                f"may see the future: {reason}."
            )
        return f"The {signals} {clauses[0]} and {clauses[1]}."

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """What each channel ``type`` and each ``channel`` brings to decoding.

        ``alone`` is the gain in Brier score over mismatched signals of a model fitted
        on it alone (for a single channel, RidgeDecoder), and its ``p_value`` is
        corrected over the family. ``unique``, with its interval ``low`` to ``high``,
        is what the full model loses without it.
        """
        if self.omitted.empty:
            raise ValueError("The evaluation was run with contributions=False.")
        full = self.totals.query("model == 'model' and readout == 'predict'")
        both = pd.concat([full.assign(family="", name=""), self.omitted])
        both = both.query("metric == 'brier' and scenes == 'all'")
        draws = resample(both, ["family", "name"], self.seed)
        unique = interval(draws - draws.loc["", ""]).rename(columns={"value": "unique"})
        table = self.tests.rename(columns={"gain": "alone"}).join(unique, how="inner")
        return table.assign(significant=table["p_value"] <= self.alpha)

    def report(self, title: str = "Hybrid predictive coding") -> mne.Report:
        """Gather the verdict, tables, figures, settings and versions.

        Parameters
        ----------
        title : str
            The report's title.

        Returns
        -------
        mne.Report
        """
        from .report import make_report  # loads matplotlib

        return make_report(self, title)

    @cached_property
    def _brier(self) -> pd.Series:
        return self.summary()["value"]

    def _draws(self, metric: str, scenes: str, extra: list[str]) -> pd.DataFrame:
        totals = self.totals
        chosen = totals[(totals["metric"] == metric) & (totals["scenes"] == scenes)]
        if chosen.empty:
            raise ValueError(
                f"There are no scores for {metric=} and {scenes=}. The metrics are "
                f"{totals['metric'].unique().tolist()}."
            )
        return resample(chosen, ["readout", "model", *extra], self.seed)

    def brier_table(self) -> pd.DataFrame:
        """Give the Brier scores and their intervals as text, a column a readout."""
        summary = self.summary()
        cells = summary.apply(
            lambda row: "{:.4f} [{:.4f}, {:.4f}]".format(*row), axis=1
        )
        return pd.DataFrame({r: cells[r] for r in READOUTS}).rename_axis(None)

    def __repr__(self) -> str:
        """Show the Brier scores and the verdict."""
        heading = (
            "Brier score on hidden steps [95% interval]; lower is better\n"
            "{n_subjects} subject(s), {n_units} {unit}, {n_folds} fold(s): {protocol}"
        ).format_map(self.settings)
        if (share := self.settings["share_permuted"]) < 1:
            heading += f"\nThe permutation test could use {share:.0%} of the epochs."
        return f"{heading}\n{self.brier_table().to_string()}\n{self.verdict}"
