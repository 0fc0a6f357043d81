"""Keeping linear algebra's threads from fighting over the cores.

numpy and scipy each ship a BLAS with its own threads, which spin for a while after every call.
Code that alternates between them and our own threads runs several times slower for it. So a job
holds them to one thread, but for its few long calls. The user's settings return afterwards.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ContextDecorator, contextmanager, nullcontext
from functools import cached_property
from typing import Any


class _OneThread(ContextDecorator):
    """A decorator or context. Jobs may nest, or overlap in threads; the last one restores."""

    def __init__(self) -> None:
        self._lock, self._jobs = threading.Lock(), 0
        self._settings: list[int] = []

    @cached_property
    def _libraries(self) -> list[Any]:
        import scipy.linalg  # noqa: F401  (loads its BLAS)
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._jobs:
                self._settings = [library.get_num_threads() for library in self._libraries]
                self._set([1] * len(self._libraries))
            self._jobs += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._jobs -= 1
            if not self._jobs:
                self._set(self._settings)

    def unless_long(self, operations: float) -> AbstractContextManager[None]:
        """A context that gives back all threads, for a call of enough arithmetic to gain."""
        return self._lifted() if operations > 5e9 else nullcontext()

    @contextmanager
    def _lifted(self) -> Iterator[None]:
        with self:
            self._set(self._settings)
            try:
                yield
            finally:
                self._set([1] * len(self._libraries))

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)


one_blas_thread = _OneThread()
