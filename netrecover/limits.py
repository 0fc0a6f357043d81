"""Limits on size, checked before memory is taken. docs/limits.md explains each."""

from netrecover.errors import InputError

LIMITS = {
    "bytes": 4_000_000_000,
    "table cells": 400_000_000,
    "nodes": 10_000_000,
    "links": 50_000_000,
    "zones": 20_000,
    "pairs": 100_000_000,
    "unknowns": 200_000_000,
    "measurements": 5_000_000,
    "outcomes": 100_000_000,
    "shares": 1_000_000,
    "dense cells": 500_000_000,
}


def check_size(kind: str, size: float, what: str, bytes_each: float = 0) -> None:
    """Refuse `what` if it has more of `kind` than the limit, or than fit in memory."""
    if size > LIMITS[kind]:
        raise InputError(f"{what} has {size:,.0f} {kind}; the limit is {LIMITS[kind]:,}.")
    check_memory(size * bytes_each, what)


def check_memory(size: float, what: str) -> None:
    """Refuse `what` (a job) if it needs `size` more bytes than the machine has available."""
    if size < 1e8:  # and so most commands never wait for the import
        return
    import psutil

    available = psutil.virtual_memory().available
    if size > available:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is available."
        )
