"""The multi-view VAE with a PredNet over its latents."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from braindecode.models import EEGModuleMixin
from torch import Tensor, nn

from .correction import Correction
from .decoders import MaskDecoder, SignalDecoder
from .encoders import CELL, MaskEncoder, SignalEncoder
from .external import Encoder, ExternalEncoder
from .gaussian import Gaussian, fuse
from .prednet import PredNet
from .scaling import SignalScaler

_MAX_CELLS = 8  # along the longer side of the latent map


class Rollout(NamedTuple):
    """What the network makes of a batch of sequences.

    Every tensor starts with the axes (batch, n_steps).

    Attributes
    ----------
    corrected : Tensor, shape (..., height, width)
        Mask logits, from the forecast and the step's own inputs.
    forecast : Tensor, shape (..., height, width)
        Mask logits, from earlier steps alone. Step 1 is decoded from its own inputs.
    signals : Tensor, shape (..., n_chans, n_times)
        The decoded signals, in robust standard deviations.
    signal_error : Tensor, shape (..., n_chans, n_times)
        Their difference from the scaled input; zero in bad channels.
    kl : Tensor, shape (..., channels, rows, columns)
        Divergence from the prior of the latents that are decoded, in nats.
    latent_error : Tensor, shape (..., channels, rows, columns)
        PredNet's prediction minus the posterior mean; zero at step 1 and where no
        encoder is active.
    """

    corrected: Tensor
    forecast: Tensor
    signals: Tensor
    signal_error: Tensor
    kl: Tensor
    latent_error: Tensor


class HybridPredictiveNet(EEGModuleMixin, nn.Module):
    """The network of hybrid variational predictive coding.

    Parameters
    ----------
    n_outputs : int | None
        Pixels in a mask. Follows from ``mask_shape``.
    n_chans : int | None
        Number of channels.
    chs_info : list of dict | None
        The channels, as in ``info["chs"]``.
    n_times : int | None
        Samples in a window.
    input_window_seconds : float | None
        Length of a window in seconds.
    sfreq : float | None
        Sampling rate in Hz.
    mask_shape : tuple of int
        Height and width of a mask.
    n_subjects : int
        Number of subjects with their own scaling and spatial filters.
    n_latent_channels : int
        Channels of the latent map.
    prednet_widths : sequence of int
        Channels of each PredNet layer, from the bottom up; one entry a layer.
    n_filters : int
        Number of spatial filters for band power.
    n_features : int
        Width of the signal encoder's bottleneck.
    drop_prob : float
        Dropout rate in the signal encoder, which also sets its input noise.
    correct : bool
        Whether a step's own inputs correct its forecast. If not, both readouts are
        the forecast.
    encoder : torch.nn.Module | callable | None
        A network to encode the signals with, or its class, in place of the built-in.
    """

    n_chans: int
    n_times: int
    sfreq: float

    def __init__(
        self,
        n_outputs: int | None = None,
        n_chans: int | None = None,
        chs_info: list[dict[str, Any]] | None = None,
        n_times: int | None = None,
        input_window_seconds: float | None = None,
        sfreq: float | None = None,
        mask_shape: Sequence[int] = (36, 64),
        n_subjects: int = 0,
        n_latent_channels: int = 8,
        prednet_widths: Sequence[int] = (16, 8),
        n_filters: int = 32,
        n_features: int = 16,
        drop_prob: float = 0.5,
        correct: bool = True,
        encoder: Encoder | None = None,
    ) -> None:
        height, width = mask_shape
        if n_outputs not in (None, height * width):
            raise ValueError(f"{n_outputs=} is not the size of {mask_shape=}.")
        if not prednet_widths:
            raise ValueError("prednet_widths must name at least one layer.")
        super().__init__(
            n_outputs=height * width,
            n_chans=n_chans,
            chs_info=chs_info,
            n_times=n_times,
            input_window_seconds=input_window_seconds,
            sfreq=sfreq,
        )
        del n_outputs, n_chans, chs_info, n_times, input_window_seconds, sfreq
        self.mask_shape = (height, width)
        self.architecture = {
            "n_latent_channels": n_latent_channels,
            "prednet_widths": list(prednet_widths),
            "n_filters": n_filters,
            "n_features": n_features,
            "drop_prob": drop_prob,
            "correct": correct,
        }
        cell = max(CELL, height / _MAX_CELLS, width / _MAX_CELLS)
        latent = (n_latent_channels, math.ceil(height / cell), math.ceil(width / cell))
        self.latent_shape = latent

        self.scaler = SignalScaler(self.n_chans, n_subjects)
        sizes: dict[str, Any] = dict(
            n_chans=self.n_chans, n_times=self.n_times, sfreq=self.sfreq
        )
        self.signal_encoder = (
            SignalEncoder(
                **sizes,
                latent_shape=latent,
                n_subjects=n_subjects,
                n_filters=n_filters,
                n_features=n_features,
                drop_prob=drop_prob,
            )
            if encoder is None
            else ExternalEncoder(encoder, sizes | {"n_outputs": n_features}, latent)
        )
        self.mask_encoder = MaskEncoder(latent)
        self.prednet = PredNet(2 * n_latent_channels, prednet_widths)
        self.correction = Correction(2 * n_latent_channels) if correct else None
        self.signal_decoder = SignalDecoder(latent, self.n_chans, self.n_times)
        self.final_layer = MaskDecoder(latent, self.mask_shape)

    def get_output_shape(self) -> tuple[int, ...]:
        """Give the shape of the mask logits for one window: (1, 1, height, width)."""
        return (1, 1, *self.mask_shape)

    def encode(self, signals: Tensor, good: Tensor, subjects: Tensor) -> Gaussian:
        """Infer each window's latents from its signals alone.

        The parameters are those of :meth:`forward`.

        Returns
        -------
        Gaussian, over (batch, n_steps, channels, rows, columns)
        """
        expert, *_ = self._read_signals(signals, good, subjects)
        return fuse((expert, good.new_ones(signals.shape[:2])))

    def encode_masks(self, masks: Tensor) -> Gaussian:
        """Infer latents from masks alone, (batch, n_steps, height, width)."""
        return fuse((self.mask_encoder(masks), masks.new_ones(masks.shape[:2])))

    def forward(
        self,
        signals: Tensor,
        masks: Tensor | None = None,
        signals_active: Tensor | None = None,
        masks_active: Tensor | None = None,
        good: Tensor | None = None,
        subjects: Tensor | None = None,
    ) -> Rollout:
        """Encode, predict and decode sequences. Latents are sampled in training only.

        Parameters
        ----------
        signals : Tensor, shape (batch, n_steps, n_chans, n_times)
            In their own units. Without the second axis, each sequence is one window.
        masks : Tensor, shape (batch, n_shown, height, width) | None
            Masks from 0 to 1, for the first ``n_shown`` steps.
        signals_active : Tensor of bool, shape (batch, n_steps) | None
            Where the signal encoder is active. Default: everywhere.
        masks_active : Tensor of bool, shape (batch, n_shown) | None
            Where the mask encoder is active. Default: at step 1 alone.
        good : Tensor of bool, shape (batch, n_chans) | None
            Which channels count. Default: all.
        subjects : Tensor of int, shape (batch,) | None
            Each sequence's subject, from 1; 0, the default, is an unknown one.

        Returns
        -------
        Rollout
        """
        if signals.ndim == 3:
            signals = signals[:, None]
        batch, n_steps, n_chans, _ = signals.shape
        later = torch.arange(n_steps, device=signals.device).expand(batch, -1) > 0
        active = torch.ones_like(later) if signals_active is None else signals_active
        good = later.new_ones(batch, n_chans) if good is None else good
        subjects = later.new_zeros(batch).long() if subjects is None else subjects

        expert, scaled, good = self._read_signals(signals, good, subjects)
        experts = [(expert, active)]
        if masks is not None:
            shown = (
                ~later[:, : masks.shape[1]] if masks_active is None else masks_active
            )
            experts.append(self._read_masks(masks, shown, n_steps))
            active = active | experts[-1][1]
        posterior = fuse(*experts)

        observed = torch.cat(posterior, dim=2)
        predicted = self.prednet(observed, active)
        forecast = torch.where(later[..., None, None, None], predicted, observed)
        compared = (active & later)[..., None, None, None]
        latent_error = (Gaussian.from_map(predicted).mean - posterior.mean) * compared

        belief = Gaussian.from_map(forecast)
        latents = self._draw(belief)
        logits = corrected = self.final_layer(latents)
        if self.correction is not None:
            step = self.correction(forecast, observed) * compared
            belief = Gaussian.from_map(forecast + step)
            latents = self._draw(belief)
            corrected = self.final_layer(latents)
        decoded = self.signal_decoder(latents)
        signal_error = (decoded - scaled) * good[:, None, :, None]
        return Rollout(
            corrected, logits, decoded, signal_error, belief.kl(), latent_error
        )

    def _read_signals(
        self, signals: Tensor, good: Tensor, subjects: Tensor
    ) -> tuple[Gaussian, Tensor, Tensor]:
        # Whitening and spectra need more precision than bfloat16 has.
        with torch.autocast(signals.device.type, enabled=False):
            scaled, good = self.scaler(signals, good, subjects)
            whitening = self.scaler.whitening(good, subjects)
            return self.signal_encoder(scaled, whitening, subjects), scaled, good

    def _read_masks(
        self, masks: Tensor, shown: Tensor, n_steps: int
    ) -> tuple[Gaussian, Tensor]:
        def pad(x: Tensor) -> Tensor:
            rest = x.new_zeros(len(x), n_steps - x.shape[1], *x.shape[2:])
            return torch.cat([x, rest], dim=1)

        return Gaussian(*map(pad, self.mask_encoder(masks))), pad(shown)

    def _draw(self, belief: Gaussian) -> Tensor:
        return belief.sample() if self.training else belief.mean


# The mixin appends notes on features of Braindecode's own models, which this one lacks.
HybridPredictiveNet.__doc__ = str(HybridPredictiveNet.__doc__).split(".. rubric::")[0]
