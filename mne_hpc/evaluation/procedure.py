"""Run an evaluation."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import check_random_state

from ..data.reading import read_training_data
from ..data.stateless import StatelessTransformer
from ..data.windows import Windows
from ..progress import progress
from .job import Job, Outcome
from .permutation import Exchange, combine, family_p_values
from .protocols import HELD_OUT, PROTOCOLS, Split, make_splits
from .result import Evaluation

_N_EXAMPLE_EPOCHS = 8


def evaluate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    protocol: Literal["pooled", "within", "across"] = "pooled",
    cv: Any = None,
    contributions: bool = True,
    n_permutations: int = 9999,
    alpha: float = 0.05,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> Evaluation:
    """Find out whether the signals help to predict the masks of unseen videos.

    Parameters
    ----------
    estimator : HybridPredictiveCoder | RidgeDecoder | Pipeline
        The model, or a pipeline that ends in it. Clones are fitted.
    X : mne.Epochs | list of mne.Epochs | Windows | ndarray
        The recordings. In a list without the column ``subject``, each Epochs object
        with more than one epoch is a subject.
    y : array-like, shape (n_epochs, n_windows, height, width) | None
        The masks, unless a segmenter makes them.
    protocol : "pooled" | "within" | "across"
        One model for all subjects, one for each, or models tested on subjects that
        they never met (in up to four groups). The test videos are always unseen.
    cv : int | splitter | None
        Folds over the stimuli. Default: from 2 to 5, with six videos or more in each
        where possible. A splitter that puts a stimulus on both sides is refused.
    contributions : bool
        Whether to test each channel type and channel. With several types, this costs
        two fits for each on top of the two that every split needs.
    n_permutations : int
        Most permutations in a fold.
    alpha : float
        The level of the verdicts.
    n_jobs : int | None
        How many splits run at once, each on one thread, through joblib's backend.
    random_state : int | numpy.random.RandomState | None
        Seeds the folds and the tests, and the model if it has no seed of its own.

    Returns
    -------
    Evaluation
    """
    if not 0 < alpha < 1 or n_permutations < 1:
        raise ValueError(
            "alpha must be between 0 and 1, and n_permutations at least 1."
        )
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    pipeline, windows = _prepare(estimator, X, y, seed)
    splits, groups = make_splits(windows, protocol, cv, seed)
    exchanges = {
        fold: Exchange.of(
            windows,
            groups,
            np.concatenate([s.test for s in splits if s.fold == fold]),
        )
        for fold in sorted({split.fold for split in splits})
    }
    jobs = [
        Job(
            pipeline,
            windows,
            groups.labels,
            split,
            exchanges[split.fold],
            contributions,
            seed,
        )
        for split in splits
    ]
    running = Parallel(n_jobs, return_as="generator")(
        delayed(Job.__call__)(job) for job in jobs
    )
    outcomes = list(progress(running, "Evaluating", total=len(jobs), unit=" splits"))

    def gather(part: str) -> pd.DataFrame:
        tables = [
            table.assign(fold=split.fold)
            for split, outcome in zip(splits, outcomes, strict=True)
            for table in getattr(outcome, part)
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    tests, smallest = _run_tests(splits, outcomes, exchanges, n_permutations, seed)
    return Evaluation(
        tests=tests,
        smallest_p=smallest,
        alpha=alpha,
        totals=gather("totals"),
        omitted=gather("omitted"),
        latent_correlation=gather("correlations"),
        models=[outcome.model for outcome in outcomes],
        splits=splits,
        examples=windows[splits[0].test[:_N_EXAMPLE_EPOCHS]],
        settings={
            "estimator": repr(estimator),
            "protocol": f"{PROTOCOLS[protocol]}, tested on {HELD_OUT[groups.unit]}",
            "unit": groups.unit,
            "n_units": int(groups.labels.max()) + 1,
            "n_subjects": len(set(windows.identities.subjects)),
            "n_folds": len(exchanges),
            "share_permuted": float(
                pd.concat([e.table["used"] for e in exchanges.values()]).mean()
            ),
            "n_permutations": n_permutations,
            "simulated": windows.info["description"] == "Simulated",
            "look_ahead": windows.look_ahead,
            "random_state": random_state,
        },
        seed=seed,
    )


def _flatten(estimator: Any) -> list[Any]:
    if isinstance(estimator, Pipeline):
        return [step for _, part in estimator.steps for step in _flatten(part)]
    return [] if estimator in (None, "passthrough") else [estimator]


def _prepare(estimator: Any, X: Any, y: Any, seed: int) -> tuple[Pipeline, Windows]:
    """Run the steps that learn nothing once, and return the others with their input."""
    steps = make_pipeline(*_flatten(clone(estimator))).steps
    model = steps[-1][1]
    if not hasattr(model, "forecast"):
        raise TypeError(
            "evaluate needs a HybridPredictiveCoder or a RidgeDecoder, or a pipeline "
            f"that ends in one; got {type(model).__name__}."
        )
    params = model.get_params()
    if "readout" in params:
        model.set_params(readout="corrected")
    if params.get("random_state", 0) is None:
        model.set_params(random_state=seed)

    while isinstance(steps[0][1], StatelessTransformer):
        X = steps.pop(0)[1].transform(X)
    if any(isinstance(step, StatelessTransformer) for _, step in steps):
        raise TypeError(
            f"evaluate cannot run {type(steps[0][1]).__name__} before the windows and "
            "masks are made. Apply it to the epochs first, or put it after the "
            "segmenter."
        )
    windows = read_training_data(X, y)
    if windows.mask_bank is None:
        raise ValueError(
            "evaluate needs masks. Score a model of features alone with scikit-learn's "
            "cross_validate and cv=StimulusKFold()."
        )
    subjects = windows.identities.subjects
    identities = replace(
        windows.identities,
        subjects=np.where(subjects == "", "1", subjects),
        n_listed=0 * windows.identities.n_listed,  # each split's model knows some
    )
    return Pipeline(steps), replace(windows, identities=identities, segmenter=None)


def _run_tests(
    splits: list[Split],
    outcomes: list[Outcome],
    exchanges: dict[int, Exchange],
    n_permutations: int,
    seed: int,
) -> tuple[pd.DataFrame, float]:
    """Give each test's gain and p-value, and the least p-value that was possible."""
    keys = list(outcomes[0].tables)
    families = defaultdict(list)
    for row, (family, _) in enumerate(keys):
        families[family].append(row)
    p_values = np.ones((len(exchanges), len(keys)))
    gains, floors = np.zeros(len(keys)), []
    for found, (fold, exchange) in zip(p_values, exchanges.items(), strict=True):
        # Adding the tables first makes one permutation serve all subjects.
        own = [
            o for split, o in zip(splits, outcomes, strict=True) if split.fold == fold
        ]
        tables = np.sum(
            [[outcome.tables[key] for key in keys] for outcome in own], axis=0
        )
        errors = exchange.errors(
            tables, n_permutations, np.random.default_rng([seed, fold])
        )
        for rows in families.values():
            found[rows] = family_p_values(errors[rows])
        gains += errors.mean(1) - errors[:, 0]
        floors.append(1 / errors.shape[1])
    gains /= max(1, sum(outcome.n_windows for outcome in outcomes))
    index = pd.MultiIndex.from_tuples(keys, names=["family", "name"])
    tests = pd.DataFrame({"gain": gains, "p_value": combine(p_values)}, index)
    return tests, float(combine(np.array(floors)))
