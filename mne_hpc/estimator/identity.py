"""Tell one fit from another, by its data and by what its settings do."""

import hashlib
from dataclasses import asdict
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import joblib
import numpy as np
import torch
from skorch.callbacks import Callback

from ..data.splits import find_groups
from ..data.windows import Windows
from ..models.devices import seeded
from ..models.external import ExternalEncoder
from .inputs import InputSpec
from .storage import to_json

# These change neither the data nor the weights that a fit ends with.
_INCIDENTAL = {"checkpoint_dir", "device", "resident", "verbose"}
_LIBRARIES = {"builtins", "mne_hpc", "numpy", "sklearn", "skorch", "torch"}


def name_fit(params: dict[str, Any], windows: Windows, *held_out: np.ndarray) -> str:
    """Hash a fit's changed parameters, its data and any groups of its split."""
    spec = InputSpec.of(windows)
    settings = {n: _spell(params[n]) for n in params.keys() - _INCIDENTAL - {"encoder"}}
    if "encoder" in params:
        settings["encoder"] = _probe(params["encoder"], spec)
    text = to_json([sorted(settings.items()), asdict(spec)])
    digest = hash_data(hashlib.sha256(text.encode()), windows)
    for array in (windows.rest, windows.features, *held_out):
        _update(digest, array)
    return digest.hexdigest()[:32]


def hash_data(digest: Any, windows: Windows) -> Any:
    """Add the signals, masks, groups and subjects to a hash, and return it."""
    subjects = InputSpec.of(windows).subject_rows(windows)
    signals = windows.data, windows.valid, windows.good
    masks = windows.mask_bank, windows.mask_index
    for array in (*signals, *masks, find_groups(windows.metadata).labels, subjects):
        _update(digest, array)
    return digest


def _update(digest: Any, array: np.ndarray | None) -> None:
    if array is not None and array.size:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)


def _probe(encoder: Any, spec: InputSpec) -> list[Any]:
    """Describe an encoder by its layers and by what it computes.

    That notices an edit wherever the code lives, and takes no notice of comments.
    """
    shape = len(spec.ch_names), spec.n_times
    sizes = dict(n_chans=shape[0], n_times=shape[1], sfreq=spec.sfreq, n_outputs=16)
    with seeded(0, "cpu"), torch.no_grad():
        model = ExternalEncoder(encoder, sizes, (1, 1, 1)).model
        given = (
            _spell(model.state_dict()) if isinstance(encoder, torch.nn.Module) else 0
        )
        for weight in model.parameters():  # a layer that starts at zero hides the rest
            weight += 0.05 * torch.randn_like(weight)
        x = torch.randn(4, *shape)
        outputs = [model.train(mode)(x).flatten().float() for mode in (False, True)]
        # Three digits are the same on another processor.
        sums = [
            f"{value:.2e}"
            for output in outputs
            for value in (output.norm(), (output + torch.randn_like(output)).norm())
        ]
    layers = [(type(part).__name__, part.extra_repr()) for part in model.modules()]
    return [layers, [w.requires_grad for w in model.parameters()], given, sums]


def _spell(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Make plain data of a parameter; of a user's function or class, by its code."""
    if id(value) in within:
        return None
    spell = partial(_spell, within=(*within, id(value)))
    match value:
        case None | bool() | int() | float() | str():
            return value
        case dict():
            return sorted([str(key), spell(item)] for key, item in value.items())
        case list() | tuple():
            return [spell(item) for item in value]
        case frozenset() | set():
            return sorted(map(repr, value))
        case torch.Tensor():
            return joblib.hash(value.detach().cpu().double().numpy())
        case torch.nn.Module():
            return spell([type(value), repr(value), value.state_dict()])
        case Callback():
            return spell([type(value), value.get_params(deep=False)])
        case partial():
            return spell([value.func, value.args, value.keywords])
        case MethodType():
            return spell(value.__func__)
        case CodeType():
            return spell([value.co_code.hex(), value.co_consts, value.co_names])
        case FunctionType() | type() if value.__module__.split(".")[0] in _LIBRARIES:
            return value.__qualname__
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            numbers = [cell for cell in cells if isinstance(cell, int | float | str)]
            return spell([value.__code__, value.__defaults__, numbers])
        case type():
            methods = [m for m in vars(value).values() if isinstance(m, FunctionType)]
            return spell([value.__qualname__, value.__bases__, methods])
    return joblib.hash(value)
