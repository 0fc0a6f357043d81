"""The parallel maps: workers for independent solves, and threads within one solve."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from netrecover.errors import InputError, NetrecoverError, require
from netrecover.progress import counted, report

if TYPE_CHECKING:
    from joblib._dask import DaskDistributedBackend

_WAIT_SECONDS = 10  # for a scheduler to answer, or a worker to join

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def parallel_map(function: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """`map(function, items)`, in order, on the workers that `joblib.parallel_config` names."""
    if "joblib" not in sys.modules:  # so no workers are named, and importing it is slow
        return map(function, items)
    import joblib

    backend = joblib.parallel.get_active_backend()[0]
    if type(backend).__name__ == "DaskDistributedBackend":
        return _on_dask(backend, function, items)
    return joblib.Parallel(return_as="generator")(map(joblib.delayed(function), items))


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send each `parallel_map` in the block to the Dask scheduler at `address`, if one is given."""
    if not address:
        yield
        return
    distributed = require("distributed", "cluster", "A Dask scheduler")
    import joblib

    try:
        client = distributed.Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}: {error}.") from None
    with (
        client,
        joblib.parallel_config("dask", client=client, wait_for_workers_timeout=_WAIT_SECONDS),
    ):
        yield


def _on_dask(
    backend: DaskDistributedBackend, function: Callable[[Item], Answer], items: Iterable[Item]
) -> Iterator[Answer]:
    """The map on the backend's client. joblib's own waits forever for a task that Dask gave up."""
    executor = backend.client.get_executor(pure=False, **backend.submit_kwargs)
    ahead = 4 * max(sum(backend.client.nthreads().values()), 1)
    pending: deque[Future[Answer]] = deque()
    try:
        for item in items:
            # Bound to its function, an item is not searched for Dask's keys and tasks.
            pending.append(executor.submit(partial(function, item)))
            if len(pending) > ahead:
                yield _awaited(backend, pending.popleft())
        while pending:
            yield _awaited(backend, pending.popleft())
    finally:
        for task in pending:
            task.cancel()


def _awaited(backend: DaskDistributedBackend, task: Future[Answer]) -> Answer:
    """A task's answer, however long it takes, as long as the cluster has a worker."""
    import distributed

    patience = backend.wait_for_workers_timeout or None
    try:
        with backend.retrieval_context():
            while not wait([task], patience).done:
                backend.client.wait_for_workers(1, timeout=patience)
        return task.result()
    except distributed.KilledWorker:
        problem = "lost every worker that ran one of the tasks. They may need more memory"
    except TimeoutError:
        if task.done():  # the task's own error
            raise
        problem = "has no workers"
    except (CancelledError, distributed.comm.CommClosedError):
        problem = "stopped before the work was done"
    raise NetrecoverError(f"The Dask cluster {problem}.")


def in_threads(
    function: Callable[[Item], Answer], items: Iterable[Item], doing: str | None = None
) -> list[Answer]:
    """`map(function, items)` on every core, for kernels and other code that frees the GIL.

    Each answer is a sign of progress: of what this is `doing`, or else of the job that it serves.
    """
    items, answers = list(items), []
    alone = len(items) < 2 or cores() < 2 or threading.current_thread().name.startswith(__name__)
    coming = map(function, items) if alone else _pool(os.getpid()).map(function, items)
    for answer in coming if doing is None else counted(doing, coming, len(items)):
        answers.append(answer)
        report()
    return answers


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
