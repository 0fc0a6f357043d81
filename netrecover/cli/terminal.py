"""The progress bar, and printing past it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from netrecover.progress import reporting

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_shown: list[Bar] = []


@contextmanager
def progress_bar(before: Callable[[], None]) -> Iterator[None]:
    """Draw what is reported in this block on stderr, if that is a terminal; but `before` that."""

    def draw(doing: str, share: float) -> None:
        if not _shown:
            from rich.console import Console
            from rich.progress import Progress as Bar

            before()
            _shown.append(Bar(console=Console(stderr=True), transient=True, redirect_stdout=False))
            _shown[0].add_task(doing, total=1)
            _shown[0].start()
        is_new = _shown[0].tasks[0].description.split(" (")[0] != doing.split(" (")[0]
        _shown[0].update(_shown[0].task_ids[0], description=doing, completed=share, refresh=is_new)

    try:
        with reporting(draw if sys.stderr.isatty() else None):
            yield
    finally:
        _clear()


def say(text: object, file: TextIO | None = None) -> None:
    """Print in place of the bar, which returns with the next report."""
    _clear()
    print(text, file=file)


def _clear() -> None:
    if _shown:
        _shown.pop().stop()
