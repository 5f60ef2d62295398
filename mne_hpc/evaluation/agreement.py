"""How well the signals alone tell the stimulus: the figures that the field reports."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.pipeline import Pipeline

from .. import metrics
from ..data.stretches import cut_stretches
from ..data.windows import Windows
from .controls import find_donors, with_target
from .readouts import preprocess, read_out
from .scoring import Scorer
from .study import Study

_MOST_PIXELS = 400
_LENGTHS = (1, 2, 5, 10, 20, 30)  # windows
_MOST_SEGMENTS = 1000  # windows of them, for each length and subject


def decode(model: Pipeline, windows: Windows) -> np.ndarray:
    """Predict with no cue."""
    return read_out(model, "predict", windows.without_masks())


def agreement(scorer: Scorer, test: Windows, decoded: np.ndarray) -> pd.DataFrame:
    """Add up terms whose means are each subject's correlation and AUC over time."""
    truth, decoded = (x.reshape(*x.shape[:2], -1) for x in (scorer.truth, decoded))
    if scorer.of_masks:
        some = np.random.default_rng(0).permutation(truth.shape[-1])[:_MOST_PIXELS]
        truth, decoded = truth[..., some], decoded[..., some]
    columns = [slice(None)] if scorer.of_masks else np.arange(truth.shape[-1])[:, None]
    terms = np.full((2, len(columns), *truth.shape[:2]), np.nan)
    for subject in np.unique(test.identities.subjects):
        own = scorer.scored["predict"] & (test.identities.subjects == subject)[:, None]
        for index, column in enumerate(columns):
            known = own & np.isfinite(truth[..., column]).all(-1)
            true, said = truth[known][:, column], decoded[known][:, column]
            if len(true) > 2 and np.ptp(true, axis=0).any():
                high = true > (0.5 if scorer.of_masks else _middle(true))
                terms[0, index][known] = _correlation_terms(true, said)
                terms[1, index][known] = _auc_terms(high, said)
    means = np.ma.masked_invalid(terms).mean(1).filled(np.nan)
    values = {"correlation": means[0], "auc": means[1]}
    if len(columns) > 1:
        names = test.feature_names or []
        values |= {
            f"correlation of {n}": r for n, r in zip(names, terms[0], strict=True)
        }
    tables = [scorer.add_up(own).assign(metric=name) for name, own in values.items()]
    return pd.concat(tables).assign(scenes="all", readout="predict")


def _middle(values: np.ndarray) -> float:
    """Give the median, or a little less where nothing lies above it."""
    return min(float(np.median(values)), float(values[values < values.max()].max()))


def _correlation_terms(true: np.ndarray, said: np.ndarray) -> np.ndarray:
    true, said = (x - x.mean(0, float) for x in (true, said))
    size = np.linalg.norm(true) * np.linalg.norm(said)
    return (true * said).sum(1) * len(true) / (size or np.inf)


def _auc_terms(high: np.ndarray, said: np.ndarray) -> np.ndarray:
    """Split Mann and Whitney's U, summed over the columns, among the rows."""
    count, n_high = len(high), high.sum(0)
    ranks = rankdata(said, axis=0) - (count + 1) / 2
    n_pairs = n_high @ (count - n_high)
    return 0.5 + (ranks * (high - n_high / count)).sum(1) * count / (n_pairs or np.nan)


def match_mismatch(model: Pipeline, study: Study, rows: np.ndarray) -> pd.DataFrame:
    """Count how often a segment of signals prefers its stimulus to another's."""
    test, tables = study.windows[rows], []
    for length in _LENGTHS[test.mask_bank is not None :]:  # masks come in sequences
        if length > test.shape[1]:
            break
        cut = cut_stretches(test, length)
        epoch, place = np.divmod(np.arange(len(cut)), len(cut) // len(test))
        subjects, groups = cut.identities.subjects, study.groups.labels[rows][epoch]
        times = study.times[rows][epoch] + place * length * test.window
        usable = cut.valid.mean(1)
        if cut.mask_bank is None and cut.fps:
            known = np.isfinite(np.asarray(cut.features)).any(
                -1
            )  # or else it would count as a tie
            usable = (known & cut.valid_at(cut.n_frames, cut.fps)).mean(1)
        whole = np.flatnonzero(usable >= 0.8)
        found = find_donors(subjects[whole], groups[whole], times[whole])
        most = _MOST_SEGMENTS * len(set(subjects)) // length
        some = np.random.default_rng(0).permutation(np.flatnonzero(found >= 0))[:most]
        if not len(some):
            continue
        own, donors = whole[some], whole[found[some]]
        first, second = (
            model[-1].score_samples(
                preprocess(model, with_target(cut[own], cut, shown))
            )
            for shown in (own, donors)
        )
        # The evidence is zero where a stimulus is not known.
        lead = np.where((first != 0) & (second != 0), first - second, 0).sum(1)
        table = pd.DataFrame({"subject": subjects[own], "group": groups[own]})
        table = table.assign(total=(np.sign(lead) + 1) / 2, n=1)
        sums = table.groupby(["subject", "group"], as_index=False).sum()
        tables.append(sums.assign(seconds=length * test.window))
    return pd.concat(tables) if tables else pd.DataFrame()


def courses(
    study: Study, rows: np.ndarray, scorer: Scorer, decoded: np.ndarray
) -> pd.DataFrame:
    """Add up true and decoded time courses over those who saw the same."""
    windows, truth = study.windows, scorer.truth
    valid = scorer.scored["predict"]
    names = windows.feature_names
    if scorer.of_masks:
        names, valid = ["cover", "left to right"], windows.valid[rows]
        weights = np.linspace([1, -1], [1, 1], truth.shape[-1]) / truth.shape[-1]
        truth, decoded = (x.mean(2) @ weights for x in (truth, decoded))
    if study.groups.unit in ("runs", "blocks"):  # each subject saw something else
        subjects = windows.identities.subjects
        valid = valid & (subjects[rows] == subjects[0])[:, None]
    epoch, element, series = np.nonzero(valid[..., None] & np.isfinite(truth))
    one_film = study.groups.unit == "stretches"
    table = pd.DataFrame(
        {
            "series": np.array(names, object)[series],
            "unit": study.groups.labels[rows][epoch] * (not one_film),
            "time": (np.round(study.times[rows] * scorer.rate)[epoch] + element)
            / scorer.rate,
            "true": truth[epoch, element, series],
            "decoded": decoded[epoch, element, series],
            "n": 1,
        }
    )
    return table.groupby(["series", "unit", "time"], sort=False, as_index=False).sum()


def latent_correlation(
    model: Pipeline, test: Windows, scored: np.ndarray
) -> pd.DataFrame:
    """Correlate the signals' latents with the masks', for each subject."""
    test, rows = preprocess(model, test), []
    views = [model[-1].transform(test), model[-1].encode_masks(test)]
    for subject, own in test.identities.by_subject().items():
        if (kept := scored[own]).any():
            latents = [
                np.asarray(view)[own].reshape(*kept.shape, -1)[kept] for view in views
            ]
            value = metrics.latent_correlation(*latents)
            rows.append(dict(subject=subject, value=value, n=kept.sum()))
    return pd.DataFrame(rows)
