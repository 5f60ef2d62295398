"""Adapt a fitted model to a new person or a new day."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch

from ..data.splits import find_groups
from ..data.windows import Windows
from ..linear.calibration import calibrate_factor
from ..linear.factor import LinearFactor, Reading
from ..models.devices import seeded
from .fitted import Fitted
from .preparation import carry_over, learn_scaling
from .readouts import loss_terms
from .sequences import SequenceLoader, Sequences
from .spec import InputSpec

LEAST_WINDOWS = 4
_N_UPDATES, _BATCH, _LEARNING_RATE = 60, 16, 0.2
_PRIOR = 0.3  # windows' worth of loss for filters that depart by their own size


def calibrate_linear(
    spec: InputSpec,
    factor: LinearFactor | None,
    windows: Windows,
    n_steps: int,
    use_signals: bool,
) -> tuple[InputSpec, LinearFactor | None, list[tuple[Windows, Reading | None]]]:
    """Give the new spec and factor, and each subject's windows with their reading."""
    if not use_signals:
        raise ValueError("A model with use_signals=False has nothing to calibrate.")
    if windows.has_target:
        spec.require_target(windows)
    spec, parts = spec.with_subjects_of(windows, everyone=True), []
    rows = spec.subject_rows(windows)
    for row in np.unique(rows):
        own, reading = windows[rows == row], None
        if (count := own.valid.sum()) < LEAST_WINDOWS:
            raise ValueError(
                f"Calibration takes at least {LEAST_WINDOWS} valid windows, but "
                f"subject {spec.subjects[row - 1]!r} has {count}."
            )
        if factor is not None:
            groups = find_groups(own.identities).labels
            factor, reading = calibrate_factor(
                factor, own, row, groups, n_steps, spec.count_frames(own)
            )
        parts.append((own, reading))
    return spec, factor, parts


def calibrated(model: Any, windows: Windows) -> Any:
    """Make a calibrated twin of a HybridPredictiveCoder, which stays as it is."""
    spec, factor, parts = calibrate_linear(
        model.spec_, model.linear_, windows, model.n_steps, model.use_signals
    )
    exposure = model.exposure_
    if windows.has_target:
        exposure = exposure.after(windows, np.arange(len(windows)))
    twin = object.__new__(type(model))
    vars(twin).update(vars(model))
    fitted = replace(Fitted.of(model), spec=spec, linear=factor, exposure=exposure)
    twin._build(fitted, model.history)
    carry_over(model.network.state_dict(), twin.network)
    twin.module_.eval()
    with seeded(model.seed_, model.device):
        for own, reading in parts:
            data = Sequences.of(twin, own, factor, reading, use_cue=True)
            row = int(data.subjects[0])
            learn_scaling(twin.network, data, range(row, row + 1))
            if own.has_target:
                _learn_filters(twin, data, row)
    twin.network.companions.tensors = Fitted.of(twin).to_tensors()
    twin.state_ = "fitted"
    return twin


def _learn_filters(model: Any, data: Sequences, row: int) -> None:
    """Train one subject's spatial filters, and hold them near their old ones.

    A new subject's old filters are those that everyone shares.
    """
    encoders = model.network.signal_encoder, model.network.frame_encoder
    layers = [encoder for encoder in encoders if hasattr(encoder, "personal")]
    if not layers:
        return
    filters = [layer.personal for layer in layers]
    starts = [own[row].detach().clone() for own in filters]
    sizes = [layer.spatial.detach().square().mean() for layer in layers]
    optimizer = torch.optim.Adam(
        {"params": own, "lr": _LEARNING_RATE * float(size) ** 0.5}
        for own, size in zip(filters, sizes, strict=True)
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _N_UPDATES)
    weight = _PRIOR / data.windows.valid.sum()
    for inputs, masks in _batches(data):
        loss = model.criterion_(loss_terms(model, model.infer(inputs), inputs, masks))
        for own, start, size in zip(filters, starts, sizes, strict=True):
            loss = loss + weight * (own[row] - start).square().mean(-1).sum() / size
        optimizer.zero_grad()
        loss.backward(inputs=filters)  # other subjects' rows get none, and so stay
        optimizer.step()
        schedule.step()
    optimizer.zero_grad()


def _batches(data: Sequences) -> Iterator[Any]:
    loader = SequenceLoader(data, _BATCH, shuffle=True, drop_cue=0.5, drop_linear=0.5)
    return islice(chain.from_iterable(repeat(loader)), _N_UPDATES)
