"""skorch's training loop, adapted to windows, masks and the network."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from skorch import NeuralNet
from skorch.callbacks import EpochTimer, PassthroughScoring
from skorch.exceptions import NotInitializedError
from skorch.utils import to_tensor
from torch import Tensor

from ..model_selection import find_groups
from ..models.devices import resolve_device, seeded
from ..models.network import Rollout
from ..models.objective import mean_over
from ..stimuli.sources import identify_stimuli
from ..windows import Windows
from .callbacks import AverageTerms, OneCycle, RestoreBest, ShowProgress
from .inputs import InputSpec, read_training_data, require_masks
from .recipes import RECIPES, Recipe
from .sequences import Batch, Sequences

_SCALER_WINDOWS = 2000


class _NotFitted(NotInitializedError, NotFittedError):
    """Caught by users of skorch and of scikit-learn alike."""


class SequenceTrainer(NeuralNet):
    """The training half of :class:`~mne_hpc.HybridPredictiveCoder`."""

    spec_: InputSpec
    seed_: int

    @property
    def device(self) -> str:
        """The device in use. ``get_params`` gives the one that was asked for."""
        return resolve_device(vars(self)["device"])

    @device.setter
    def device(self, value: str) -> None:
        self.__dict__["device"] = value

    @property
    def recipe(self) -> Recipe:
        """The training defaults that ``objective`` stands for."""
        if self.objective not in RECIPES:
            raise ValueError(
                f"objective must be one of {list(RECIPES)}, got {self.objective!r}."
            )
        return RECIPES[self.objective]

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Train the model.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            Windows from a pipeline, Epochs, or (n_epochs, n_chans, n_times).
        y : array-like, shape (n_epochs, n_windows, height, width) | None
            Masks as bool, 0-1 or 0/255, unless ``X`` has them. They divide each
            epoch, from its time 0 on, into ``n_windows`` windows.
        **fit_params : dict
            Only ``epochs``, which overrides ``max_epochs``.

        Returns
        -------
        self
        """
        return self._train(X, y, resume=self.warm_start, **fit_params)

    def partial_fit(
        self, X: Any, y: Any = None, classes: None = None, **fit_params: Any
    ) -> Self:
        """Train further, keeping the weights and the scaling. See :meth:`fit`."""
        return self._train(X, y, resume=True, **fit_params)

    def _train(self, X: Any, y: Any, resume: bool, epochs: int | None = None) -> Self:
        self._check_settings()
        resume = resume and self.__sklearn_is_fitted__()
        if resume:
            windows, seed = require_masks(self.spec_.read(X, y)), self.seed_
        else:
            windows = read_training_data(X, y)
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        stimuli = identify_stimuli(windows.metadata)
        rows = self._split(windows, seed)

        with seeded(seed + (len(self.history) if resume else 0), self.device):
            if not resume:
                self.forget()
                self.spec_, self.seed_ = InputSpec.of(windows), seed
                self.initialize()
                self._learn_statistics(windows, rows[0])
                self.seen_stimuli_: list[str] = []
            self.seen_stimuli_ = sorted(set(self.seen_stimuli_).union(*stimuli))
            self.train_index_, self.valid_index_ = rows
            self.n_batches_ = len(
                self.get_iterator(self._dataset(windows, rows[0]), True)
            )
            self.n_epochs_ = self.max_epochs if epochs is None else epochs
            super().partial_fit(windows, epochs=self.n_epochs_)
        self.module_.eval()
        return self

    def _check_settings(self) -> None:
        least = {"n_steps": 2, "batch_size": 1, "max_epochs": 1, "patience": 1}
        words: dict[str, list[Any]] = {"patience": [None], "batch_size": [-1]}
        for name, minimum in least.items():
            value = getattr(self, name)
            counts = isinstance(value, int | np.integer) and value >= minimum
            if not counts and value not in words.get(name, []):
                raise ValueError(
                    f"{name} must be a whole number from {minimum} on, got {value!r}."
                )
        if self.readout not in ("corrected", "forecast"):
            raise ValueError(
                f"readout must be 'corrected' or 'forecast', got {self.readout!r}."
            )

    def _split(self, windows: Windows, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Choose the epochs to train on and those to validate on."""
        rows = np.flatnonzero(windows.valid.any(1) & windows.good.any(1))
        if not len(rows):
            raise ValueError(
                "Nothing is left to train on: all windows or channels are bad."
            )
        if not self.train_split:
            return rows, rows[:0]
        if hasattr(self.train_split, "split"):
            sides = next(self.train_split.split(windows))
            return np.intersect1d(sides[0], rows), np.intersect1d(sides[1], rows)
        if not (isinstance(self.train_split, float) and 0 < self.train_split < 1):
            raise ValueError(
                "train_split must be a share between 0 and 1, a scikit-learn splitter "
                f"or None, got {self.train_split!r}."
            )
        labels, unit = find_groups(windows.metadata, n_blocks=20)
        groups = np.random.default_rng(seed).permutation(np.unique(labels[rows]))
        if len(groups) < 2:
            warnings.warn(
                f"Too few {unit} to hold one out: training runs without validation or "
                "early stopping.",
                stacklevel=4,
            )
            return rows, rows[:0]
        count = np.clip(round(self.train_split * len(groups)), 1, len(groups) - 1)
        held_out = np.isin(labels[rows], groups[:count])
        return rows[~held_out], rows[held_out]

    def _learn_statistics(self, windows: Windows, rows: np.ndarray) -> None:
        """Learn the signals' scaling and the mean mask."""
        subjects = self.spec_.subject_rows(windows)
        for subject in range(len(self.spec_.subjects) + 1):
            own = rows[subjects[rows] == subject] if subject else rows
            # A subject met only in validation starts from everyone's statistics.
            own = own if len(own) else rows
            epoch, step = np.nonzero(windows.valid[own])
            some = torch.randperm(len(step))[:_SCALER_WINDOWS].numpy()
            epoch, step = own[epoch[some]], step[some]
            sample = to_tensor(
                [windows.data[epoch, step], windows.good[epoch]], self.device
            )
            self.module_.scaler.fit(*sample, subject)
        if not self.module_.scaler.scale.any():
            self.forget()
            raise ValueError("Every channel is flat or bad.")

        self.mean_mask_ = windows.mean_mask()
        start = torch.from_numpy(self.mean_mask_).mean().logit(eps=0.01)
        self.module_.final_layer.bias.data.fill_(start)

    def forget(self) -> None:
        """Become unfitted."""
        self.initialized_ = False
        self.__dict__.pop("spec_", None)

    def _dataset(
        self, windows: Windows, rows: np.ndarray | None = None, use_cue: bool = True
    ) -> Sequences:
        rows = np.arange(len(windows)) if rows is None else rows
        subjects = self.spec_.subject_rows(windows)
        return Sequences(
            windows, rows, subjects, self.n_steps, use_cue, self.use_signals
        )

    # The rest are skorch's hooks.

    def __sklearn_is_fitted__(self) -> bool:
        """Tell whether the model has been trained."""
        return self.initialized_ and hasattr(self, "spec_")

    def check_is_fitted(self, *args: Any, **kwargs: Any) -> None:
        """Raise ``NotFittedError`` unless the model has been trained."""
        if not self.__sklearn_is_fitted__():
            raise _NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit.")

    def get_params(self, deep: bool = True, **kwargs: Any) -> dict[str, Any]:
        """Give the parameters as they were set."""
        params = super().get_params(deep, **kwargs) | {"device": vars(self)["device"]}
        return {name: value for name, value in params.items() if name[0] != "_"}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One that shapes the network makes the model unfitted."""
        if any(
            name.startswith(("module", "objective", "use_signals", "compile"))
            for name in params
        ):
            self.forget()
        if "lr" in params:  # skorch would tell only the optimiser
            self.lr = params["lr"]
        return super().set_params(**params)

    def get_params_for(self, prefix: str) -> dict[str, Any]:
        """Give one part's parameters: the recipe's, the data's, then the user's."""
        params: dict[str, Any] = {}
        if prefix in ("module", "criterion", "iterator_train"):
            params |= getattr(self.recipe, prefix)
        if prefix == "iterator_train" and not self.use_signals:
            params["drop_cue"] = 0.0
        if prefix == "optimizer":
            params["lr"] = self.recipe.lr if self.lr is None else self.lr
            params |= self.recipe.optimizer if self.optimizer is None else {}
        if prefix == "module" and hasattr(self, "spec_"):
            params |= {
                "n_chans": len(self.spec_.ch_names),
                "n_times": self.spec_.n_times,
                "sfreq": self.spec_.sfreq,
                "mask_shape": self.spec_.mask_shape,
                "n_subjects": len(self.spec_.subjects),
            }
        return params | super().get_params_for(prefix)

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        """Make the user's optimiser, or else the recipe's."""
        args, kwargs = self.get_params_for_optimizer(
            "optimizer", self.get_all_learnable_params()
        )
        self.optimizer_ = (self.optimizer or self.recipe.optimizer_class)(
            *args, **kwargs
        )
        return self

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        """List the callbacks that run before the user's."""
        return [
            ("epoch_timer", EpochTimer()),
            ("train_loss", PassthroughScoring("train_loss", on_train=True)),
            ("valid_loss", PassthroughScoring("valid_loss")),
            ("terms", AverageTerms()),
            ("one_cycle", OneCycle()),
            ("progress", ShowProgress()),
            ("early_stopping", RestoreBest()),
        ]

    def get_dataset(self, X: Any, y: Any = None) -> Sequences:
        """Lay input out as sequences."""
        self.check_is_fitted()
        if isinstance(X, Sequences):
            return X
        return self._dataset(self.spec_.read(X, y), use_cue=self.use_cue)

    def get_split_datasets(
        self, X: Windows, y: None = None, **fit_params: Any
    ) -> tuple[Sequences, Sequences | None]:
        """Give the training and the validation sequences."""
        valid = self._dataset(X, self.valid_index_) if len(self.valid_index_) else None
        return self._dataset(X, self.train_index_), valid

    def infer(self, x: dict[str, Tensor], **fit_params: Any) -> Rollout:
        """Run the network on a batch."""
        return super().infer({name: x[name] for name in x if name != "valid"})

    def evaluation_step(
        self, batch: Batch, training: bool = False
    ) -> tuple[Tensor, ...]:
        """Run the network without learning. skorch needs a plain tuple."""
        return tuple(super().evaluation_step(batch, training))

    def get_loss(
        self, y_pred: Rollout, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        """Compute a batch's loss, and record each of its terms."""
        masks, valid = to_tensor([y_true, X["valid"]], self.device)
        terms = self.criterion_.terms(y_pred, masks, valid)
        figures = terms | {"windows": valid.sum()}
        if not training:
            errors = [(logits.sigmoid() - masks).square() for logits in y_pred[:2]]
            figures["brier"] = mean_over(sum(errors)[:, 1:] / 2, valid[:, 1:])  # type: ignore[index]
        for name, value in figures.items():
            self.history.record_batch(
                f"{'train' if training else 'valid'}_{name}", value.item()
            )
        return self.criterion_(terms)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle onto the device that ``"auto"`` means on this computer."""
        asked = state["device"]
        super().__setstate__(state | {"device": resolve_device(asked)})
        if asked == "auto":
            self.device = asked

    def __repr__(self) -> str:
        """Show the parameters that differ from the defaults."""
        usual = type(self)().get_params(deep=False)
        changed = [
            f"{name}={value!r}"
            for name, value in sorted(self.get_params(deep=False).items())
            if name not in usual or repr(value) != repr(usual[name])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"
