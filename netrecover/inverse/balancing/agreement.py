"""Whether margins agree on the sums that they share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import InfeasibleError
from netrecover.inverse.balancing.margins import LabelledCells, Margin, flat_positions
from netrecover.inverse.balancing.max_flow import SLACK
from netrecover.inverse.balancing.multiway import (
    rows_of_cells,
)
from netrecover.inverse.problem import Problem
from netrecover.inverse.rounding import SINGLE_PRECISION


def by_margin(values: NDArray, margins: list[Margin]) -> list[NDArray]:
    """A value for every total, split by margin."""
    return np.split(values, np.cumsum([len(margin.keys) for margin in margins])[:-1])


def uncovered(cells: LabelledCells, margin: Margin, size: Array, counted: Mask) -> Positions:
    """The open cells that none of the margin's `counted` totals includes."""
    if np.count_nonzero(counted) == math.prod(cells.sizes(margin.axes)):
        return np.zeros(0, np.intp)
    return np.flatnonzero(~np.append(counted, False)[rows_of_cells(cells, margin)] & (size > 0))


@dataclass(frozen=True, eq=False)
class _Overlap:
    """Groups of cells, on the `axes` that two margins share, whose sum both give exactly.

    `codes` has the group of each total of the two, and `rows` those totals' places among all.
    """

    margins: tuple[Margin, Margin]
    axes: list[int]
    groups: Positions
    codes: list[Positions]
    rows: list[Positions]

    def sums(self, target: Array) -> list[Array]:
        pairs = zip(self.codes, self.rows, strict=True)
        return [np.bincount(at, target[rows], self.groups.size).astype(float) for at, rows in pairs]


def _overlaps(cells: LabelledCells, margins: list[Margin], size: Array) -> Iterator[_Overlap]:
    gaps = {margin: uncovered(cells, margin, size, margin.sd == 0) for margin in margins}
    rows = dict(
        zip(margins, by_margin(np.arange(sum(len(m.keys) for m in margins)), margins), strict=True)
    )
    for pair in combinations(margins, 2):
        axes = [axis for axis in pair[0].axes if axis in pair[1].axes]
        keys = [_project(cells, margin, axes) for margin in pair]
        groups = np.union1d(*keys)
        if (missed := np.concatenate([gaps[margin] for margin in pair])).size:
            groups = np.setdiff1d(groups, cells.keys(axes)[missed])
        codes = [pd.Index(groups).get_indexer(key) for key in keys]
        places = [rows[margin][at >= 0] for margin, at in zip(pair, codes, strict=True)]
        yield _Overlap(pair, axes, groups, [at[at >= 0] for at in codes], places)


def refuse_disagreement(cells: LabelledCells, margins: list[Margin], problem: Problem) -> None:
    """Refuse the usual conflict, which is quick to find. The solver finds any other."""
    for overlap in _overlaps(cells, margins, problem.prior):
        first, second = overlap.sums(problem.target)
        differ = abs(first - second) > SLACK * np.add(*overlap.sums(abs(problem.target)))
        if differ.any():
            worst, names = (
                np.argmax(abs(first - second) * differ),
                [m.name for m in overlap.margins],
            )
            group = cells.describe(overlap.axes, overlap.groups[[worst]])[0]
            more = f" Of such sums, {differ.sum():,} differ." if differ.sum() > 1 else ""
            raise InfeasibleError(
                f"The margins {names[0]!r} and {names[1]!r} conflict: they sum to "
                f"{first[worst]:.12g} and {second[worst]:.12g} for {group}.{more} Correct one, or "
                "give it an sd.",
                names,
                abs(first - second)[worst]
                / np.count_nonzero(np.concatenate(overlap.codes) == worst),
            )


def scaled_to_agree(
    cells: LabelledCells, margins: list[Margin], size: Array, target: Array
) -> Array:
    """Each margin scaled to the earlier ones, wherever they differ by rounding to float32."""
    target, pairs = target.copy(), list(_overlaps(cells, margins, size))
    for _ in range(30):
        for overlap in pairs:
            first, second = overlap.sums(target)
            close = abs(first - second) < SINGLE_PRECISION * second
            factors = np.divide(first, second, out=np.ones(first.size), where=close)
            target[overlap.rows[1]] *= factors[overlap.codes[1]]
    return target


def _project(cells: LabelledCells, margin: Margin, axes: list[int]) -> Positions:
    """The positions of a margin's totals in the grid of some of its axes."""
    codes = np.unravel_index(margin.keys, cells.sizes(margin.axes)) if axes else ()
    return flat_positions(
        [codes[margin.axes.index(a)] for a in axes], cells.sizes(axes), len(margin.keys)
    )
