"""The skorch callbacks that run by default."""

import math
from typing import Any

import numpy as np
from skorch.callbacks import Callback, LRScheduler
from torch import Tensor

from ..progress import is_verbose, progress


class OneCycle(Callback):
    """Warm the learning rate up, then anneal it along a cosine.

    It stands aside when a user adds an ``LRScheduler``.

    Parameters
    ----------
    warm_up : float
        Share of the updates during which the rate rises.
    """

    def __init__(self, warm_up: float = 0.1) -> None:
        self.warm_up = warm_up

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        """Note the peak rates."""
        others = any(isinstance(item, LRScheduler) for _, item in net.callbacks_)
        self.active_ = net.recipe.one_cycle and not others
        self.peaks_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        """Set the rate of the coming update."""
        if self.active_ and training:
            batch = (len(net.history[-1]["batches"]) - 0.5) / net.n_batches_
            done = (len(net.history) - 1 - net.first_epoch_ + batch) / net.n_epochs_
            falling = max(0, done - self.warm_up) / (1 - self.warm_up)
            rise = min(1, done / self.warm_up)
            self._scale(net, rise * (1 + math.cos(math.pi * falling)) / 2)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        """Put the peak rates back, for a checkpoint or a later ``partial_fit``."""
        if self.active_:
            self._scale(net, 1)

    on_train_end = on_epoch_end

    def _scale(self, net: Any, factor: float) -> None:
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = factor * peak


class KeepBest(Callback):
    """Keep the weights with the best validation score, and end with them."""

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        """Copy the weights if they are the best so far."""
        if passes_since_best(net) == 0:
            state: dict[str, Tensor] = net.network.state_dict()
            net.best_weights_ = {name: value.clone() for name, value in state.items()}

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        """Restore them."""
        if net.best_weights_:
            net.network.load_state_dict(net.best_weights_)
        net.best_weights_ = {}


def passes_since_best(net: Any) -> int | None:
    """Count the passes since the best score; None if there is no early stopping."""
    name = net.recipe.monitor
    scores = [row[name] for row in net.history[net.first_epoch_ :] if name in row]
    if net.patience is None or not scores:
        return None
    return len(scores) - 1 - int(np.argmin(scores))


class ShowProgress(Callback):
    """Show a bar over the passes."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        """Open the bar."""
        show = is_verbose() if net.verbose is None else bool(net.verbose)
        done = len(net.history) - net.first_epoch_
        self.bar_ = progress(None, "Training", show, total=net.n_epochs_, initial=done)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        """Advance the bar."""
        row = net.history[-1]
        shown = {
            name: row[name] for name in ("train_loss", "valid_brier") if name in row
        }
        self.bar_.set_postfix(shown, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        """Close the bar."""
        self.bar_.close()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the bar, which holds a stream."""
        return {}
