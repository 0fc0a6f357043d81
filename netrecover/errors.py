"""The error tree. Everything a user can cause is a `NetrecoverError`."""

from __future__ import annotations

import importlib
from collections.abc import Hashable, Iterable, Mapping
from types import ModuleType

EXTRAS = {
    "cluster": "distributed",
    "cvxpy": "cvxpy",
    "gis": "pyogrio pyproj shapely",
    "omx": "h5py",
    "parquet": "pyarrow",
}
"""The packages of each extra. Hints name them, since they install from any folder."""


class NetrecoverError(Exception):
    """The root of every error that netrecover raises on purpose."""


class InputError(NetrecoverError, ValueError):
    """An argument or a file is malformed, ambiguous or past a stated limit."""


class InfeasibleError(NetrecoverError):
    """No answer fits the data.

    Attributes
    ----------
    rows
        The measurements that conflict: labels, or positions where there are none.
    shortfall
        At least one of those rows must move by this much, in its own units.
    certificate
        A weight `w` per conflicting row. The least `w . y` that the data allow exceeds the
        greatest `w . A x` that any admissible `x` gives, which proves the conflict.
    """

    def __init__(
        self,
        message: str,
        rows: Iterable[Hashable] = (),
        shortfall: float | None = None,
        certificate: Mapping[Hashable, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.rows = list(rows)
        self.shortfall = shortfall
        self.certificate = dict(certificate or {})


class ConvergenceError(NetrecoverError):
    """An iteration stopped short of its answer, so none is returned."""


class MissingExtraError(NetrecoverError, ImportError):
    """A feature needs an optional package that is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra. Run: python -m pip install {EXTRAS[extra]}"
        ) from error
