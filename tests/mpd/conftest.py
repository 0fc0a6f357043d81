import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def twelve():
    """Twelve rows that can be checked by hand."""
    return pd.DataFrame(
        {
            "y": [4, 12, 8, 16, 8, 21, 3, 10, 14, 9, 10, 16],
            "x": [2, 5, 3, 8, 4, 9, 1, 5, 6, 4, 5, 8],
            "z1": [0, 1] * 6,
            "z2": [1, 2, 3, 4, 5, 6, 1, 3, 5, 2, 4, 6],
        }
    )


@pytest.fixture(scope="session")
def simulate():
    """Draws `y = 1 + c / 2 + 2 x + e`, where `z1`, `z2` and `z3` are instruments for `x`."""

    def draw(rows=200, seed=0, strength=0.6):
        rng = np.random.default_rng(seed)
        c, z1, z2, z3, error, noise = rng.standard_normal((6, rows))
        x = strength * (z1 + z2 + z3) + c + 0.6 * error + 0.8 * noise
        y = 1 + c / 2 + 2 * x + error * np.sqrt(0.5 + z1**2 / 2)
        columns = {"y": y, "x": x, "c": c, "z1": z1, "z2": z2, "z3": z3}
        return pd.DataFrame(columns | {"g": rng.choice(list("abc"), rows)})

    return draw


@pytest.fixture
def data(simulate):
    return simulate()


@pytest.fixture(scope="session")
def formula():
    return "y ~ c + [x ~ z1 + z2 + z3]"


@pytest.fixture(scope="session")
def matrices():
    """The outcome, regressors and instruments of `formula`."""

    def split(data):
        data = data.assign(one=1.0)
        return (
            data[c].to_numpy() for c in ("y", ["one", "c", "x"], ["one", "c", "z1", "z2", "z3"])
        )

    return split
