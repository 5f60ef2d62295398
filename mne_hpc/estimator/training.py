"""skorch's training loop, adapted to windows, masks and the network."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state
from skorch.callbacks import EpochTimer, PassthroughScoring
from skorch.utils import to_tensor
from torch import Tensor

from ..model_selection import split_validation
from ..models.devices import has_room, seeded, send
from ..models.network import Rollout
from ..models.objective import mean_over
from ..stimuli.sources import identify_stimuli
from ..windows import Windows
from .callbacks import KeepBest, OneCycle, ShowProgress, passes_since_best
from .checkpoints import Checkpoint
from .inputs import InputSpec, read_training_data, require_masks
from .parameters import ConfiguredNet
from .recipes import automatic_batch_size
from .sequences import Batch, Sequences

_SCALER_WINDOWS = 2000


class _Interrupted(BaseException):
    """Carries Ctrl-C past skorch, which would take it for early stopping."""


class SequenceTrainer(ConfiguredNet):
    """The training half of :class:`~mne_hpc.HybridPredictiveCoder`."""

    seed_: int
    seen_stimuli_: list[str]
    best_weights_: dict[str, Tensor]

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
        return self._train(X, y, warm=self.warm_start, **fit_params)

    def partial_fit(
        self, X: Any, y: Any = None, classes: None = None, **fit_params: Any
    ) -> Self:
        """Train further, keeping the weights and the scaling. See :meth:`fit`."""
        return self._train(X, y, warm=True, **fit_params)

    def _train(self, X: Any, y: Any, warm: bool, epochs: int | None = None) -> Self:
        self._check_settings()
        self.n_epochs_ = self.max_epochs if epochs is None else epochs
        self.best_weights_, checkpoint = {}, None
        if warm and self.__sklearn_is_fitted__():
            windows = require_masks(self.spec_.read(X, y))
            rows = split_validation(windows, self.train_split, self.seed_)
            self.first_epoch_ = len(self.history)
        else:
            windows = read_training_data(X, y)
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            if self.checkpoint_dir is not None:
                checkpoint = Checkpoint(self, windows, self.n_epochs_)
                seed = checkpoint.seed(seed)
            rows = split_validation(windows, self.train_split, seed)
            self._start(windows, rows[0], seed)
            if checkpoint:
                checkpoint.restore(self)
        self.train_index_, self.valid_index_ = rows
        stimuli = identify_stimuli(windows.metadata)
        self.seen_stimuli_ = sorted(set(self.seen_stimuli_).union(*stimuli))
        try:
            super().partial_fit(windows, checkpoint=checkpoint)
        except _Interrupted:
            self.notify("on_train_end", X=windows, y=None)
            raise KeyboardInterrupt from None
        self.module_.eval()
        return self

    def _start(self, windows: Windows, rows: np.ndarray, seed: int) -> None:
        self.forget()
        self.spec_, self.seed_ = InputSpec.of(windows), seed
        self.seen_stimuli_, self.first_epoch_ = [], 0
        n_sequences = len(replace(self._dataset(windows), rows=rows))
        self.batch_size_ = automatic_batch_size(n_sequences)
        with seeded(seed, self.device):
            self.initialize()
            self._learn_statistics(windows, rows)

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

    def _dataset(self, windows: Windows, use_cue: bool = True) -> Sequences:
        rows = np.arange(len(windows))
        subjects = self.spec_.subject_rows(windows)
        return Sequences(
            windows, rows, subjects, self.n_steps, use_cue, self.use_signals
        )

    # The rest are skorch's hooks.

    def fit_loop(
        self, X: Windows, y: None = None, checkpoint: Checkpoint | None = None, **_: Any
    ) -> Self:
        """Run the passes that remain."""
        train, valid = self.get_split_datasets(X)
        datasets = {"dataset_train": train, "dataset_valid": valid}
        loaders = (
            self.get_iterator(train, True),
            self.get_iterator(valid) if valid else None,
        )
        self.n_batches_ = len(loaders[0])
        for epoch in range(len(self.history), self.first_epoch_ + self.n_epochs_):
            if self.patience and passes_since_best(self) == self.patience:
                break
            with seeded(self.seed_ + epoch + 1, self.device):
                self.notify("on_epoch_begin", **datasets)
                try:
                    self.run_single_epoch(loaders[0], True, "train", self.train_step)
                    self.run_single_epoch(
                        loaders[1], False, "valid", self.validation_step
                    )
                except KeyboardInterrupt:
                    self.history.pop()
                    raise _Interrupted from None
                self.notify("on_epoch_end", **datasets)
            if checkpoint:
                checkpoint.save(self)
        return self

    def run_single_epoch(
        self,
        iterator: Iterable[Batch] | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[Batch], dict[str, Any]],
    ) -> None:
        """Run one pass. Its figures stay on the device until the pass is over."""
        if iterator is None:
            return
        records = []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            records.append(self.history[-1]["batches"][-1])
            records[-1][f"{prefix}_loss"] = step["loss"].detach()
            records[-1][f"{prefix}_batch_size"] = len(batch[1])
            self.notify("on_batch_end", batch=batch, training=training, **step)

        names = [name for name, value in records[0].items() if torch.is_tensor(value)]
        columns = [torch.stack([record[name] for record in records]) for name in names]
        figures = torch.stack(columns).cpu().double().numpy()
        if not np.isfinite(figures).all():
            self.forget()
            raise FloatingPointError(
                f"The loss diverged in pass {len(self.history)} of training. Lower lr."
            )
        for record, values in zip(records, figures.T.tolist(), strict=True):
            record.update(zip(names, values, strict=True))
        weights = figures[names.index(f"{prefix}_windows")]
        means = dict(
            zip(names, (figures @ weights / weights.sum()).tolist(), strict=True)
        )
        self.history[-1].update(means | {f"{prefix}_batch_count": len(records)})

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        """List the callbacks that run before the user's."""
        return [
            ("epoch_timer", EpochTimer()),
            ("train_loss", PassthroughScoring("train_loss", on_train=True)),
            ("valid_loss", PassthroughScoring("valid_loss")),
            ("one_cycle", OneCycle()),
            ("keep_best", KeepBest()),
            ("progress", ShowProgress()),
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
        every = self._dataset(X)
        arrays = X.data, np.asarray(X.mask_bank)
        if self.resident and has_room(sum(a.nbytes for a in arrays), self.device):
            signals, bank = (torch.tensor(a, device=self.device) for a in arrays)
            every = replace(every, resident=(signals, bank))
        valid = replace(every, rows=self.valid_index_)
        return replace(every, rows=self.train_index_), valid or None

    def infer(self, x: dict[str, Tensor], **fit_params: Any) -> Rollout:
        """Run the network on a batch. What it returns is always float32."""
        device = torch.device(self.device)
        inputs = {name: send(x[name], device) for name in x if name != "valid"}
        with torch.autocast(device.type, torch.bfloat16, self.mixed_precision):
            return Rollout(*(part.float() for part in self.module_(**inputs)))

    def evaluation_step(
        self, batch: Batch, training: bool = False
    ) -> tuple[Tensor, ...]:
        """Run the network without learning. skorch needs a plain tuple."""
        return tuple(super().evaluation_step(batch, training))

    def get_loss(
        self, y_pred: Rollout, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        """Compute a batch's loss, and record each of its terms."""
        masks, valid = send(y_true, self.device), send(X["valid"], self.device)
        terms = self.criterion_.terms(y_pred, masks, valid)
        figures = terms | {"windows": valid.sum()}
        if not training:
            errors = (torch.stack(y_pred[:2], 2).sigmoid() - masks[:, :, None]).square()
            figures["brier"] = mean_over(errors[:, 1:], valid[:, 1:])
        prefix = "train" if training else "valid"
        for name, value in figures.items():
            self.history.record_batch(f"{prefix}_{name}", value.detach())
        return self.criterion_(terms)
