"""Where a network runs, and PyTorch's process-wide state while it does."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import psutil
import torch
from threadpoolctl import threadpool_limits

from ..threads import blas

# The generator and the thread count are global, so threads of one process take turns.
_LOCK = threading.RLock()


def resolve_device(device: str | torch.device) -> str:
    """Turn ``"auto"`` into CUDA if it works, or else into the CPU."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() and can_run("cuda") else "cpu"
    return str(device)


@cache
def can_run(device: str) -> bool:
    """Try a device, since PyTorch lists GPUs for which it has no kernels."""
    try:
        return (2 * torch.ones(1, device=device)).item() == 2
    except (RuntimeError, AssertionError) as error:
        warnings.warn(
            f"PyTorch cannot use {device}, so the CPU is used: {error}", stacklevel=2
        )
        return False


@contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """Seed PyTorch for the block, and restore the caller's generators after it."""
    gpus = [torch.device(device)] if device.startswith("cuda") else []
    with _LOCK, torch.random.fork_rng(gpus), torch.enable_grad():
        reseed(seed, device)
        cudnn = torch.backends.cudnn
        before, cudnn.deterministic = cudnn.deterministic, True
        try:
            yield
        finally:
            cudnn.deterministic = before


def reseed(seed: int, device: str) -> None:
    """Seed the generators of the CPU and of one device, and no others."""
    torch.default_generator.manual_seed(seed)
    if device.startswith("cuda"):
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep PyTorch and BLAS to one thread for the block, whatever other threads do."""
    with _LOCK, threadpool_limits(1, "blas"), without_threads():
        yield


@contextmanager
def without_threads() -> Iterator[None]:
    """Do the same without waiting for others. Pools only slow down small arrays."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with blas().limit(limits=1):
            yield
    finally:
        torch.set_num_threads(before)


def send(tensor: torch.Tensor, device: str | torch.device) -> torch.Tensor:
    """Copy a tensor to a device without waiting for it to finish its work."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


def has_room(n_bytes: int, device: str) -> bool:
    """Tell whether data would leave half of the device's free memory to the network."""
    if device.startswith("cuda"):
        return 2 * n_bytes < torch.cuda.mem_get_info(device)[0]
    return 2 * n_bytes < psutil.virtual_memory().available
