"""The estimator that users fit."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from skorch.utils import to_tensor
from torch import Tensor

from ..models.external import Encoder
from ..models.network import HybridPredictiveNet
from ..models.objective import Objective
from ..stimuli.sources import identify_stimuli
from ..windows import Windows
from .inputs import require_masks
from .saving import load_model, save_model
from .sequences import SequenceLoader, Sequences
from .training import SequenceTrainer

_PREDICTION_BATCH = 64
_UNIT_MISMATCH = 300


class SeenStimulusWarning(UserWarning):
    """A model was scored on a stimulus that it met in training."""


class HybridPredictiveCoder(SequenceTrainer):
    """Predict where people are on screen from a cue and a viewer's signals.

    A multi-view variational autoencoder of signals and masks, with a PredNet over its
    latents (Ofner & Stober, 2018). Each epoch is laid out as sequences of ``n_steps``
    windows. A sequence's first mask is its cue; the others are hidden.

    Parameters
    ----------
    n_steps : int
        Windows in a sequence.
    objective : "balanced" | "paper"
        ``"paper"`` is the loss as published, which tends to ignore the signals. It has
        no corrected readout, so ``predict`` then gives the forecast.
    encoder : type | callable | torch.nn.Module | None
        A Braindecode model to encode each window's signals with, in place of the
        built-in encoder: its class, a :func:`functools.partial` of it, or an instance,
        which is copied.
    readout : "corrected" | "forecast"
        What :meth:`predict` and :meth:`score` use. Changing it needs no refit.
    use_cue : bool
        Whether predictions read the cues. Changing it needs no refit.
    use_signals : bool
        If false, the model is trained and run without the signals, as a control.
    max_epochs : int
        Most passes over the data.
    patience : int | None
        Passes without a better validation score before training stops. The best
        weights come back in either case. None trains to the end and keeps the last.
    train_split : float | splitter | None
        Share of the stimuli held out for validation, or a scikit-learn splitter whose
        first split is used.
    lr : float | None
        Peak learning rate. Default: the objective's.
    batch_size : int | None
        Sequences in a training batch. Default: from 16 to 32, as the data allow, and
        the default objective's learning rate grows with it.
    optimizer : type | None
        A PyTorch optimiser. Default: AdamW, or Adam for the paper's objective.
    callbacks : list | None
        skorch callbacks.
    device : str
        A PyTorch device, or ``"auto"`` for CUDA where there is one.
    resident : bool
        Whether to keep the training data on the device, if they fit.
    mixed_precision : bool
        Whether to compute in bfloat16. The signal encoder and the losses stay float32.
    checkpoint_dir : path-like | None
        A folder in which the state is stored after each pass. The same fit, on the same
        data, goes on from there; any other fit gets a file of its own.
    random_state : int | numpy.random.RandomState | None
        Seeds the weights, the validation split and the training noise.
    verbose : bool | None
        Whether to show progress. Default: as MNE's log level says.
    **kwargs : dict
        Other parameters of :class:`skorch.NeuralNet`. ``module__*`` reach
        :class:`~mne_hpc.models.HybridPredictiveNet` and ``criterion__*`` reach
        :class:`~mne_hpc.models.Objective`.

    Attributes
    ----------
    module_ : HybridPredictiveNet
        The network.
    history : skorch.history.History
        For each pass, the loss and each of its terms.
    spec_ : InputSpec
        The channels, rate, window and mask settings that the model accepts.
    mean_mask_ : ndarray, shape (height, width)
        The mean of the masks given to ``fit``.
    train_index_, valid_index_ : ndarray of int
        The epochs that were trained on and validated on.
    """

    def __init__(
        self,
        *,
        n_steps: int = 4,
        objective: Literal["balanced", "paper"] = "balanced",
        encoder: Encoder | None = None,
        readout: Literal["corrected", "forecast"] = "corrected",
        use_cue: bool = True,
        use_signals: bool = True,
        max_epochs: int = 25,
        patience: int | None = 12,
        train_split: Any = 0.1,
        lr: float | None = None,
        batch_size: int | None = None,
        optimizer: type[torch.optim.Optimizer] | None = None,
        callbacks: list[Any] | None = None,
        device: str = "auto",
        resident: bool = False,
        mixed_precision: bool = False,
        checkpoint_dir: str | Path | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            max_epochs=max_epochs,
            train_split=train_split,
            lr=lr,
            batch_size=batch_size,
            optimizer=optimizer,
            callbacks=callbacks,
            device=device,
            verbose=verbose,
            **_PARTS | kwargs,
        )
        self.n_steps = n_steps
        self.objective = objective
        self.encoder = encoder
        self.readout = readout
        self.use_cue = use_cue
        self.use_signals = use_signals
        self.patience = patience
        self.resident = resident
        self.mixed_precision = mixed_precision
        self.checkpoint_dir = checkpoint_dir
        self.random_state = random_state

    def predict(self, X: Any, masks: Any = None) -> np.ndarray:
        """Predict each mask: its forecast, corrected by the window's own signals.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            As in :meth:`fit`. Channels are matched by name.
        masks : array-like, shape (n_epochs, n_windows, height, width) | None
            Masks, unless ``X`` has them. Only the cues are read. With no masks at all,
            the signals alone are decoded.

        Returns
        -------
        ndarray of float32, shape (n_epochs, n_windows, height, width)
            Each pixel's probability of showing a person.
        """
        return self._masks(self._read(X, masks, self.n_steps), self.readout)

    def predict_proba(self, X: Any, masks: Any = None) -> np.ndarray:
        """Do the same as :meth:`predict`, which returns probabilities."""
        return self.predict(X, masks)

    def forecast(self, X: Any, masks: Any = None) -> np.ndarray:
        """Predict each hidden mask from the cue and the signals of earlier windows.

        Parameters
        ----------
        X, masks
            As in :meth:`predict`.

        Returns
        -------
        ndarray of float32, shape (n_epochs, n_windows, height, width)
            Probabilities. A sequence's first step is a reconstruction, not a forecast.
        """
        return self._masks(self._read(X, masks, self.n_steps), "forecast")

    def reconstruct(self, X: Any) -> np.ndarray:
        """Decode each window's signals from its own latents.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            As in :meth:`fit`. No mask is read.

        Returns
        -------
        ndarray of float32, shape (n_epochs, n_windows, n_chans, n_times)
            In the units and the channel order of ``X``.
        """

        def decode(batch: dict[str, Tensor]) -> Tensor:
            scaled = self.module_.signal_decoder(self._encode(batch))
            return self.module_.scaler.invert(scaled, batch["subjects"])

        decoded = self._run(self._read(X), decode)
        info = getattr(X[0] if isinstance(X, list | tuple) else X, "info", None)
        own = self.spec_.ch_names
        names = own if info is None else info.ch_names
        return decoded[:, :, [own.index(name) for name in names if name in own]]

    def transform(self, X: Any) -> np.ndarray:
        """Give the latents, from the signals alone.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            As in :meth:`fit`. No mask is read.

        Returns
        -------
        ndarray of float32, shape (n_epochs, n_windows * n_latents)
            The posterior means, window after window; zero for invalid windows.
        """
        latents = self._run(self._read(X), self._encode)
        return latents.reshape(len(latents), -1)

    def encode_masks(self, X: Any, masks: Any = None) -> np.ndarray:
        """Give the latents from the masks alone, to compare with :meth:`transform`.

        Parameters
        ----------
        X, masks
            As in :meth:`predict`, but every mask is read.

        Returns
        -------
        ndarray of float32, shape (n_epochs, n_windows * n_latents)
        """
        windows = require_masks(self._read(X, masks))
        with torch.no_grad():
            latents = [
                self.module_.encode_masks(to_tensor(epoch[None], self.device)).mean
                for epoch in np.asarray(windows.masks)
            ]
        return torch.cat(latents).flatten(1).cpu().numpy()

    def prediction_error(self, X: Any, masks: Any = None) -> np.ndarray:
        """Measure how far each window's latents are from PredNet's prediction.

        Parameters
        ----------
        X, masks
            As in :meth:`predict`.

        Returns
        -------
        ndarray of float32, shape (n_epochs, n_windows)
            The mean squared error; NaN at first steps and in invalid windows.
        """
        windows = self._read(X, masks, self.n_steps)
        errors = self._run(
            windows, lambda x: self.infer(x).latent_error.square().flatten(2).mean(2)
        )
        return np.where(windows.hidden(self.n_steps), errors, np.nan)

    def score(self, X: Any, y: Any = None) -> float:
        """Measure the skill on valid hidden steps, against the mean training mask.

        Scoring a stimulus met in training gives a :class:`SeenStimulusWarning`.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            As in :meth:`fit`.
        y : array-like, shape (n_epochs, n_windows, height, width) | None
            The true masks, unless ``X`` has them. They also supply the cues.

        Returns
        -------
        float
            1 - Brier score / Brier score of the mean mask. 1 is perfect, and 0 is no
            better than the mean mask.
        """
        windows = require_masks(self._read(X, y))
        if not isinstance(X, Sequences):  # which callbacks pass during training
            self._warn_if_seen(windows)
        scored = windows.hidden(self.n_steps)
        if not scored.any():
            raise ValueError("There is nothing to score: no hidden window is valid.")
        truth = np.asarray(windows.masks)[scored]
        error = np.mean((self._masks(windows, self.readout)[scored] - truth) ** 2)
        reference = np.mean((self.mean_mask_ - truth) ** 2)
        if reference < 1e-12:
            raise ValueError("The score is undefined: every mask equals the mean mask.")
        return float(1 - error / reference)

    def save(self, path: str | Path) -> None:
        """Write the fitted model to one file that holds no code.

        Parameters that are Python objects, such as callbacks, are left out.

        Parameters
        ----------
        path : path-like
            The file, by custom ``*.safetensors``. One that exists is replaced.
        """
        self.check_is_fitted()
        save_model(self, Path(path).expanduser())

    @classmethod
    def load(
        cls, path: str | Path, encoder: Encoder | None = None, device: str = "auto"
    ) -> Self:
        """Read a model that :meth:`save` wrote.

        Parameters
        ----------
        path : path-like
            The file.
        encoder : torch.nn.Module | callable | None
            The same as at fit, if it was your own: a file never names code to run.
        device : str
            Where the model is to run.

        Returns
        -------
        HybridPredictiveCoder
            The fitted model.
        """
        return load_model(cls, Path(path).expanduser(), encoder, device)

    def _read(self, X: Any, masks: Any = None, read_every: int = 1) -> Windows:
        self.check_is_fitted()
        self._check_settings()
        if isinstance(X, Sequences):
            return X.windows[X.rows]
        windows = self.spec_.read(X, masks, read_every)
        self._check_units(windows)
        return windows

    def _check_units(self, windows: Windows) -> None:
        """Refuse a channel type that is never near its size in the training data."""
        scale = self.module_.scaler.scale.cpu().numpy()[
            self.spec_.subject_rows(windows)
        ]
        types = np.array(windows.info.get_channel_types())
        for kind in np.unique(types):
            largest = 0.0
            for epoch, own, good in zip(windows.data, scale, windows.good, strict=True):
                if (used := good & (own > 0) & (types == kind)).any():
                    ratios = np.median(epoch[:, used].std(-1) / own[used], axis=1)
                    if (
                        (ratios > 1 / _UNIT_MISMATCH) & (ratios < _UNIT_MISMATCH)
                    ).any():
                        break
                    largest = max(largest, ratios.max())
            else:
                if largest:
                    raise ValueError(
                        f"The {kind} signals are {largest:.1g} times the size of those "
                        "that the model was fitted on. Are they in other units? If "
                        "they are flat, mark them as bad."
                    )

    def _warn_if_seen(self, windows: Windows) -> None:
        known = set(self.seen_stimuli_)
        epochs = identify_stimuli(windows.metadata)
        seen = {epoch[key] for epoch in epochs for key in epoch.keys() & known}
        if seen:
            warnings.warn(
                f"{len(seen)} of the stimuli, such as {min(seen)!r}, were seen in "
                "training, so the score may reflect memory of them. StimulusKFold "
                "avoids that, unless the same pictures repeat throughout.",
                SeenStimulusWarning,
                stacklevel=3,
            )

    def _masks(self, windows: Windows, readout: str) -> np.ndarray:
        return self._run(windows, lambda x: getattr(self.infer(x), readout).sigmoid())

    def _encode(self, batch: dict[str, Tensor]) -> Tensor:
        posterior = self.module_.encode(
            batch["signals"], batch["good"], batch["subjects"]
        )
        return posterior.mean * batch["valid"][..., None, None, None]

    @torch.no_grad()
    def _run(
        self, windows: Windows, compute: Callable[[dict[str, Tensor]], Tensor]
    ) -> np.ndarray:
        """Compute (batch, n_steps, ...) for all sequences, and lay them end to end."""
        self.module_.eval()
        sequences = self._dataset(windows, use_cue=self.use_cue)
        parts = [
            compute(to_tensor(inputs, self.device)).cpu().numpy()
            for inputs, _ in SequenceLoader(sequences, _PREDICTION_BATCH)
        ]
        joined = np.concatenate(parts).reshape(len(windows), -1, *parts[0].shape[2:])
        return joined[:, : windows.shape[1]]


_PARTS = {
    "module": HybridPredictiveNet,
    "criterion": Objective,
    "iterator_train": SequenceLoader,
    "iterator_valid": SequenceLoader,
}
