"""What all plotting functions share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure


def grid(
    axes: Any,
    shape: tuple[int, int],
    size: tuple[float, float],
    widths: tuple[int, ...] | None = None,
) -> tuple[Figure, np.ndarray]:
    """Check the user's axes, or make a figure of so many inches with new ones."""
    if axes is None:
        return plt.subplots(
            *shape,
            figsize=size,
            squeeze=False,
            width_ratios=widths,
            layout="constrained",
        )
    axes = np.array(axes, object)
    if axes.size != shape[0] * shape[1]:
        raise ValueError(f"axes must be {shape[0]} x {shape[1]}, got {axes.size}.")
    return axes.flat[0].figure.figure, axes.reshape(shape)


def finish(figure: Figure, show: bool) -> Figure:
    """Show the figure if asked to and if there is a screen."""
    if show and plt.get_backend().lower() != "agg":
        plt.show()
    return figure


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")
