"""20,000 counts by 2 million pairs: the matrix-free step against a dense Cholesky step."""

import numpy as np

import netrecover as nr
from benchmarks.bench_solver import road_problem
from benchmarks.harness import Line, peak_gigabytes, speedup, timed
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import SparseOperator

SIZE = {"side": 170, "zones": 1415, "counts": 20_000}


def solve_once():
    A, y, prior = road_problem(**SIZE)
    nr.recover(A, y, prior, total=None)


def run():
    A, y, prior = road_problem(**SIZE)
    ours, fit = timed(lambda: nr.recover(A, y, prior, total=None), 1)
    # Dense steps all cost the same, so one is timed. Newton needs six of them at the least.
    step, _ = timed(lambda: Cholesky(SparseOperator(A).gram(prior), 1e-11)(y), 1)
    detail = f"(6 x one dense step; our residual {np.max(abs(fit.residuals) / y):.0e})"
    yield speedup("20,000 x 2,000,810, against dense Cholesky steps", ours, 6 * step, 3, detail)
    yield Line("The same: peak memory in GB, routing included", peak_gigabytes(solve_once), 6, True)
