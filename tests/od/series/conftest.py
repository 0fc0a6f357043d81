from types import SimpleNamespace

import pytest

from benchmarks.traffic import simulated


@pytest.fixture(scope="session")
def small():
    """Six routers over 60 times, with links named "a->b" and totals named "src a"."""
    routing, loads, truth = simulated("affinities", 6, 60, 0)
    loads.columns = [c if isinstance(c, str) else f"{c[0]}->{c[1]}" for c in loads.columns]
    return SimpleNamespace(routing=routing, loads=loads, truth=truth)
