"""Progress from deep within a solve, without a callback in every signature on the way."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from netrecover.parallel import Progress

_SECONDS_APART = 0.5


@dataclass(slots=True)
class _Listener:
    progress: Progress
    last: float
    doing: str = "Solving"
    share: float = 0.0


_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(progress: Progress | None) -> Iterator[None]:
    """Send what long solves, bounds and intervals report within this block to `progress`."""
    token = _listener.set(_Listener(progress, time.monotonic()) if progress else _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)


def report(doing: str | None = None, share: float = 0.0, *, now: bool = False) -> None:
    """Say what is being done, or repeat the last word. Unless `now`, at most twice a second."""
    if (listener := _listener.get()) is None:
        return
    if doing is not None:
        listener.doing, listener.share = doing, share
    if now or time.monotonic() - listener.last >= _SECONDS_APART:
        listener.last = time.monotonic()
        listener.progress(listener.doing, listener.share)


def report_error(doing: str, error: float, tolerance: float) -> None:
    """Report an iteration's relative error, and the share of the wanted digits that it has."""
    if _listener.get() is not None and 0 < tolerance < min(error, 1):
        share = max(math.log(error) / math.log(tolerance), 0.0)
        report(f"{doing} (error {error:.0e})", share)
