"""The one parallel map, for independent solves: times, resamples, folds, gammas."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

Progress = Callable[[str, float], None]
"""Called on long runs with what is being done, and the share of it that is done."""


def parallel_map(function: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """`map(function, items)`, in order, on the workers that `joblib.parallel_config` names."""
    import joblib

    return joblib.Parallel(return_as="generator")(joblib.delayed(function)(item) for item in items)
