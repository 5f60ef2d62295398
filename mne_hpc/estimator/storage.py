"""The model file: safetensors, with a JSON description in its header."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..files import atomic_path

FORMAT_VERSION = 1


def write_model(
    path: Path, description: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Write a model file atomically."""
    text = to_json(description)
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    header = {
        "mne_hpc_format": str(FORMAT_VERSION),
        "description": text,
        "sha256": _checksum(text, tensors),
    }
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: its folder does not exist.")
    with atomic_path(path) as temporary:
        save_file(tensors, temporary, header)


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Read a model file's description and tensors, checking that they are whole."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            version = int(header["mne_hpc_format"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or not an mne_hpc model.") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} was saved by a newer mne_hpc, in format {version}; this one reads "
            f"up to format {FORMAT_VERSION}. Upgrade mne_hpc."
        )
    text = header.get("description", "")
    if header.get("sha256") != _checksum(text, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    return json.loads(text), tensors


def to_json(value: Any) -> str:
    """Encode plain data and NumPy's; anything else raises ``TypeError``."""
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored.")


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{list(value.shape)}".encode())
        digest.update(value.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
