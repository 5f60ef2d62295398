"""Use the cores for whole pieces of work, and not within small matrix products."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_MOST_WORKERS = 8  # since each holds copies of one subject's signals

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@contextmanager
def workers() -> Iterator[Map]:
    """Yield a ``map`` on as many threads as BLAS had, and keep BLAS to one meanwhile.

    The result is then the same for any number of cores.
    """
    count = min((pool["num_threads"] for pool in blas().info()), default=1)
    with blas().limit(limits=1), ThreadPoolExecutor(min(count, _MOST_WORKERS)) as pool:
        yield pool.map if count > 1 else map


@cache
def blas() -> ThreadpoolController:
    """Find the BLAS libraries of NumPy and SciPy, which takes milliseconds."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")
