"""The decorator for hot loops. Importing this loads numba, so small problems never do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`, cached on disk, and let it run without the GIL."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
