"""Migrate models and checkpoints of format 1, which has no linear factor."""

import pickle
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor

from ..data.windows import Windows
from .exposure import Exposure
from .fitted import PREFIX, Fitted
from .identity import INCIDENTAL, name_data
from .spec import InputSpec
from .storage import read_file, to_json

Stored = tuple[dict[str, Any], dict[str, Tensor]]

_UNKEYED = INCIDENTAL | {"readout", "use_cue"}
_SPEC = "ch_names sfreq window n_times mask_shape mask_settings subjects".split()  # noqa: SIM905


def migrate_model(description: dict[str, Any], tensors: dict[str, Tensor]) -> Stored:
    """Describe a model as later formats do, with the new parts off."""
    old, params = description["fitted"], description["params"]
    fitted = Fitted(
        spec=InputSpec(**description["spec"]),
        seed=old["seed_"],
        architecture=description["network"] | {"linear": False},
        linear=None,
        mean_mask=tensors.pop("mean_mask").numpy(),
        exposure=Exposure(trained=old["seen_stimuli_"]),
        train_index=np.array(old["train_index_"], int),
        valid_index=np.array(old["valid_index_"], int),
    )
    params["batch_size"] = params["batch_size"] or old["batch_size_"]
    companions = {PREFIX + name: value for name, value in fitted.to_tensors().items()}
    return description, tensors | companions


def find_checkpoint(
    folder: Path, params: dict[str, Any], windows: Windows, patience: int | None
) -> Stored | None:
    """Look under the names that format 1 gave to a fit with these ``params``."""
    if windows.features is not None or not any(folder.iterdir()):
        return None
    spec = InputSpec.of(windows).as_key()
    # Two defaults have changed, so today's may have been given or may stand for those.
    lengths = [{}, {"max_epochs": 25}] if params["max_epochs"] == 20 else [{}]
    for size, length in product([{}, {"batch_size": 32}], lengths):
        given = size | params | length
        try:
            settings = {n: _spell(given[n]) for n in sorted(given.keys() - _UNKEYED)}
        except pickle.PicklingError:  # so format 1 cannot have stored it
            return None
        text = to_json([settings, {name: spec[name] for name in _SPEC}])
        if (path := folder / f"{name_data(text, windows)}.safetensors").exists():
            stored = read_file(path, "checkpoint")
            return _migrate_checkpoint(stored, params["max_epochs"], patience)
    return None


def _migrate_checkpoint(stored: Stored, n_passes: int, patience: int | None) -> Stored:
    """Describe a checkpoint as later formats do.

    The schedule and the early stopping of one that is unfinished start again from its
    last pass, since validation now scores something else.
    """
    description, tensors = stored
    history = description["history"]
    best = {n: tensors.pop(n) for n in list(tensors) if n.startswith("best/")}
    name = "valid_brier" if "valid_corrected" in history[-1] else "valid_loss"
    scores = [row.get(name, 0) for row in history]
    gave_up = best and len(scores) - 1 - np.argmin(scores) == patience
    finished = bool(gave_up or len(history) >= n_passes)
    if finished:
        tensors |= {n.replace("best", "network", 1): v for n, v in best.items()}
    moments: dict[str, dict[str, Any]] = {}
    for key in [key for key in tensors if key.startswith("optimizer")]:
        index, moment = key.removeprefix("optimizer").split("/")
        moments.setdefault(index, {})[moment] = {"tensor": key}
    state = {"moments": moments, "groups": None, "callbacks": {}}
    return description | state | {"finished": finished, "linear": False}, tensors


def _spell(value: Any) -> str:
    try:
        return to_json(value)
    except TypeError:
        if isinstance(value, torch.nn.Module):
            weights = [tensor.cpu().numpy() for tensor in value.state_dict().values()]
            value = repr(value), weights
        return joblib.hash(value)
