"""What a fit finds besides the network's weights, and its form as tensors."""

import json
from dataclasses import dataclass, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import torch
from torch import Tensor

from ..linear.factor import LinearFactor
from .exposure import Exposure
from .spec import InputSpec
from .storage import to_json

PREFIX = "companions."  # of these tensors in the network's state dict


@dataclass
class Fitted:
    """The estimator's fitted attributes, each without its trailing underscore."""

    spec: InputSpec
    seed: int
    architecture: dict[str, Any]
    linear: LinearFactor | None
    mean_mask: np.ndarray | None
    exposure: Exposure
    train_index: np.ndarray
    valid_index: np.ndarray

    @classmethod
    def of(cls, model: Any) -> "Fitted":
        """Collect them from an estimator."""
        return cls(*(getattr(model, f"{field.name}_") for field in fields(cls)))

    def give_to(self, model: Any) -> None:
        """Set them on an estimator."""
        vars(model).update({f"{name}_": value for name, value in vars(self).items()})

    def to_tensors(self) -> dict[str, Tensor]:
        """Give the arrays by their paths, and the rest as the JSON ``description``."""
        tensors: dict[str, Tensor] = {}
        text = to_json(_pack(self, "fitted", tensors)).encode()
        return tensors | {"description": torch.from_numpy(np.array(bytearray(text)))}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Fitted":
        """Read them from the network's state dict."""
        if PREFIX + "description" not in state:
            raise ValueError(
                "These weights do not say what they were fitted on, so they load only "
                "into a fitted model."
            )
        tree = json.loads(state[PREFIX + "description"].cpu().numpy().tobytes())
        tree["exposure"].pop("seen", None)  # format 2; "solved" has what still matters
        return _unpack(cls, tree, state)


def _pack(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
        return {n: _pack(getattr(value, n), f"{path}/{n}", tensors) for n in names}
    if isinstance(value, list):
        return [_pack(item, f"{path}/{k}", tensors) for k, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        tensors[path] = torch.from_numpy(value.copy())
        return path
    return value


def _unpack(kind: Any, tree: Any, state: dict[str, Tensor]) -> Any:
    """Follow our own annotations, so that nothing in a file names a class."""
    if tree is None:
        return None
    if isinstance(kind, UnionType):
        kind = get_args(kind)[0]
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{n: _unpack(hints[n], part, state) for n, part in tree.items()})
    if get_origin(kind) is list:
        return [_unpack(get_args(kind)[0], item, state) for item in tree]
    return state[PREFIX + tree].cpu().numpy() if kind is np.ndarray else tree
