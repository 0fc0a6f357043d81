"""Balancing 1,000 by 1,000 against POT's Sinkhorn, at the same accuracy."""

import itertools
import warnings
from functools import partial

import numpy as np

import netrecover as nr
from benchmarks.harness import FULL, Line, peak_gigabytes, speedup, timed

SIZE = 1000
ACCURACY = 1e-10
"""The relative error in each total at which `balance` stops."""


def problem(decay, size=SIZE):
    """Zones on a unit square: costs, which are minus the prior's log, and lognormal totals."""
    random = np.random.default_rng(0)
    places = random.random((size, 2))
    costs = decay * np.linalg.norm(places[:, None] - places, axis=2)
    if not decay:
        costs = random.normal(size=costs.shape)
    rows, columns = random.lognormal(size=(2, size))
    return costs, rows / rows.sum(), columns / columns.sum()


def error(matrix, rows, columns):
    return max(abs(matrix.sum(1) / rows - 1).max(), abs(matrix.sum(0) / columns - 1).max())


def against_sinkhorn(name, decay, target, accuracy=ACCURACY):
    import ot

    costs, rows, columns = problem(decay)
    prior = np.exp(-costs)
    nr.balance(prior, rows, columns)
    ours, matrix = timed(lambda: nr.balance(prior, rows, columns).matrix.to_numpy(), 15, 1.0)
    assert error(matrix, rows, columns) < ACCURACY
    # POT stops on the norm of the columns' errors; this is the loosest that is about as accurate.
    threshold = accuracy * np.linalg.norm(columns)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs, plan = timed(
            lambda: ot.sinkhorn(rows, columns, costs, 1.0, numItermax=50_000, stopThr=threshold),
            15,
            1.0,
        )
    detail = f"(errors {error(matrix, rows, columns):.0e}, {error(plan, rows, columns):.0e})"
    return speedup(f"{name}, against POT", ours, theirs, target, detail)


def run():
    yield against_sinkhorn("easy margins, random prior", 0, 2)
    yield against_sinkhorn("easy margins, prior exp(-3 d)", 3, 2)
    yield against_sinkhorn("  the same, with POT stopped at 1e-9", 3, None, 10 * ACCURACY)
    yield against_sinkhorn("moderate decay, exp(-30 d)", 30, 2)
    yield against_sinkhorn("steep decay, exp(-100 d)", 100, 10)
    yield against_sinkhorn("steep decay, exp(-300 d)", 300, 10)
    for size in (SIZE, 3000) if FULL else (SIZE,):
        for decay, gamma in itertools.product((3, 30), (-1, 1)):
            costs, rows, columns = problem(decay, size)
            seconds, _ = timed(partial(nr.balance, np.exp(-costs), rows, columns, gamma), 3, 1.0)
            yield Line(f"seconds for {size:,} square at gamma {gamma}, exp(-{decay} d)", seconds)
    yield Line("gigabytes for 3,000 square at gamma -1", peak_gigabytes(large_table), 1, True)


def large_table():
    prior, rows, columns = problem(3, 3000)
    np.exp(-prior, out=prior)
    nr.balance(prior, rows, columns, -1).summary()
