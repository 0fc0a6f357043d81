"""`balance`: a table from its totals."""

from __future__ import annotations

from collections.abc import Hashable
from typing import overload

from netrecover.aliases import VectorLike
from netrecover.divergence import DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.balancing.margins import MarginsLike, prepare_margins
from netrecover.inverse.balancing.raked import RakedTable, Ratio, fit_to_margins
from netrecover.inverse.balancing.tables import CellsLike, prepare
from netrecover.inverse.balancing.two_way import BalancedTable, fit_two_way
from netrecover.inverse.rounding import is_single
from netrecover.progress import Progress, reporting


@overload
def balance(
    prior: CellsLike | None,
    row_totals: VectorLike,
    column_totals: VectorLike,
    divergence: DivergenceLike = 0,
    *,
    diagonal: bool = True,
    known: CellsLike | None = None,
    progress: Progress | None = None,
) -> BalancedTable: ...
@overload
def balance(
    prior: CellsLike | None,
    *,
    margins: MarginsLike,
    divergence: DivergenceLike = 0,
    value: Hashable = None,
    ratio: Ratio | None = None,
    progress: Progress | None = None,
) -> RakedTable: ...
def balance(
    prior: CellsLike | None,
    row_totals: VectorLike | None = None,
    column_totals: VectorLike | None = None,
    divergence: DivergenceLike = 0,
    *,
    diagonal: bool = True,
    known: CellsLike | None = None,
    margins: MarginsLike | None = None,
    value: Hashable = None,
    ratio: Ratio | None = None,
    progress: Progress | None = None,
) -> BalancedTable | RakedTable:
    """The table with these totals that is closest to a prior.

    Give `row_totals` and `column_totals` for a matrix, or `margins` for a table with any number of
    named axes, or a survey. Gamma 0 is iterative proportional fitting (RAS, Furness, raking), and
    GRAS if some cells are negative.

    Parameters
    ----------
    prior
        A matrix (array, sparse matrix or DataFrame), a long table, a Series or dict keyed by cell,
        or None for a uniform one. With `margins` its axes need names, and its rows may be a
        survey's. Cells that are zero or left out stay zero, and negative cells stay negative.
    row_totals, column_totals
        A Series or dict, aligned by label, or a list in the prior's order.
    divergence
        A gamma, a name or a `Divergence`. "auto" chooses by held-out data, and else takes 0.
    diagonal
        False empties each cell whose row and column have the same label.
    known
        Cells whose values are known, which are kept as given: a long table, a dict, or a
        matrix with NaN elsewhere.
    margins
        A list of margins, or a dict of them by name. Each is a Series whose levels are named after
        some of the axes, a long table of those with a column of totals and perhaps one called
        `sd`, or a number for the grand total. A margin need not cover every cell.
    value
        With `margins`: the column of a long table that holds the prior, or a survey's base
        weights, where that is not plain. With 1, all rows start equal.
    ratio
        With `margins`: the least and greatest ratio of a cell, or a weight, to its prior.
    progress
        Called on long runs with what is being done, and the share of it that is done.

    Raises
    ------
    InfeasibleError
        If totals conflict with each other, with the empty cells or with the limits.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.balance([[1, 1], [1, 0]], [3, 2], [4, 1]).matrix.round(6).to_numpy().tolist()
    [[2.0, 1.0], [2.0, 0.0]]
    >>> margins = {"age": {"young": 6, "old": 4}, "sex": {"f": 5, "m": 5}}
    >>> nr.balance(None, margins=margins).x.round(6).tolist()
    [3.0, 3.0, 2.0, 2.0]
    """
    with reporting(progress):
        if margins is not None:
            if not (row_totals is column_totals is known is None and diagonal):
                raise InputError(
                    "`margins` takes the place of `row_totals` and `column_totals`. Give known "
                    "cells as one more margin, and an empty diagonal as zeros in the prior."
                )
            return fit_to_margins(*prepare_margins(prior, margins, value), divergence, ratio)
        if row_totals is None or column_totals is None:
            raise InputError("Give `row_totals` and `column_totals`, or a list as `margins=`.")
        if value is not None or ratio is not None:
            raise InputError(
                "`value` and `ratio` go with `margins`, not with row and column totals."
            )
        table = prepare(prior, row_totals, column_totals, diagonal, known)
        return fit_two_way(table, divergence, is_single(row_totals, column_totals, known))
