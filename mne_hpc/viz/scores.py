"""Figures of an evaluation."""

from typing import Any, Literal

import mne
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .figures import finish, grid, literal


def plot_scores(
    result: Any,
    metric: str = "brier",
    scenes: str = "all",
    axes: Any = None,
    show: bool = True,
) -> Figure:
    """Plot a score against the controls, by step, with 95% intervals.

    Parameters
    ----------
    result : Evaluation
        From :func:`~mne_hpc.evaluate`.
    metric : str
        The name of a function in :mod:`mne_hpc.metrics`.
    scenes : "all" | "changed"
        Which hidden steps count.
    axes : list of two Axes | None
        Where to draw the two readouts.
    show : bool
        Whether to show the figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    summary = result.summary(metric, scenes, by_step=True)
    figure, ((first, second),) = grid(axes, (1, 2), (9, 3.4))
    second.sharey(first)
    for ax, readout in zip((first, second), ("predict", "forecast"), strict=True):
        models = summary.loc[readout].groupby("model", sort=False)
        for index, (name, rows) in enumerate(models):
            rows = rows.droplevel("model").sort_index()
            steps = rows.index + 0.04 * (index - (len(models) - 1) / 2)
            style = (
                dict(color="k", lw=2)
                if name == "model"
                else dict(color=f"C{index}", lw=1)
            )
            ax.plot(steps, rows["value"], "o-", ms=4, label=name, **style)
            ax.vlines(steps, rows["low"], rows["high"], alpha=0.5, **style)
        ax.set(title=readout, xlabel="Step", xticks=rows.index)
    first.set_ylabel(f"{metric} ({scenes} scenes)")
    second.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return finish(figure, show)


def plot_contributions(
    result: Any,
    measure: Literal["alone", "unique"] = "alone",
    axes: Any = None,
    show: bool = True,
) -> Figure:
    """Plot what each channel type and each channel brings to decoding.

    The EEG is drawn as a topomap if it has a montage, and other channels as bars.

    Parameters
    ----------
    result : Evaluation
        From :func:`~mne_hpc.evaluate`.
    measure : "alone" | "unique"
        The column of ``result.contributions``. With ``"alone"``, stars mark what is
        significant after correction.
    axes : list of three Axes | None
        Where to draw the types, the topomap and the other channels.
    show : bool
        Whether to show the figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    table = result.contributions
    table = table.assign(
        value=table[measure], star=table["significant"] & (measure == "alone")
    )
    figure, ((by_type, head, rest),) = grid(axes, (1, 3), (10, 3.2))
    _bars(by_type, table.xs("type").rename(str.upper), "Channel types")
    by_type.set_ylabel(f"Gain in Brier score ({measure})")
    channels, info = table.xs("channel"), result.examples.info
    placed = [
        index
        for index in mne.pick_types(info, eeg=True)
        if np.nan_to_num(info["chs"][index]["loc"][:3]).any()
    ]
    if len(placed) >= 3:
        eeg = mne.pick_info(info, placed)
        # On a scale of its own, an EEG that carries nothing would look patterned.
        limit = max(channels["value"].abs().max(), 1e-4)
        image, _ = mne.viz.plot_topomap(
            channels["value"][eeg.ch_names].to_numpy(),
            eeg,
            mask=channels["star"][eeg.ch_names].to_numpy(),
            mask_params=dict(marker="*", markersize=10, markerfacecolor="w"),
            vlim=(-limit, limit),
            cmap="RdBu_r",
            axes=head,
            show=False,
        )
        figure.colorbar(image, ax=head, shrink=0.8)
        head.set_title("EEG channels")
        channels = channels.drop(eeg.ch_names)
    else:
        head.set_visible(False)
    _bars(rest, channels, "Other channels" if head.get_visible() else "Channels")
    rest.set_visible(len(channels) > 0)
    return finish(figure, show)


def _bars(ax: Axes, table: pd.DataFrame, title: str) -> None:
    bars = ax.bar(np.arange(len(table)), table["value"], color="0.6")
    ax.set_xticks(np.arange(len(table)), [literal(name) for name in table.index])
    ax.tick_params("x", labelrotation=90 if len(table) > 5 else 0)
    ax.bar_label(bars, ["*" if star else "" for star in table["star"]], size=14)
    ax.axhline(0, color="k", lw=0.5)
    ax.margins(y=0.15)
    ax.set_title(title)
