"""Figures of a fitted model's workings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..estimator.coder import HybridPredictiveCoder
from ..metrics import scene_changes
from .figures import finish, grid, literal


def plot_history(
    model: HybridPredictiveCoder, axes: Any = None, show: bool = True
) -> Figure:
    """Plot each term of the loss, unweighted, in training and in validation.

    Parameters
    ----------
    model : HybridPredictiveCoder
        A fitted model.
    axes : list of Axes | None
        One for each term that has a weight.
    show : bool
        Whether to show the figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    model.check_is_fitted()
    terms = list(model.criterion_.weights)
    figure, (row,) = grid(axes, (1, len(terms)), (2.1 * len(terms), 2.4))
    for ax, term in zip(row, terms, strict=True):
        for side, label in (("train", "training"), ("valid", "validation")):
            values = [epoch.get(f"{side}_{term}", np.nan) for epoch in model.history]
            ax.plot(model.history[:, "epoch"], values, label=label)
        ax.set(title=term, xlabel="Pass")
    row[0].legend(frameon=False)
    return finish(figure, show)


def plot_reconstruction(
    model: HybridPredictiveCoder,
    X: Any,
    epoch: int = 0,
    picks: Sequence[str] | None = None,
    n_windows: int = 8,
    axes: Any = None,
    show: bool = True,
) -> Figure:
    """Plot real signals under their reconstruction.

    Parameters
    ----------
    model : HybridPredictiveCoder
        A fitted model.
    X : Windows | mne.Epochs
        The signals.
    epoch : int
        Which epoch to draw.
    picks : list of str | None
        Names of channels. Default: up to six, evenly spaced.
    n_windows : int
        How many windows to draw.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    model.check_is_fitted()
    windows, names = model.spec_.read(X)[epoch], model.spec_.ch_names
    if picks is None:
        spaced = np.linspace(0, len(names) - 1, min(6, len(names)))
        picks = [names[round(position)] for position in spaced]
    real = np.concatenate(windows.data[0, :n_windows], axis=1)
    decoded = np.concatenate(model.reconstruct(windows)[0, :n_windows], axis=1)
    times = windows.starts[0] + np.arange(real.shape[1]) / model.spec_.sfreq
    figure, ((ax,),) = grid(axes, (1, 1), (9, 1 + 0.5 * len(picks)))
    for row, index in enumerate(map(names.index, picks)):
        centre, size = real[index].mean(), 6 * real[index].std() or 1
        ax.plot(times, (real[index] - centre) / size - row, color="0.6", lw=0.6)
        ax.plot(times, (decoded[index] - centre) / size - row, color="C3", lw=1.2)
    ax.set_yticks(-np.arange(len(picks)), [literal(name) for name in picks])
    ax.set(xlabel="Time (s)", title="Real (grey) and reconstructed (red) signals")
    return finish(figure, show)


def plot_prediction_error(
    model: HybridPredictiveCoder,
    X: Any,
    masks: Any = None,
    epoch: int = 0,
    axes: Any = None,
    show: bool = True,
) -> Figure:
    """Plot PredNet's error over time, marking where the scene changes.

    Parameters
    ----------
    model : HybridPredictiveCoder
        A fitted model.
    X : Windows | mne.Epochs
        The signals.
    masks : array-like, shape (n_epochs, n_windows, height, width) | None
        The masks, unless ``X`` has them.
    epoch : int
        Which epoch to draw.
    axes : Axes | None
        Where to draw.
    show : bool
        Whether to show the figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    model.check_is_fitted()
    windows = model.spec_.read(X, masks)[epoch]
    times = windows.times[0]
    figure, ((ax,),) = grid(axes, (1, 1), (9, 2.4))
    ax.plot(times, model.prediction_error(windows)[0], "o-", ms=4, label="error")
    if windows.masks is not None:
        cuts = times[scene_changes(windows.masks[0])]
        ax.vlines(
            cuts,
            0,
            1,
            "0.8",
            transform=ax.get_xaxis_transform(),
            zorder=0,
            label="scene change",
        )
    ax.set(xlabel="Time (s)", ylabel="Mean squared error", title="PredNet's error")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return finish(figure, show)
