"""After each pass, weigh the two factors and score their product on held-out data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback

from .readouts import Belief, linear_belief, network_beliefs
from .sequences import Sequences

# Never quite zero, so that early stopping can always tell two networks apart.
_SHARES = torch.linspace(0, 1, 21).clamp(min=0.02)
_PRIOR_SD = 0.2
_HALF_TRUST = 300  # training windows at which the prior share is half of its most
_MOST_PIXELS = 20_000


def prior_share(n_windows: int) -> float:
    """Give the network's share before validation, which grows with the data."""
    return 0.5 * n_windows / (n_windows + _HALF_TRUST)


def error_name(net: Any) -> str:
    """Name the validation error's column in the history."""
    return "valid_brier" if net.spec_.mask_shape else "valid_mse"


class ValidateProduct(Callback):
    """Set the network's shares, and record the validation error.

    That is the error of what ``predict`` gives: the Brier score of hidden masks, or
    the squared error of standardised features. Where cues are in use, it is the mean of
    the errors with and without them, since ``predict`` may be given none.

    Parameters
    ----------
    prior : float
        The share that validation has to argue against.
    """

    def __init__(self, prior: float = 0.5) -> None:
        self.prior = prior

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        """Forget the linear factor's beliefs, which do not change during a fit."""
        self.linear_: dict[tuple[bool, bool], Belief] = {}

    on_train_end = on_train_begin

    def on_epoch_end(
        self, net: Any, dataset_valid: Sequences | None = None, **kwargs: Any
    ) -> None:
        """Validate each readout, with and without the cue."""
        if dataset_valid is None:
            return
        errors, forecasts = [], net.readout == "forecast"
        for cued in (False, True):
            data = replace(dataset_valid, use_cue=cued)
            for ahead, own in enumerate(network_beliefs(net, data, False, True)):
                error = self._weigh(net.network.product, data, own, bool(ahead))
                possible = net.use_cue and (forecasts or own.logits.size > 0)
                if ahead == forecasts and (possible or not cued):
                    errors.append(error)
        net.history.record(error_name(net), float(np.mean(errors)))

    def _weigh(self, product: Any, data: Sequences, own: Belief, ahead: bool) -> float:
        """Set one readout's shares, and give its error."""
        key, shares, linear = (ahead, data.cued), None, own
        if product is not None:
            if key not in self.linear_:
                self.linear_[key] = linear_belief(data, ahead)
            linear, shares = self.linear_[key], product.shares[:, *map(int, key)]
        errors = []
        for index, pair, truth, worth in _cases(data, own, linear, ahead):
            link = torch.sigmoid if index == 0 else torch.clone
            first, second, target = map(torch.from_numpy, (*pair, truth))
            if not len(target):
                continue
            share = 1.0
            if shares is not None:
                # An odd step does not fall into line with the rows of a mask.
                some = slice(None, None, len(target) // _MOST_PIXELS | 1)
                tried = link(second[some].lerp(first[some], _SHARES[:, None]))
                misfit = (tried - target[some]).square().mean(1).clamp(min=1e-12).log()
                cost = worth * misfit + ((_SHARES - self.prior) / _PRIOR_SD) ** 2
                shares[index] = share = float(_SHARES[cost.argmin()])
            error = (link(second.lerp(first, share)) - target).square().mean()
            errors.append(float(error))
        if not errors:
            return 0.0
        return errors[0] if own.logits.size else float(np.mean(errors))


def _cases(data: Sequences, own: Belief, linear: Belief, ahead: bool) -> list[Any]:
    """List each target's row of shares, beliefs, truth and independent samples."""
    windows, cases = data.windows, []
    if own.logits.size:
        scored = windows.hidden(data.n_steps)[data.rows]
        scored[:, : data.span.start] = False
        index = np.asarray(windows.mask_index)[data.rows][scored]
        pair = own.logits[scored].ravel(), linear.logits[scored].ravel()
        cases.append(
            (0, pair, np.asarray(windows.mask_bank)[index].ravel(), len(index))
        )
    if data.factor and (view := data.factor.features) and data.shown is not None:
        truth = data.shown.valid_ticks[data.rows]
        steps = view.clock.windows_of(truth.shape[1], view.clock.rate)
        counted = steps >= data.span.start
        if ahead:
            frames = np.arange(len(steps)) * view.clock.fps / view.clock.rate + 1e-6
            hidden = view.clock.hidden(windows.n_frames, data.n_steps)
            counted &= hidden[frames.astype(int)]
        for k, redundancy in enumerate(view.redundancy):
            known = np.isfinite(truth[..., k]) & counted
            pair = own.ticks[known, k], linear.ticks[known, k]
            cases.append((1 + k, pair, truth[known, k], known.sum() / redundancy))
    return cases
