"""Warnings, errors and log lines that say which recording they are about."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mne.utils import logger

_prefix: ContextVar[str] = ContextVar("prefix", default="")


@contextmanager
def about(name: str) -> Iterator[None]:
    """Put a file's name before what is said or refused within."""
    token = _prefix.set(f"{name}: ")
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        if type(error) not in (ValueError, FileNotFoundError):
            raise
        raise type(error)(f"{name}: {error}") from error
    finally:
        _prefix.reset(token)


def warn(message: str) -> None:
    """Warn at the line that called this package, however far up that is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("mne_hpc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(_prefix.get() + message, stacklevel=level)


def log(message: str) -> None:
    """Inform through MNE's logger."""
    logger.info(_prefix.get() + message)
