"""Let a fit that was killed go on where it stopped."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from skorch.callbacks import Callback, LRScheduler
from skorch.history import History
from torch import Tensor

from ..data.windows import Windows
from ..storage.files import read_file, write_file
from ..storage.fitted import PREFIX
from .identity import name_fit
from .saving import describe_model


class Checkpoint(Callback):
    """The file that belongs to one fit, named by a hash of its data and settings.

    It is the last callback, so it finds the others' state as they leave it. The file
    opens as a model too. A fit that goes on solves the linear factor again.

    Parameters
    ----------
    net : HybridPredictiveCoder
        The estimator, with a ``checkpoint_dir``.
    windows : Windows
        Its training data.
    n_passes : int
        The length of the fit.
    groups : array-like | None
        What was given to ``fit`` for the splitter.
    """

    def __init__(self, net: Any, windows: Windows, n_passes: int, groups: Any) -> None:
        folder = Path(net.checkpoint_dir).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        params = clone(net).changed_params() | {"max_epochs": n_passes}
        codes = pd.factorize(np.ravel([] if groups is None else groups))[0]
        self.path = folder / f"{name_fit(params, windows, codes)}.safetensors"
        self.stored_: dict[str, Any] = {}
        if self.path.exists():
            self.stored_, self.tensors_ = read_file(self.path, "checkpoint")

    def passes_left(self, n_passes: int) -> int:
        """Count the passes that remain."""
        done = len(self.stored_.get("history", []))
        return 0 if self.stored_.get("finished") else max(0, n_passes - done)

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        """Put the stored state, if there is one, into the freshly initialised net."""
        if not (stored := self.stored_):
            return
        weights = {
            name.removeprefix("network/"): value
            for name, value in self.tensors_.items()
            if name.startswith("network/") and PREFIX not in name
        }
        net.network.load_state_dict(weights)
        net.history = History(stored["history"])
        state = net.optimizer_.state_dict()
        moments = _from_plain(stored["moments"], self.tensors_)
        state["state"] = {int(index): moment for index, moment in moments.items()}
        state["param_groups"] = stored["groups"]
        net.optimizer_.load_state_dict(state)
        for name, callback in net.callbacks_:
            attributes = _from_plain(stored["callbacks"].get(name, {}), self.tensors_)
            if schedule := attributes.pop("lr_scheduler_", None):
                callback.lr_scheduler_.load_state_dict(schedule)
            vars(callback).update(attributes)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        """Write the state after a pass."""
        self._save(net, finished=False)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        """Write the weights that the fit ends with."""
        if not net.interrupted_ and not self.stored_.get("finished"):
            self._save(net, finished=True)

    def _save(self, net: Any, finished: bool) -> None:
        tensors = {
            f"network/{n}": value for n, value in net.network.state_dict().items()
        }
        callbacks: dict[str, dict[str, Any]] = {}
        for name, callback in [] if finished else net.callbacks_[:-1]:
            state = {n: value for n, value in vars(callback).items() if n.endswith("_")}
            if isinstance(callback, LRScheduler):
                state["lr_scheduler_"] = callback.lr_scheduler_.state_dict()
            callbacks[name] = {}
            for attribute, value in state.items():
                if isinstance(value, list) and not all(map(np.isscalar, value)):
                    continue  # a scoring callback's batches of this pass
                try:
                    plain = _to_plain(value, f"callbacks/{name}/{attribute}", tensors)
                except TypeError:  # an object, such as a bar, that a new fit makes anew
                    continue
                callbacks[name][attribute] = plain
        optimizer = net.optimizer_.state_dict()
        description = describe_model(net)[0] | {
            "seed": net.seed_,
            "finished": finished,
            "groups": optimizer["param_groups"],
            "moments": _to_plain(optimizer["state"], "optimizer", tensors),
            "callbacks": callbacks,
        }
        write_file(self.path, "checkpoint", description, tensors)


def _to_plain(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """Make JSON of nested state, moving its tensors to ``tensors``."""
    if torch.is_tensor(value):
        tensors[path] = value
        return {"tensor": path}
    if isinstance(value, dict):
        items = [
            [key, _to_plain(item, f"{path}/{key}", tensors)]
            for key, item in value.items()
            if not str(key).startswith(PREFIX)
        ]
        return {"items": items}
    if isinstance(value, list | tuple):
        return [_to_plain(item, f"{path}/{k}", tensors) for k, item in enumerate(value)]
    if value is None or np.isscalar(value):
        return value
    raise TypeError(f"{type(value).__name__} cannot be stored.")


def _from_plain(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"tensor": str(path)}:
            return tensors[path]
        case {"items": list(items)}:
            return {key: _from_plain(item, tensors) for key, item in items}
        case dict():
            return {key: _from_plain(item, tensors) for key, item in value.items()}
        case list():
            return [_from_plain(item, tensors) for item in value]
    return value
