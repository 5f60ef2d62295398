"""Let a fit that was killed go on where it stopped."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from sklearn.base import clone
from skorch.history import History
from torch import Tensor

from ..model_selection import find_groups
from ..windows import Windows
from .inputs import InputSpec
from .storage import brief_history, read_file, to_json, write_file

# These change neither the data nor what a training step computes.
_INCIDENTAL = {"checkpoint_dir", "device", "readout", "resident", "use_cue", "verbose"}


class Checkpoint:
    """The file that belongs to one fit, named by a hash of its data and settings.

    Each pass seeds its own random numbers, and the schedule and the early stopping
    follow from the history, so none of them needs storing.

    Parameters
    ----------
    net : SequenceTrainer
        The estimator, with a ``checkpoint_dir``.
    windows : Windows
        Its training data.
    n_epochs : int
        The length of the fit.
    """

    def __init__(self, net: Any, windows: Windows, n_epochs: int) -> None:
        spec = InputSpec.of(windows)
        params = clone(net).changed_params() | {"max_epochs": n_epochs}
        settings = {n: _spell(params[n]) for n in sorted(params.keys() - _INCIDENTAL)}
        digest = hashlib.sha256(to_json([settings, asdict(spec)]).encode())
        labels = find_groups(windows.metadata).labels, spec.subject_rows(windows)
        masks = windows.mask_bank, windows.mask_index
        for array in (windows.data, windows.valid, windows.good, *masks, *labels):
            digest.update(repr(np.shape(array)).encode())  # type: ignore[arg-type]
            digest.update(np.ascontiguousarray(array).data)
        folder = Path(net.checkpoint_dir).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{digest.hexdigest()[:32]}.safetensors"
        self.stored = read_file(self.path, "checkpoint") if self.path.exists() else None

    def seed(self, default: int) -> int:
        """Give the seed of the fit that is to go on, or else the default."""
        return self.stored[0]["seed"] if self.stored else default

    def save(self, net: Any) -> None:
        """Write the state after a pass, atomically."""
        optimizer = net.optimizer_.state_dict()
        parts = {"network": net.network.state_dict(), "best": net.best_weights_}
        parts |= {f"optimizer{k}": state for k, state in optimizer["state"].items()}
        tensors = {
            f"{part}/{name}": torch.as_tensor(value)
            for part, state in parts.items()
            for name, value in state.items()
        }
        description = {
            "seed": net.seed_,
            "groups": optimizer["param_groups"],
            "history": brief_history(net.history),
        }
        write_file(self.path, "checkpoint", description, tensors)

    def restore(self, net: Any) -> None:
        """Put the stored state, if there is one, into a freshly initialised net."""
        if self.stored is None:
            return
        description, tensors = self.stored
        parts: dict[str, dict[str, Tensor]] = {"best": {}}
        for key, value in tensors.items():
            part, name = key.split("/", 1)
            parts.setdefault(part, {})[name] = value
        net.network.load_state_dict(parts.pop("network"))
        net.best_weights_ = parts.pop("best")
        state = {int(part.removeprefix("optimizer")): parts[part] for part in parts}
        net.optimizer_.load_state_dict(
            {"state": state, "param_groups": description["groups"]}
        )
        net.history = History(description["history"])


def _spell(value: Any) -> str:
    try:
        return to_json(value)
    except TypeError:
        if isinstance(value, torch.nn.Module):
            weights = [tensor.cpu().numpy() for tensor in value.state_dict().values()]
            value = repr(value), weights
        return joblib.hash(value)
