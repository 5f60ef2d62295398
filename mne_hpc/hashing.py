"""Know data, files and code by their contents."""

import hashlib
import inspect
import os
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import joblib
import numpy as np

_LIBRARIES = {"builtins", "mne_hpc", "numpy", "sklearn", "skorch", "torch"}


def digest(*parts: str | np.ndarray) -> str:
    """Give the SHA-256 of texts and of arrays' bytes, laid end to end."""
    state = hashlib.sha256()
    for part in parts:
        state.update(
            part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data
        )
    return state.hexdigest()


def file_digest(path: str | Path) -> str:
    """Give the SHA-256 of a file, reading it again only when it has changed."""
    return _read_digest(os.path.realpath(path), file_state(path))


def file_state(path: str | Path) -> tuple[int, ...]:
    """Give numbers that change when a file does."""
    stat = os.stat(path)
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(maxsize=2**16)
def _read_digest(path: str, state: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def spell(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Make plain data of a parameter; of a user's function or class, by its code."""
    import torch  # slow to load, and not needed to hash data
    from skorch.callbacks import Callback

    if id(value) in within:
        return None
    again = partial(spell, within=(*within, id(value)))
    match value:
        case None | bool() | int() | float() | str():
            return value
        case dict():
            return sorted([str(key), again(item)] for key, item in value.items())
        case list() | tuple():
            return [again(item) for item in value]
        case frozenset() | set():
            return sorted(map(repr, value))
        case torch.Tensor():
            return joblib.hash(value.detach().cpu().double().numpy())
        case torch.nn.Module():
            return again([type(value), repr(value), value.state_dict()])
        case Callback():
            return again([type(value), value.get_params(deep=False)])
        case partial():
            return again([value.func, value.args, value.keywords])
        case MethodType():
            return again(value.__func__)
        case CodeType():
            return again([value.co_code.hex(), value.co_consts, value.co_names])
        case FunctionType() | type() if value.__module__.split(".")[0] in _LIBRARIES:
            return value.__qualname__
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            numbers = [cell for cell in cells if isinstance(cell, int | float | str)]
            return again([value.__code__, value.__defaults__, numbers])
        case type():
            methods = [m for m in vars(value).values() if isinstance(m, FunctionType)]
            return again([value.__qualname__, value.__bases__, methods])
    return joblib.hash(value)


def digest_callable(function: Any) -> str:
    """Hash a function's code, or an object's class and plain arguments."""
    if not isinstance(function, FunctionType | MethodType | partial) and not hasattr(
        function, "state_dict"
    ):
        names = inspect.signature(type(function).__init__).parameters
        given = [getattr(function, name, None) for name in names]
        plain = [value for value in given if isinstance(value, int | float | str)]
        function = [type(function), plain]
    return digest(repr(spell(function)))
