"""Where files go, and how they are written without loss."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pooch


def cache_root(folder: str | Path | None = None) -> Path:
    """Give ``folder``, ``MNE_HPC_CACHE_DIR`` or the user's cache folder."""
    root = folder or os.environ.get("MNE_HPC_CACHE_DIR") or pooch.os_cache("mne_hpc")
    return Path(root).expanduser().absolute()


def check_overwrite(path: str | Path, overwrite: bool) -> Path:
    """Give the path to write to, unless a file is there that has to stay."""
    path = Path(path).expanduser()
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. To replace it, pass overwrite=True.")
    return path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block succeeds.

    A symbolic link is written through, and a replaced file keeps its mode.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        if replaces := target.is_file():
            temporary.touch(0o600)  # the old file may have been private
        yield temporary
        if replaces:
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
