"""The skorch callbacks that run by default."""

import math
from typing import Any

import numpy as np
from skorch.callbacks import Callback, EarlyStopping, LRScheduler

from ..progress import is_verbose, progress


class AverageTerms(Callback):
    """Record each batch figure's mean over the epoch, and stop a diverged fit."""

    def on_batch_end(self, net: Any, loss: Any = None, **kwargs: Any) -> None:
        """Refuse to go on from a loss that is not finite."""
        if not math.isfinite(loss.item()):
            net.forget()
            raise FloatingPointError(
                f"The loss diverged in training epoch {len(net.history)}. Lower lr."
            )

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        """Average over the batches, each weighted by its valid windows."""
        for prefix in ("train", "valid"):
            weight = f"{prefix}_windows"
            batches = [row for row in net.history[-1]["batches"] if weight in row]
            weights = [row[weight] for row in batches]
            for name in (
                batches[0].keys() - {weight, f"{prefix}_batch_size"} if batches else ()
            ):
                if name.startswith(prefix):
                    mean = np.average([row[name] for row in batches], weights=weights)
                    net.history.record(name, float(mean))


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
        self.first_epoch_ = len(net.history)

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        """Set the rate of the coming update."""
        if self.active_ and training:
            batch = (len(net.history[-1]["batches"]) - 0.5) / net.n_batches_
            done = (len(net.history) - 1 - self.first_epoch_ + batch) / net.n_epochs_
            falling = max(0, done - self.warm_up) / (1 - self.warm_up)
            rise = min(1, done / self.warm_up)
            self._scale(net, rise * (1 + math.cos(math.pi * falling)) / 2)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        """Put the peak rates back, for any later ``partial_fit``."""
        if self.active_:
            self._scale(net, 1)

    def _scale(self, net: Any, factor: float) -> None:
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = factor * peak


class RestoreBest(EarlyStopping):
    """Early stopping as the estimator's ``objective`` and ``patience`` say."""

    def __init__(self) -> None:
        super().__init__(load_best=True, sink=_discard)

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        """Keep the best weights so far, and stop when patience runs out."""
        if dataset_valid is not None and net.patience is not None:
            self.monitor = net.recipe.monitor
            self.patience = net.patience
            super().on_epoch_end(net, **kwargs)


def _discard(message: str) -> None:
    """Leave the reporting to the progress bar."""


class ShowProgress(Callback):
    """Show a bar over the training epochs."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        """Start without a bar, since the number of epochs is not yet known."""
        self.bar_: Any = None

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        """Advance the bar."""
        if self.bar_ is None:
            show = is_verbose() if net.verbose is None else bool(net.verbose)
            self.bar_ = progress(None, "Training", show, total=net.n_epochs_)
        names = [
            name for name in ("train_loss", "valid_brier") if name in net.history[-1]
        ]
        self.bar_.set_postfix({n: net.history[-1, n] for n in names}, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        """Close the bar."""
        if self.bar_ is not None:
            self.bar_.close()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the bar, which holds a stream."""
        return {"bar_": None}
