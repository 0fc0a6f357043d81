"""Hot loops, written once: compiled by numba for large jobs, and interpreted for small ones."""

from __future__ import annotations

import gc
import logging
import sys
import zlib
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any

# Loading numba and a cached kernel takes about as long as interpreting this many loop passes.
_WORTH_COMPILING = 200_000
# A first compilation takes far longer, so a run of small jobs is given more time to finish.
_WORTH_COMPILING_IN_ALL = 1_500_000


class kernel:  # named as a decorator
    """A function that numba compiles on its first call. It may call other kernels by name."""

    _work_done = 0.0

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        update_wrapper(self, function)

    def __call__(self, *arguments: object) -> Any:  # noqa: ANN401 (whatever the function gives)
        return self.compiled(*arguments)

    @classmethod
    def worthwhile(cls, work: float) -> bool:
        """Whether a job of about `work` inner loop passes should be compiled.

        Small jobs add up, so a process that runs many of them goes over to compiled code.
        """
        cls._work_done += work
        large = work >= _WORTH_COMPILING or cls._work_done >= _WORTH_COMPILING_IN_ALL
        return large or "numba" in sys.modules

    @classmethod
    def expect(cls, work: float) -> None:
        """Compile from the start, if a job's many small calls will add up to that anyway."""
        if work >= _WORTH_COMPILING_IN_ALL:
            cls._work_done += work

    def sized(self, work: float) -> Callable[..., Any]:
        """The quicker form of this kernel for a job of about `work` inner loop passes."""
        return self.compiled if self.worthwhile(work) else self.interpreted

    @cached_property
    def interpreted(self) -> Callable[..., Any]:
        return self._calling("interpreted")

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        return self._compile(callable_from_python=True)

    @cached_property
    def inner(self) -> Callable[..., Any]:
        """The form that other kernels call. It needs no wrapper for Python, nor a cache."""
        return self._compile(callable_from_python=False)

    def _compile(self, callable_from_python: bool) -> Callable[..., Any]:
        import numba

        _watch_compilation()
        function = self._calling("inner")
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        if not callable_from_python:
            return numba.njit(no_cpython_wrapper=True, forceinline=True, **options)(function)
        # numba's cache notices edits only in a kernel's own file, but goes by the kernel's name.
        if others := self._files() - {self._function.__code__.co_filename}:
            sources = b"".join(Path(name).read_bytes() for name in sorted(others))
            function.__qualname__ += f"_{zlib.crc32(sources):08x}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no cache folder is writable
            return numba.njit(**options)(function)

    def _callees(self) -> dict[str, kernel]:
        named = {
            name: self._function.__globals__.get(name) for name in self._function.__code__.co_names
        }
        return {name: value for name, value in named.items() if isinstance(value, kernel)}

    def _files(self) -> set[str]:
        """The source files of this kernel and of all that it calls."""
        called = (callee._files() for callee in self._callees().values())
        return {self._function.__code__.co_filename}.union(*called)

    def _calling(self, form: str) -> Callable[..., Any]:
        """A copy of the function in which the kernels that it calls take the given form."""
        source = self._function
        names = source.__globals__ | {name: getattr(k, form) for name, k in self._callees().items()}
        copy = FunctionType(source.__code__, names, source.__name__, source.__defaults__)
        return update_wrapper(copy, source)


@cache
def _watch_compilation() -> None:
    """Say so when the first kernel is not found in numba's cache, and hurry each compilation."""
    from numba.core import event

    class Watcher(event.Listener):
        announced = False

        def __init__(self) -> None:
            self.collecting: list[bool] = []  # Compilations nest, under numba's own lock.

        def on_start(self, compiling: event.Event) -> None:
            self.collecting.append(gc.isenabled())
            if not (compiling.data["dispatcher"].py_func.__module__ or "").startswith("netrecover"):
                return
            gc.disable()  # The collector would take a sixth of the time, and find little.
            if not self.announced:
                self.announced = True
                logging.getLogger("netrecover").warning(
                    "netrecover is compiling its inner loops for this machine. "
                    "That takes some seconds, and is kept for later runs."
                )

        def on_end(self, compiling: event.Event) -> None:
            if self.collecting and self.collecting.pop():
                gc.enable()

    event.register("numba:compile", Watcher())
