"""The margins of a table of any shape as an operator, and iterative proportional fitting on it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.inverse.balancing.margins import LabelledCells, Margin
from netrecover.inverse.balancing.scaling import Anderson
from netrecover.inverse.operators import Operator, as_operator
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solver.newton import StallMonitor
from netrecover.progress import report_error

_TOLERANCE = 1e-9
_MAX_SWEEPS = 500
_SWEEPS_PER_MIX, _MEMORY = 4, 12
_MAX_AXES = 32

_einsum: Callable[..., Array] = np.einsum  # its stubs lack the form with lists of axes


def margin_operator(cells: LabelledCells, margins: list[Margin], signs: Array | None) -> Operator:
    """The sums of the cells, each times its sign, that the margins give."""
    used = sorted({axis for margin in margins for axis in margin.axes})
    crowded = math.prod(cells.sizes(used)) <= 4 * len(cells.index)
    if signs is None and crowded and len(cells.levels) <= _MAX_AXES:
        return MarginOperator(cells, margins, used)
    matrix = incidence(cells, margins)
    return as_operator(matrix if signs is None else matrix @ sp.diags_array(signs))


def incidence(cells: LabelledCells, margins: list[Margin]) -> sp.csr_array:
    """A row per total, with ones at its cells."""
    blocks = []
    for margin in margins:
        rows = rows_of_cells(cells, margin)
        covered = np.flatnonzero(rows >= 0)
        shape = len(margin.keys), rows.size
        blocks.append(sp.csr_array((np.ones(covered.size), (rows[covered], covered)), shape))
    return sp.vstack(blocks, format="csr")


def rows_of_cells(cells: LabelledCells, margin: Margin) -> Positions:
    """The total that each cell counts towards, or -1."""
    return pd.Index(margin.keys).get_indexer(cells.keys(margin.axes))


class MarginOperator(Operator):
    """Sums along the axes of a dense grid, with no matrix.

    `places` has each cell's position in the grid, unless the cells are the grid.
    """

    nonnegative = True

    def __init__(self, cells: LabelledCells, margins: list[Margin], used: list[int]) -> None:
        self.cells, self.margins = cells, margins
        self.shape = sum(len(margin.keys) for margin in margins), len(cells.index)
        self.cuts = np.cumsum([len(margin.keys) for margin in margins])[:-1]
        self.axes = list(range(len(cells.levels)))
        self.shapes = [self.shape_of(margin.axes) for margin in margins]
        self.picks = [
            slice(None) if np.array_equal(margin.keys, np.arange(math.prod(shape))) else margin.keys
            for margin, shape in zip(margins, self.shapes, strict=True)
        ]
        self.grid, self.places = cells.shape, None
        if cells.codes is not None:
            self.grid, self.places = self.shape_of(used), cells.keys(used)

    def shape_of(self, axes: list[int] | tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which an array over these axes broadcasts against the grid."""
        return tuple(size if axis in axes else 1 for axis, size in enumerate(self.cells.shape))

    def on_grid(self, x: Array) -> Array:
        pooled = x if self.places is None else np.bincount(self.places, x, math.prod(self.grid))
        return np.asarray(pooled, float).reshape(self.grid)

    def sums(self, table: Array, place: int) -> Array:
        """The totals of a table on the grid, for the margin at this place."""
        return _einsum(table, self.axes, self.margins[place].axes).ravel()[self.picks[place]]

    def spread(self, values: Array, place: int, fill: float) -> Array:
        """A value for each total of a margin, to broadcast against the grid."""
        whole = np.full(self.shapes[place], fill)
        whole.ravel()[self.picks[place]] = values
        return whole

    def forward(self, x: Array) -> Array:
        table = self.on_grid(x)
        return np.concatenate([self.sums(table, place) for place in range(len(self.margins))])

    def adjoint(self, multipliers: Array) -> Array:
        table = np.zeros(self.grid)
        for place, values in enumerate(np.split(multipliers, self.cuts)):
            table += self.spread(values, place, 0.0)
        return table.ravel() if self.places is None else table.ravel()[self.places]

    def tosparse(self) -> sp.csr_array:
        return incidence(self.cells, self.margins)

    def gram_diagonal(self, weights: Array) -> Array:
        return self.forward(weights)

    def costs(self) -> tuple[float, float]:
        entries = len(self.margins) * self.shape[1]
        return 0.4 * entries + 2e4, 30 * entries + self.shape[0] ** 2


def rake(problem: Problem) -> tuple[Solution, bool]:
    """Iterative proportional fitting (raking) to exact margins, and whether it converged.

    A sweep scales the table to each margin in turn, in place. The first margin's factors stay out
    of the table until the end, which spares a pass. Every few sweeps, Anderson acceleration adds
    a step.
    """
    operator, target = problem.operator, problem.target
    assert isinstance(operator, MarginOperator)
    first, *others = operator.margins
    prior, axes, start = operator.on_grid(problem.prior), operator.axes, operator.cuts[:1].sum()
    table, outer = prior, np.ones(operator.cells.sizes(first.axes))
    # A total of zero empties its cells in the first sweep, and then has a factor of 1.
    live, scale, logs = target > 0, np.ones(target.size), np.zeros(target.size)
    totals, scales = np.split(target, operator.cuts), np.split(scale, operator.cuts)
    anderson, monitor = Anderson(np.sqrt(target[start:]), _MEMORY), StallMonitor(25, 0.5)
    large = prior.size > 200_000  # then BLAS saves more than planning its calls costs
    with np.errstate(all="ignore"):
        for sweep in range(1, _MAX_SWEEPS):
            scales[0][:] = _factors(totals[0], operator.sums(table, 0))
            outer.ravel()[operator.picks[0]] = scales[0]
            for place, margin in enumerate(others, 1):
                sums = _einsum(table, axes, outer, first.axes, margin.axes, optimize=large)
                scales[place][:] = _factors(totals[place], sums.ravel()[operator.picks[place]])
                factors = operator.spread(scales[place], place, 1.0)
                table = table * factors if table is prior else np.multiply(table, factors, table)
            step = np.log(scale[start:] + ~live[start:])
            error = abs(step).max(initial=0.0)
            if error < 1:
                anderson.record(logs[start:], step)
            logs[start:] += step
            if not error > _TOLERANCE / 2 or monitor.stalled(error):
                break
            report_error("Balancing", error, _TOLERANCE)
            if error < 1 and sweep % _SWEEPS_PER_MIX == 0:
                further = np.append(np.zeros(start), np.clip(anderson.step() - step, -1, 1))
                logs += further
                for place, part in enumerate(np.split(np.exp(further), operator.cuts)[1:], 1):
                    table *= operator.spread(part, place, 1.0)
        table = np.multiply(
            table, operator.spread(scales[0], 0, 1.0), None if table is prior else table
        )
        x, logs[:start] = table.ravel(), np.log(scales[0] + ~live[:start])
        if operator.places is not None:
            x = problem.prior * np.nan_to_num(table / prior).ravel()[operator.places]
        fitted = operator.forward(x)
    met = bool((abs(fitted - target) <= _TOLERANCE * target).all())
    return Solution(x, np.where(np.isfinite(logs), logs, 0), fitted, x == 0, sweep, 0.0), met


def _factors(totals: Array, sums: Array) -> Array:
    return totals / (sums + (sums == 0))
