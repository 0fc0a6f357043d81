"""Hot loops, written once: compiled by numba for large jobs, and interpreted for small ones."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property, update_wrapper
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

    def __call__(self, *arguments: object) -> Any:
        return self.compiled(*arguments)

    @classmethod
    def worthwhile(cls, work: float) -> bool:
        """Whether a job of about `work` inner loop passes should be compiled.

        Small jobs add up, so a process that runs many of them goes over to compiled code.
        """
        cls._work_done += work
        large = work >= _WORTH_COMPILING or cls._work_done >= _WORTH_COMPILING_IN_ALL
        return large or "numba" in sys.modules

    def sized(self, work: float) -> Callable[..., Any]:
        """The quicker form of this kernel for a job of about `work` inner loop passes."""
        return self.compiled if self.worthwhile(work) else self.interpreted

    @cached_property
    def interpreted(self) -> Callable[..., Any]:
        return self._calling("interpreted")

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        import numba

        function = self._calling("compiled")
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
        except RuntimeError:  # no cache folder is writable
            return numba.njit(nogil=True, error_model="numpy")(function)

    def _calling(self, form: str) -> Callable[..., Any]:
        """A copy of the function in which the kernels that it calls take the given form."""
        source = self._function
        names = dict(source.__globals__)
        for name in source.__code__.co_names:
            if isinstance(names.get(name), kernel):
                names[name] = getattr(names[name], form)
        copy = FunctionType(source.__code__, names, source.__name__, source.__defaults__)
        return update_wrapper(copy, source)
