"""Progress from deep within a job, without a callback in every signature on the way."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")

Progress = Callable[[str, float], None]
"""Called on long runs with what is being done, and the share of it that is done."""

_SECONDS_APART = 0.5


@dataclass(slots=True)
class _Listener:
    progress: Progress
    last: float
    doing: str = "Working"
    share: float = 0.0
    in_step: bool = False


_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(progress: Progress | None) -> Iterator[None]:
    """Call `progress` with what is being done and the share that is done, within this block.

    It serves the jobs that take no `progress` of their own, such as intervals and reports.

    Examples
    --------
    >>> import networkx as nx, netrecover as nr
    >>> with nr.reporting(print):
    ...     routing = nr.route(nx.path_graph(3))
    Finding routes 1.0
    """
    token = _listener.set(_Listener(progress, time.monotonic()) if progress else _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)


def report(doing: str | None = None, share: float = 0.0, *, now: bool = False) -> None:
    """Say what is being done, or repeat the last word. Unless `now`, at most twice a second."""
    if (listener := _listener.get()) is None:
        return
    if news := doing is not None and not listener.in_step:
        listener.doing, listener.share = doing, share
    if (now and news) or time.monotonic() - listener.last >= _SECONDS_APART:
        listener.last = time.monotonic()
        listener.progress(listener.doing, listener.share)


def report_error(doing: str, error: float, tolerance: float) -> None:
    """Report an iteration's relative error, and the share of the wanted digits that it has."""
    if _listener.get() is not None and 0 < tolerance < min(error, 1):
        share = max(math.log(error) / math.log(tolerance), 0.0)
        report(f"{doing} (error {error:.0e})", share)


@contextmanager
def step(doing: str, share: float = 0.0) -> Iterator[None]:
    """One step of a job. What its parts report only repeats it, to show that work goes on."""
    report(doing, share, now=True)
    if (listener := _listener.get()) is None or listener.in_step:
        yield
        return
    listener.in_step = True
    try:
        yield
    finally:
        listener.in_step = False


def counted(doing: str, items: Iterable[Item], count: int) -> Iterator[Item]:
    """So many items, of which each takes a `step` to make."""
    done, remaining = 0, iter(items)
    while True:
        with step(doing, done / count if done < count else 1.0):
            try:
                item = next(remaining)
            except StopIteration:
                return
        done += 1
        yield item
