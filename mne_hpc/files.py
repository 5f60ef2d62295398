"""Identify files by their contents, and write them atomically."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import pooch


def cache_root(folder: str | Path | None = None) -> Path:
    """Give ``folder``, ``MNE_HPC_CACHE_DIR`` or the user's cache folder."""
    root = folder or os.environ.get("MNE_HPC_CACHE_DIR") or pooch.os_cache("mne_hpc")
    return Path(root).expanduser().absolute()


def file_digest(path: str | Path) -> str:
    """Give the SHA-256 of a file, reading it again only when it has changed."""
    stat = os.stat(path)
    stamp = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return _digest(os.path.realpath(path), stamp)


@lru_cache(maxsize=2**16)
def _digest(path: str, stamp: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
