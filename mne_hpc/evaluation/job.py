"""The work on one split: fit the model and its controls, and test them."""

from dataclasses import dataclass, field, replace

import mne
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from .. import metrics
from ..data.windows import Windows
from ..estimator.ridge import RidgeDecoder
from ..models.devices import one_thread
from .permutation import Exchange
from .protocols import Split
from .readouts import READOUTS, preprocess, read_out
from .scoring import Scorer


@dataclass
class Outcome:
    """What one split yields.

    Attributes
    ----------
    model : Pipeline
        The fitted model.
    totals : list of DataFrame
        Sums of scores, labelled by ``model`` and ``readout``.
    omitted : list of DataFrame
        Sums of Brier scores without the channels of a ``name``.
    tables : dict
        Errors for each pairing of signals and masks, by family and name.
    n_windows : int
        Windows that each permutation adds up.
    correlations : list of DataFrame
        The correlation of the views' latents, for each subject.
    """

    model: Pipeline
    totals: list[pd.DataFrame] = field(default_factory=list)
    omitted: list[pd.DataFrame] = field(default_factory=list)
    tables: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    n_windows: int = 0
    correlations: list[pd.DataFrame] = field(default_factory=list)


@dataclass
class Job:
    """One split's work, which a worker runs by calling it."""

    pipeline: Pipeline
    windows: Windows
    groups: np.ndarray
    split: Split
    exchange: Exchange
    contributions: bool
    seed: int

    def __call__(self) -> Outcome:
        """Fit and test. One thread keeps the result the same on every backend."""
        with one_thread(), mne.use_log_level("warning"):
            train, test = self.windows[self.split.train], self.windows[self.split.test]
            self.n_steps = self.pipeline[-1].n_steps
            self.scorer = Scorer(test, self.groups[self.split.test], self.n_steps)
            self.pairings = list(self.exchange.pairings(self.split.test))
            outcome = Outcome(clone(self.pipeline).fit(train))
            self._score(outcome, train, test)
            for readout in READOUTS:
                outcome.tables[readout, ""] = self._table(outcome.model, readout, test)
            if self.pairings:
                scored = self.windows.hidden(self.n_steps)
                outcome.n_windows = scored[self.pairings[0][0]].sum()
            if hasattr(outcome.model[-1], "encode_masks"):
                self._correlate(outcome, test)
            if self.contributions:
                self._attribute(outcome, train, test)
        return outcome

    def _ridge(self) -> Pipeline:
        use_cue = self.pipeline[-1].use_cue
        return Pipeline([("ridge", RidgeDecoder(self.n_steps, use_cue=use_cue))])

    def _score(self, outcome: Outcome, train: Windows, test: Windows) -> None:
        self.blind = clone(self.pipeline)
        self.blind[-1].set_params(use_signals=False)
        cases = {
            "model": (outcome.model, test),
            "no signals": (self.blind.fit(train), test),
            "ridge": (self._ridge().fit(train), test),
            "mismatched signals": (outcome.model, self._mismatched(test)),
            "noise": (outcome.model, _as_noise(test, self.seed)),
        }
        for name, (model, windows) in cases.items():
            for readout in READOUTS:
                totals = self.scorer.totals(read_out(model, readout, windows))
                outcome.totals.append(totals.assign(model=name, readout=readout))
        truth = self.scorer.truth
        cues = truth[:, :: self.n_steps].repeat(self.n_steps, axis=1)[
            :, : test.shape[1]
        ]
        mean = np.broadcast_to(train.mean_mask(), truth.shape)
        for name, predicted in (("copy the cue", cues), ("mean mask", mean)):
            totals = self.scorer.totals(predicted)
            outcome.totals += [totals.assign(model=name, readout=r) for r in READOUTS]

    def _mismatched(self, test: Windows) -> Windows:
        donors = self.exchange.mismatch(self.split.test)
        # A stimulus that is alone in its fold borrows from the training epochs.
        spare = np.resize(self.split.train, len(donors))
        other = self.windows[np.where(donors < 0, spare, donors)]
        return replace(other, mask_index=test.mask_index)

    def _table(self, model: Pipeline, readout: str, test: Windows) -> np.ndarray:
        """Add up the Brier scores of each unit's signals on each unit's masks."""
        assert self.windows.mask_index is not None
        table, positions = self.exchange.empty_table(), pd.Index(self.split.test)
        for signals, masks, cells in self.pairings:
            own = test[positions.get_indexer(signals)]
            paired = replace(own, mask_index=self.windows.mask_index[masks])
            predicted = read_out(model, readout, paired)
            errors = metrics.brier(np.asarray(paired.masks), predicted)
            np.add.at(table, cells, (errors * own.hidden(self.n_steps)).sum(1, float))
        return table

    def _correlate(self, outcome: Outcome, test: Windows) -> None:
        model, test = outcome.model[-1], preprocess(outcome.model, test)
        views = [model.transform(test), model.encode_masks(test)]
        for subject, own in test.identities.by_subject().items():
            scored = self.scorer.scored[own]
            if scored.any():
                latents = [
                    view[own].reshape(*scored.shape, -1)[scored] for view in views
                ]
                value = metrics.latent_correlation(*latents)
                row = dict(subject=subject, value=value, n=scored.sum())
                outcome.correlations.append(pd.DataFrame([row]))

    def _attribute(self, outcome: Outcome, train: Windows, test: Windows) -> None:
        """Test each channel type and each channel alone, and leave each one out."""
        names = np.array(test.info.ch_names)
        types = np.array(test.info.get_channel_types())
        usable = ~np.isin(names, self.windows.info["bads"])
        sets = {("type", kind): usable & (types == kind) for kind in types[usable]}
        sets |= {("channel", name): names == name for name in names[usable]}
        varies = np.ptp(train.data, axis=-1).any((0, 1))
        for (family, name), chosen in sets.items():
            rest = usable & varies & ~chosen
            if family == "channel":
                data = test.data * ~chosen[:, None]
                without = replace(test, data=data, good=test.good & ~chosen)
                predicted = read_out(outcome.model, "predict", without)
            elif rest.any():  # too large a loss for a model that was not trained for it
                others = np.flatnonzero(rest).tolist()
                model = clone(self.pipeline).fit(train.pick(others))
                predicted = read_out(model, "predict", test.pick(others))
            else:
                predicted = read_out(self.blind, "predict", test)
            totals = self.scorer.totals(predicted, brier_only=True)
            outcome.omitted.append(totals.assign(family=family, name=name))

            picks = np.flatnonzero(chosen).tolist()
            if family == "type" and (chosen == usable).all():
                table = outcome.tables["predict", ""]
            elif not varies[picks].any():
                table = self.exchange.empty_table()
            else:
                alone = clone(self.pipeline) if family == "type" else self._ridge()
                alone.fit(train.pick(picks))
                table = self._table(alone, "predict", test.pick(picks))
            outcome.tables[family, name] = table


def _as_noise(windows: Windows, seed: int) -> Windows:
    """Swap the signals for white noise of each subject's typical offset and size."""
    data = np.random.default_rng(seed).standard_normal(windows.shape, np.float32)
    offsets, spreads = windows.data.mean(-1), windows.data.std(-1)
    for own in windows.identities.by_subject().values():
        valid = windows.valid[own]
        if valid.any():
            offset, spread = (
                np.median(x[own][valid], 0)[:, None] for x in (offsets, spreads)
            )
            data[own] = data[own] * spread + offset
    return replace(windows, data=data)
