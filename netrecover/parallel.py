"""The parallel maps: workers for independent solves, and threads within one solve."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeVar

from netrecover.errors import InputError, require

_CONNECT_SECONDS = 10

Item = TypeVar("Item")
Answer = TypeVar("Answer")

Progress = Callable[[str, float], None]
"""Called on long runs with what is being done, and the share of it that is done."""


def parallel_map(function: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """`map(function, items)`, in order, on the workers that `joblib.parallel_config` names."""
    if "joblib" not in sys.modules:  # so no workers are named, and importing it is slow
        return map(function, items)
    import joblib

    # An item is bound to its function: joblib would place a large argument on one Dask worker,
    # and it would be lost if that worker died.
    tasks = (joblib.delayed(partial(function, item))() for item in items)
    return joblib.Parallel(return_as="generator")(tasks)


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send each `parallel_map` in the block to the Dask scheduler at `address`, if one is given."""
    if not address:
        yield
        return
    distributed = require("distributed", "cluster", "A Dask scheduler")
    import joblib

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}: {error}.") from None
    with client, joblib.parallel_config(backend="dask", client=client):
        yield


def in_threads(function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """`map(function, items)` on every core, for kernels and other code that frees the GIL."""
    items = list(items)
    if len(items) < 2 or cores() < 2 or threading.current_thread().name.startswith(__name__):
        return [function(item) for item in items]
    return list(_pool(os.getpid()).map(function, items))


def cores() -> int:
    """The threads to use: the cores at hand, or `OMP_NUM_THREADS`, which joblib's workers get."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    if wanted.isdigit() and int(wanted):
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # One per process, since a forked child does not inherit the threads.
    return ThreadPoolExecutor(cores(), thread_name_prefix=__name__)
