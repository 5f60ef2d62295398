"""The estimator that users fit."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import mne
import numpy as np
import torch
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from skorch.utils import to_tensor
from torch import Tensor

from ..data.features import require_features
from ..data.limits import check_limit
from ..data.masks import require_masks
from ..data.reading import read_training_data
from ..data.splits import Holdout, find_groups, split_validation
from ..data.windows import Windows
from ..files import check_overwrite
from ..linear.factor import LinearFactor, Reading
from ..linear.fitting import fit_factor, is_outgrown, update_factor
from ..models.devices import seeded
from ..models.external import Encoder
from ..models.network import HybridPredictiveNet
from ..models.objective import Objective
from .calibration import calibrated
from .callbacks import size_callbacks
from .checkpoints import Checkpoint
from .exposure import Exposure
from .fitted import Fitted
from .preparation import carry_over, learn_scaling, split_sequences
from .readouts import belief, network_beliefs, run
from .responses import evoked_response, expected_signals
from .saving import load_model, save_model
from .scores import ground_truth, mask_evidence, skill
from .sequences import SequenceLoader, Sequences
from .skorch_net import SkorchNet
from .spec import InputSpec, check_units
from .validation import prior_share

_PARTS = {
    "module": HybridPredictiveNet,
    "criterion": Objective,
    "iterator_train": SequenceLoader,
    "iterator_valid": SequenceLoader,
}


class HybridPredictiveCoder(TransformerMixin, SkorchNet):
    """Decode and forecast what is on screen from a viewer's signals.

    A multi-view variational autoencoder of signals, masks and features, with a PredNet
    over its latents (Ofner & Stober, 2018) and a closed-form linear model as one of its
    factors. Each epoch is laid out as sequences of ``n_steps`` windows. A sequence's
    first mask is its cue, or without masks its first window's features; the other
    windows are hidden.

    Parameters
    ----------
    n_steps : int
        Windows in a sequence, from 2 to 256.
    objective : "balanced" | "paper"
        ``"paper"`` has the published terms, with weights chosen on validation data. It
        has no linear factor and no corrected readout, so ``predict`` gives the
        forecast. See :ref:`objectives`.
    encoder : type | callable | torch.nn.Module | None
        A Braindecode model to encode each window's signals with, in place of the
        built-in encoder: its class, a :func:`functools.partial` of it, or an instance,
        which is copied. Pretrained weights are fine-tuned at a rate of at most 0.0003.
    readout : "corrected" | "forecast"
        What :meth:`predict`, :meth:`score` and early stopping use. Changing it needs
        no refit.
    use_cue : bool
        Whether predictions and early stopping read the cues. Changing it needs no
        refit.
    use_signals : bool
        If false, the model is trained and run without the signals, as a control.
    score_seen : bool
        Whether :meth:`score` accepts new recordings of stimuli met in training, on
        which memory alone can score well.
    follow_gain : bool
        Whether EEG, MEG, CSD and intracranial channels are divided by their overall
        amplitude in each epoch so far, and freed of large shifts in their offsets. Turn
        it off to decode those.
    max_epochs : int
        Most passes over the data. Small data are repeated to ten batches a pass.
    patience : int | None
        Passes without a better validation score before training stops. The best
        weights come back, whether or not it stops early. None trains to the end and
        keeps the last.
    train_split : float | splitter | None
        Share of the stimuli held out for validation, or a scikit-learn splitter whose
        first split is used.
    lr : float | None
        Peak learning rate. Default: the objective's.
    batch_size : int
        Sequences in a training batch.
    optimizer : type | None
        A PyTorch optimiser. Default: AdamW, or Adam for the paper's objective.
    callbacks : list | None
        skorch callbacks. An ``LRScheduler`` or ``EarlyStopping`` replaces the default.
    device : str
        A PyTorch device, or ``"auto"`` for CUDA where it works. Changing it moves a
        fitted model.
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
        For each pass, the loss, each of its terms, and what early stopping watches:
        ``valid_brier``, or without masks ``valid_mse``. The paper's objective watches
        ``valid_loss``, whatever ``readout`` and ``use_cue`` are.
    spec_ : InputSpec
        The channels, rate, window, masks and features that the model accepts.
    mean_mask_ : ndarray, shape (height, width) | None
        The mean of the masks given to ``fit``.
    train_index_, valid_index_ : ndarray of int
        The epochs that were trained on and validated on. The linear factor uses both.
    """

    n_windows_out_ = 0

    def __init__(
        self,
        *,
        n_steps: int = 4,
        objective: Literal["balanced", "paper"] = "balanced",
        encoder: Encoder | None = None,
        readout: Literal["corrected", "forecast"] = "corrected",
        use_cue: bool = True,
        use_signals: bool = True,
        score_seen: bool = False,
        follow_gain: bool = True,
        max_epochs: int = 20,
        patience: int | None = 12,
        train_split: Any = 0.1,
        lr: float | None = None,
        batch_size: int = 32,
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
        self.__dict__["encoder"] = encoder  # skorch would take a network for a part
        self.readout = readout
        self.use_cue = use_cue
        self.use_signals = use_signals
        self.score_seen = score_seen
        self.follow_gain = follow_gain
        self.patience = patience
        self.resident = resident
        self.mixed_precision = mixed_precision
        self.checkpoint_dir = checkpoint_dir
        self.random_state = random_state

    # Fitting

    def fit(
        self, X: Any, y: Any = None, *, epochs: int | None = None, groups: Any = None
    ) -> Self:
        """Solve the linear factor, then train the network.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            Windows from a pipeline, Epochs, or with masks (n_epochs, n_chans, n_times).
        y : array-like | None
            What ``X`` lacks of masks or features. Masks have the shape (n_epochs,
            n_windows, height, width), as bool, 0-1 or 0/255. Features have the shape
            (n_epochs, n_frames, n_features), with NaN where they are unknown. Either
            divide each epoch evenly from its time 0 on.
        epochs : int | None
            Overrides ``max_epochs``.
        groups : array-like, shape (n_epochs,) | None
            What a splitter in ``train_split`` gets, in place of the stimuli.

        Returns
        -------
        self
        """
        if self.warm_start and self._has_weights():
            return self.partial_fit(X, y, epochs=epochs, groups=groups)
        self._check_settings()
        windows, n_passes = read_training_data(X, y), epochs or self.max_epochs
        checkpoint, stored = None, {}
        if self.checkpoint_dir is not None:
            checkpoint = Checkpoint(self, windows, n_passes, groups)
            stored = checkpoint.stored_
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        seed = stored.get("seed", seed)
        holdout = split_validation(
            windows, self.train_split, seed, self.n_steps, groups=groups
        )
        spec, factor, reading = InputSpec.of(windows), None, None
        if stored.get("linear", True):
            factor, reading = fit_factor(
                windows,
                spec.subject_rows(windows),
                find_groups(windows.identities).labels,
                self.n_steps,
                self.use_signals,
                self.follow_gain,
            )
        mean = None if spec.mask_shape is None else windows.mean_mask()
        self._build(Fitted(spec, seed, {}, factor, mean, Exposure(), *holdout[:2]))
        data = self._split(windows, reading, holdout)
        with seeded(seed, self.device):
            learn_scaling(self.network, data[0], range(len(spec.subjects) + 1))
        if mean is not None:
            start = torch.from_numpy(mean).mean().logit(eps=0.01)
            self.network.final_layer.bias.data.fill_(start)
        if self.network.product is not None:
            self.network.product.shares.fill_(prior_share(windows.valid.sum()))
        return self._train(data, holdout, n_passes, checkpoint)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: None = None,
        *,
        epochs: int | None = None,
        groups: Any = None,
    ) -> Self:
        """Train further, on input as in :meth:`fit`.

        New subjects get layers and linear models of their own. The other linear models
        are solved again only if every known subject has as many windows here as before.
        Validation uses only stimuli that neither factor has learnt from.
        """
        if not self._has_weights():
            return self.fit(X, y, epochs=epochs, groups=groups)
        self._check_settings()
        windows = self.spec_.read(X, y)
        self.spec_.require_target(windows)
        old, spec, reading = self.spec_, self.spec_.with_subjects_of(windows), None
        subjects = spec.subject_rows(windows)
        new = range(max(len(old.subjects), 1) + 1, len(spec.subjects) + 1)
        self._check_units(windows[subjects < new.start])
        renew = self.linear_ is None or is_outgrown(self.linear_, windows, subjects)
        used = self.exposure_.spent(windows, by_network_alone=renew)
        holdout = split_validation(
            windows, self.train_split, self.seed_, self.n_steps, used, groups
        )
        if self.linear_ is not None:
            labels = find_groups(windows.identities).labels
            reading = update_factor(
                self.linear_, windows, subjects, labels, self.n_steps, self.use_signals
            )
        if new:
            weights = self.network.state_dict()
            self._build(replace(Fitted.of(self), spec=spec), self.history)
            carry_over(weights, self.network)
        data = self._split(windows, reading, holdout)
        with seeded(self.seed_, self.device):
            learn_scaling(self.network, data[0], new)
        return self._train(data, holdout, epochs or self.max_epochs, None)

    def calibrate(self, X: Any, y: Any = None) -> Self:
        """Adapt to the people or the day in ``X``, in seconds.

        Each subject's scale, offsets and whitening are measured anew. Given the
        stimulus, their spatial filters are trained too, near those that they had or
        that all share, and linear models are solved that are heard beside everyone's.
        Those of a known subject stay if they do better on ``X``. Other subjects'
        predictions do not change.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            As in :meth:`fit`, with at least four valid windows of each subject. Without
            the column ``subject``, the result serves recordings that lack it too.
        y : array-like | None
            As in :meth:`fit`. With no stimulus at all, only the signals are aligned.

        Returns
        -------
        self
        """
        self.check_is_fitted()
        self._check_settings()
        self.__dict__.update(vars(calibrated(self, self.spec_.read(X, y))))
        return self

    def _split(
        self, windows: Windows, reading: Reading | None, holdout: Holdout
    ) -> tuple[Sequences, Sequences | None]:
        every = Sequences.of(self, windows, self.linear_, reading, use_cue=True)
        size = self.get_params_for("iterator_train").get("batch_size", self.batch_size)
        return split_sequences(
            every, holdout, size, self.device if self.resident else None
        )

    def _train(
        self,
        data: tuple[Sequences, Sequences | None],
        holdout: Holdout,
        n_passes: int,
        checkpoint: Checkpoint | None,
    ) -> Self:
        """Hand over to skorch."""
        windows, first = data[0].windows, not self.history
        self.train_index_, self.valid_index_ = holdout.train, holdout.valid
        self.exposure_ = self.exposure_.after(windows, holdout.train)
        self.network.companions.tensors = Fitted.of(self).to_tensors()
        n_passes = checkpoint.passes_left(n_passes) if checkpoint else n_passes
        size_callbacks(
            self,
            n_passes,
            n_batches=len(self.get_iterator(data[0], training=True)),
            validated=data[1] is not None,
            prior=prior_share(windows.valid.sum()),
        )
        usual, self.state_, self.interrupted_ = self.callbacks_, "fitted", False
        # Our early stopping comes last, so that a user's callbacks see every pass.
        self.callbacks_ = sorted(usual, key=lambda item: item[0] == "patience")
        if checkpoint is not None:
            self.callbacks_.append(("checkpoint_dir", checkpoint))
        try:
            with seeded(self.seed_, self.device):
                super().partial_fit(data, epochs=n_passes)
            if self.interrupted_:
                raise KeyboardInterrupt
        except BaseException as error:
            if isinstance(error, FloatingPointError):
                self.state_ = "empty"
            elif first:
                self.state_ = "unfinished"
            raise
        finally:
            self.callbacks_ = usual
        self.module_.eval()
        return self

    # Predicting

    def predict(self, X: Any, masks: Any = None) -> np.ndarray:
        """Decode the masks, or in a model without masks the features.

        A mask is its forecast, corrected by the window's own signals. Features come
        from the signals alone, up to about 0.5 s after each frame.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            As in :meth:`fit`. Channels are matched by name.
        masks : array-like | None
            As ``y`` in :meth:`fit`. Only the cues are read. With none at all, the
            signals alone are decoded.

        Returns
        -------
        ndarray
            Each pixel's probability of showing a person, (n_epochs, n_windows, height,
            width); or the features in their own units, (n_epochs, n_frames,
            n_features).
        """
        data = self._read(X, masks, self.n_steps)
        return self._predict(data, ahead=self.readout == "forecast")

    def predict_proba(self, X: Any, masks: Any = None) -> np.ndarray:
        """Do the same as :meth:`predict`, which gives masks as probabilities."""
        return self.predict(X, masks)

    def forecast(self, X: Any, masks: Any = None) -> np.ndarray:
        """Predict each hidden window from the cue and the signals of earlier windows.

        Parameters
        ----------
        X, masks
            As in :meth:`predict`. A cue of features is the first window's.

        Returns
        -------
        ndarray
            As in :meth:`predict`. A sequence's first step is a reconstruction, not a
            forecast.
        """
        return self._predict(self._read(X, masks, self.n_steps), ahead=True)

    def predict_features(self, X: Any) -> np.ndarray:
        """Decode the features from the signals alone, also in a model with masks.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            As in :meth:`fit`.

        Returns
        -------
        ndarray, shape (n_epochs, n_frames, n_features)
            In the features' own units.
        """
        data = self._read(X)
        self.spec_.check_has_features()
        return self._features(data, ahead=False)

    def predict_signals(self, X: Any, y: Any = None) -> np.ndarray:
        """Give the signals that are expected from the features alone.

        They are the linear factor's responses to each feature's level and to its
        absolute change, added up.

        Parameters
        ----------
        X : Windows | mne.Epochs | list of mne.Epochs | ndarray
            Gives the subjects, the channels and the length. Its values are not used.
        y : array-like, shape (n_epochs, n_frames, n_features) | None
            The features, unless ``X`` has them.

        Returns
        -------
        ndarray, shape (n_epochs, n_chans, n_times)
            From time 0 on, in the units and the channel order of ``X``.
        """
        signals = expected_signals(self._factor(), self.spec_, self.spec_.read(X, y))
        return signals[:, self.spec_.channel_order(X)]

    def response(self, feature: int | str = 0, subject: Any = None) -> mne.Evoked:
        """Give the temporal response function of a feature.

        Parameters
        ----------
        feature : int | str
            Its position, or its name if :class:`VideoFeatures` made it.
        subject : int | str | None
            As in the metadata. Default: the mean of all subjects.

        Returns
        -------
        mne.Evoked
            From -0.1 to 0.6 s, in the signals' units: the response to a rise by one
            unit that lasts one sample, with the other features held still.
        """
        return evoked_response(self._factor(), self.spec_, feature, subject)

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

        def decode(x: dict[str, Tensor]) -> list[Tensor]:
            scaled = self.network.signal_decoder(*self._encode(x))
            return [self.network.scaler.invert(scaled, x["subjects"], x.get("gains"))]

        data = self._read(X)
        decoded = run(self, data, decode)[0][:, : data.windows.shape[1]]
        if data.reading is not None:
            decoded += data.reading.shifts[:, : decoded.shape[1], :, None]
        return decoded[:, :, self.spec_.channel_order(X)]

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
        data = self._read(X)
        latents = run(self, data, self._encode)[0][:, : data.windows.shape[1]]
        self.n_windows_out_ = latents.shape[1]
        return latents.reshape(len(latents), -1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of the latest :meth:`transform`, for ``set_output``."""
        self.check_is_fitted()
        shape = self.n_windows_out_, math.prod(self.network.latent_shape)
        return np.array([f"window{w}_latent{k}" for w, k in np.ndindex(shape)], object)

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
        self.check_is_fitted()
        windows = require_masks(self.spec_.read(X, masks))
        with torch.no_grad():
            latents = [
                self.network.encode_masks(to_tensor(epoch[None], self.device)).mean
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
        data = self._read(X, masks, self.n_steps)
        errors = network_beliefs(self, data, False)[0].errors
        hidden = data.windows.hidden(self.n_steps)
        return np.where(hidden, errors[:, : hidden.shape[1]], np.nan)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the skill of :meth:`predict` against the training mean.

        Masks are scored on valid hidden steps. Features are scored on valid, known
        frames, and averaged. New recordings of a stimulus met in training are refused,
        unless the same pictures repeated throughout it or ``score_seen`` is set. The
        training recordings themselves give a :class:`SeenStimulusWarning`.

        Parameters
        ----------
        X, y
            As in :meth:`fit`. The truth also supplies the cues.
        sample_weight : array-like, shape (n_epochs,) | None
            How much each epoch counts.

        Returns
        -------
        float
            1 - squared error / that of the training mean. 1 is perfect, and 0 is no
            better than the mean.
        """
        data, ahead = self._read(X, y), self.readout == "forecast"
        if not (self.score_seen or isinstance(X, Sequences)):  # as callbacks pass
            self.exposure_.check_unseen(data.windows)
        truth, mean, scored = ground_truth(
            data.scored_windows(), self.mean_mask_, self.linear_, self.n_steps, ahead
        )
        return skill(truth, self._predict(data, ahead), mean, scored, sample_weight)

    def score_samples(self, X: Any, y: Any = None) -> np.ndarray:
        """Give the log evidence that these signals go with this stimulus.

        Sums over time compare candidate stimuli for the same signals. No cue is read.

        Parameters
        ----------
        X, y
            As in :meth:`fit`. A model of both views weighs the features if they are
            given as ``y``, and otherwise the masks.

        Returns
        -------
        ndarray, shape (n_epochs, n_frames) or for masks (n_epochs, n_windows)
            In nats, against a stimulus that has nothing to do with the signals. Zero
            where the signals are invalid or the frame is unknown.
        """
        data = replace(self._read(X, y), use_cue=False)
        logits, ticks, _ = belief(self, data, ahead=False)
        if self.mean_mask_ is None or np.ndim(y) == 3:
            assert data.reading is not None
            windows = require_features(data.windows)
            return self._factor().evidence(data.reading, windows, ticks)
        view = self.linear_ and self.linear_.masks
        redundancy = view.redundancy if view else self.mean_mask_.size
        windows = require_masks(data.windows)
        return mask_evidence(windows, logits, self.mean_mask_, redundancy)

    def get_dataset(self, X: Any, y: Any = None) -> Sequences:
        """Lay input out as sequences."""
        return self._read(X, y)

    def _check_settings(self) -> None:
        check_limit("n_steps", self.n_steps)
        least = {"batch_size": 1, "max_epochs": 1, "patience": 1}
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

    def _read(self, X: Any, y: Any = None, read_every: int = 1) -> Sequences:
        self.check_is_fitted()
        self._check_settings()
        if isinstance(X, Sequences):
            return replace(X, rows=np.unique(X.rows), use_cue=self.use_cue)
        windows, reading = self.spec_.read(X, y, read_every), None
        self._check_units(windows)
        if self.linear_ is not None:
            subjects = self.spec_.subject_rows(windows)
            n_frames = self.spec_.count_frames(windows)
            reading = self.linear_.read(windows, subjects, n_frames)
        return Sequences.of(self, windows, self.linear_, reading, self.use_cue)

    def _check_units(self, windows: Windows) -> None:
        scale = self.network.scaler.scale.cpu().numpy()
        if len(windows):
            check_units(windows, scale[self.spec_.subject_rows(windows)])

    def _predict(self, data: Sequences, ahead: bool) -> np.ndarray:
        if self.mean_mask_ is None:
            return self._features(data, ahead)
        return torch.from_numpy(belief(self, data, ahead).logits).sigmoid().numpy()

    def _features(self, data: Sequences, ahead: bool) -> np.ndarray:
        data, view = (
            replace(data, use_cue=data.use_cue and ahead),
            self._factor().features,
        )
        assert view is not None
        n_frames = self.spec_.count_frames(data.windows)
        return view.to_frames(belief(self, data, ahead).ticks, n_frames)

    def _encode(self, x: dict[str, Tensor]) -> list[Tensor]:
        names = "signals", "good", "subjects", "gains", "coordinates"
        posterior = self.network.encode(*map(x.get, names))
        return [posterior.mean * x["valid"][..., None, None, None]]

    def _factor(self) -> LinearFactor:
        """Give the linear factor of a model that has features."""
        self.check_is_fitted()
        self.spec_.check_has_features()
        assert self.linear_ is not None
        return self.linear_

    # Storing

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the fitted model to one file that holds no code.

        Parameters that are Python objects, such as callbacks, are left out.

        Parameters
        ----------
        path : path-like
            The file, by custom ``*.safetensors``.
        overwrite : bool
            Whether to replace a file that exists. Its mode and links to it stay.
        """
        self.check_is_fitted()
        save_model(self, check_overwrite(path, overwrite))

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
