"""What a model file holds."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skorch.history import History

from .. import __version__
from ..models.devices import seeded
from ..models.network import HybridPredictiveNet
from .inputs import InputSpec
from .storage import brief_history, read_file, to_json, write_file

_STORED = ("batch_size_", "seed_", "seen_stimuli_", "train_index_", "valid_index_")


def save_model(model: Any, path: Path) -> None:
    """Write a fitted estimator."""
    if model.module is not HybridPredictiveNet:
        raise ValueError("A model with its own module cannot be saved; pickle it.")
    params, changed = {}, model.changed_params()
    for name, value in model.get_params(deep=False).items():
        try:
            to_json(value)
        except TypeError:
            if name in changed and name != "encoder":
                warnings.warn(f"{name} is not stored in the file.", stacklevel=3)
        else:
            params[name] = value
    own = model.encoder is not None
    description = {
        "version": __version__,
        "params": params,
        "encoder": type(model.network.signal_encoder.model).__name__ if own else None,
        "spec": asdict(model.spec_),
        "network": model.network.architecture,
        "fitted": {name: getattr(model, name) for name in _STORED},
        "history": brief_history(model.history),
    }
    tensors = {"mean_mask": torch.from_numpy(model.mean_mask_)}
    write_file(path, "model", description, model.network.state_dict() | tensors)


def load_model(cls: Any, path: Path, encoder: Any, device: str) -> Any:
    """Rebuild a fitted estimator. Nothing in the file names code to import."""
    description, tensors = read_file(path, "model")
    if (description["encoder"] is None) != (encoder is None):
        raise ValueError(
            f"{path} was saved with the encoder {description['encoder']}; give load "
            "the same as encoder=."
        )
    local = {
        "encoder": encoder,
        "device": device,
        "compile": False,
        "checkpoint_dir": None,
    }
    model = cls(**description["params"] | local)
    model.spec_ = InputSpec(**description["spec"])
    for name in _STORED:
        value = description["fitted"][name]
        setattr(model, name, np.array(value, int) if "index" in name else value)
    with seeded(0, "cpu"):
        # The file's sizes win over whatever the defaults have since become.
        usual = HybridPredictiveNet(**model.get_params_for("module")).architecture
        for name, value in description["network"].items():
            if value != usual[name]:
                setattr(model, f"module__{name}", value)
        model.initialize()
    model.mean_mask_ = tensors.pop("mean_mask").numpy()
    try:
        model.network.load_state_dict(tensors, strict=True)
    except RuntimeError as error:
        raise ValueError(
            f"The weights in {path} do not fit the network; its encoder was "
            f"{description['encoder'] or 'the default'}. {error}"
        ) from error
    model.network.eval()
    model.history = History(description["history"])
    return model
