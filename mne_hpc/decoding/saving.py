"""What a model file holds."""

import warnings
from pathlib import Path
from typing import Any

from skorch.history import History
from torch import Tensor

from .. import __version__
from ..models.network import HybridPredictiveNet
from .format1 import migrate_model
from .storage import brief_history, read_file, to_json, write_file


def save_model(model: Any, path: Path) -> None:
    """Write a fitted estimator."""
    write_file(path, "model", *pack_model(model))


def pack_model(model: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Give a fitted estimator's description and tensors."""
    if model.module is not HybridPredictiveNet:
        raise ValueError("A model with its own module cannot be saved; pickle it.")
    params, changed = {}, model.changed_params()
    for name, value in model.get_params(deep=False).items():
        try:
            to_json(value)
        except TypeError:
            if name in changed and name != "encoder":
                warnings.warn(f"{name} is not stored in the file.", stacklevel=4)
        else:
            params[name] = value
    if "optimizer" not in params:  # its settings would not suit the default one
        params = {n: v for n, v in params.items() if not n.startswith("optimizer__")}
    own = model.encoder is not None
    description = {
        "version": __version__,
        "params": params,
        "encoder": type(model.network.signal_encoder.model).__name__ if own else None,
        "history": brief_history(model.history),
    }
    return description, model.network.state_dict()


def load_model(cls: Any, path: Path, encoder: Any, device: str) -> Any:
    """Rebuild a fitted estimator. Nothing in the file names code to import."""
    description, tensors = read_file(path, "model")
    if description["format"] == 1:
        description, tensors = migrate_model(description, tensors)
    return unpack_model(cls, description, tensors, encoder, device, path)


def unpack_model(
    cls: Any,
    description: dict[str, Any],
    tensors: dict[str, Tensor],
    encoder: Any,
    device: str,
    path: Path,
) -> Any:
    """Undo :func:`pack_model`, for what was read from ``path``."""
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
    try:
        model._restore(tensors)
    except RuntimeError as error:
        raise ValueError(
            f"The weights in {path} do not fit the network; its encoder was "
            f"{description['encoder'] or 'the default'}. {error}"
        ) from error
    model.history = History(description["history"])
    return model
