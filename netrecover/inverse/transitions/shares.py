"""A user's shares over time, and the moves that are possible, checked and aligned."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from netrecover.aliases import MatrixLike
from netrecover.arrays import Array, Positions
from netrecover.errors import InputError
from netrecover.inverse.linear_forms import as_matrix
from netrecover.inverse.operators import dense
from netrecover.labels import as_numbers, as_pandas, check_unique, listing, locate, show

if TYPE_CHECKING:
    import networkx as nx

_TIME_NAMES = ("time", "date", "year", "quarter", "month", "week", "day", "period", "wave", "step")


@dataclass(frozen=True, eq=False)
class Shares:
    """Shares by time and state, and the rows that are one step after the row above them."""

    table: pd.DataFrame
    later: Positions
    notes: list[str]


def prepare_shares(given: MatrixLike | pd.Series) -> Shares:
    """Rows in order of time within each series, scaled to sum to 1."""
    table = _wide(as_pandas(given))
    check_unique(table.index, "The table of shares")
    check_unique(table.columns, "The header of the shares")
    values = as_numbers(table, "The shares")
    if table.shape[1] < 2:
        raise InputError(
            "The shares need a row per time, and a column for each of two or more states."
        )
    for row, column in np.argwhere((values < 0) | np.isinf(values))[:1]:
        raise InputError(
            f"The share of {show(table.columns[column])} at {show(table.index[row])} "
            f"is {values[row, column]:g}."
        )
    totals, notes = values.sum(axis=1), []
    whole = totals > 0
    # Steady shares may well end with a state of one half, but changing ones hardly do.
    halved = whole.any() and np.allclose(2 * values[whole, -1], totals[whole], rtol=1e-3)
    if halved and np.ptp(values[whole] / totals[whole, None], axis=0).max() > 0.01:
        raise InputError(
            f"The column {show(table.columns[-1])} is the sum of the others. Leave it out."
        )
    if not whole.all():
        notes.append(f"Left out, since a share is missing: {listing(table.index[~whole])}.")
    if whole.any() and np.ptp(totals[whole]) > 0.02 * totals[whole].max():
        notes.append(
            "The totals vary, and were turned into shares. If those who enter or leave differ from "
            "the rest, give them a state of their own."
        )
    series = (
        table.index.droplevel(-1).factorize()[0]
        if table.index.nlevels > 1
        else np.zeros(len(table))
    )
    times = table.index.get_level_values(-1)
    clock = _clock(times)
    order = np.lexsort((np.arange(len(table)) if clock is None else clock, series))
    follows = np.diff(series[order]) == 0
    if clock is not None and follows.any():
        steps = np.diff(clock[order]) / np.median(np.diff(clock[order])[follows])
        if np.mean(abs(steps[follows] - 1) < 0.15) < 0.6:
            notes.append("The times are unevenly spaced, and each interval counts as one step.")
        elif (gaps := follows & (steps > 1.6)).any():
            notes.append(f"Left out as a gap: the step to {listing(table.index[order[1:][gaps]])}.")
            follows &= ~gaps
    later = np.flatnonzero(follows & whole[order][1:] & whole[order][:-1]) + 1
    if not later.size:
        raise InputError("The shares need two times in a row with a value for every state.")
    scaled = values / np.where(whole, totals, np.nan)[:, None]
    return Shares(pd.DataFrame(scaled, table.index, table.columns).iloc[order], later, notes)


def _wide(shares: object) -> pd.DataFrame:
    """A column per state. The index ends with the time, after anything that names a series."""
    if isinstance(shares, pd.Series | pd.DataFrame):
        given = pd.DataFrame(shares)
    else:
        values = as_numbers(shares, "The shares")
        if values.ndim != 2:
            raise InputError(
                f"The shares must be a table of times by states, not of shape {values.shape}."
            )
        given = pd.DataFrame(values)
    labels = [
        name
        for name in given
        if _is_time(name) or name == "state" or not is_numeric_dtype(given[name])
    ]
    named = any(given.index.names) and given.index.names != ["line"]
    table = given.set_index(labels, append=named) if labels else given
    levels = list(range(table.index.nlevels))
    time = next((level for level in levels if _is_time(table.index.names[level])), None)
    if table.shape[1] == 1 and len(levels) > 1:  # a long table, whose last other label is the state
        check_unique(table.index, "The table of shares")
        state = [level for level in levels if level != time][-1]
        return _wide(table.iloc[:, 0].unstack(state, fill_value=0, sort=False))
    if time is not None and len(levels) > 1:
        return table.reorder_levels([*(level for level in levels if level != time), time])
    return table


def _is_time(name: object) -> bool:
    return str(name).casefold() in _TIME_NAMES


def _clock(times: pd.Index) -> Array | None:
    """The times as numbers, if they are numbers or dates."""
    if isinstance(times, pd.PeriodIndex) or is_datetime64_any_dtype(times):
        return times.asi8.astype(float)
    if is_numeric_dtype(times):
        return times.to_numpy(float)
    dates = pd.to_datetime(times.astype(str), format="ISO8601", errors="coerce")
    return None if dates.hasnans else dates.asi8.astype(float)


def prepare_prior(
    prior: MatrixLike | None, graph: nx.Graph | None, diagonal: bool, states: pd.Index
) -> Array:
    """The prior's probabilities, with zeros for the moves that are not possible."""
    size = len(states)
    weights = np.ones((size, size))
    if hasattr(prior, "adj"):
        raise InputError("Pass the graph of possible moves as `graph=`.")
    if prior is not None:
        matrix, rows, columns = as_matrix(prior, "The prior")
        weights = np.array(dense(matrix), float)
        if weights.shape != (size, size) or (weights < 0).any():
            raise InputError(f"The prior must be {size} by {size}, with no negative entry.")
        if rows is not None and columns is not None:
            weights = weights[
                np.ix_(_places(states, rows, "The prior"), _places(states, columns, "The prior"))
            ]
    possible = np.ones((size, size), bool)
    np.fill_diagonal(possible, diagonal)
    if graph is not None:
        if not hasattr(graph, "adj"):
            raise InputError(f"`graph` must be a networkx graph, not {type(graph).__name__}.")
        nodes = list(graph)
        ends = [
            nodes[place]
            for place in _places(states, pd.Index(nodes, tupleize_cols=False), "The graph")
        ]
        possible = np.array(
            [[graph.has_edge(source, target) for target in ends] for source in ends]
        )
        possible |= np.eye(size, dtype=bool) & diagonal
    weights *= possible
    if not (sums := weights.sum(axis=1)).all():
        raise InputError(
            f"No move is possible from {listing(states[sums == 0])}, not even to stay."
        )
    return weights / sums[:, None]


def _places(states: pd.Index, labels: pd.Index, what: str) -> Positions:
    places = locate(states, labels)
    if (places < 0).any():
        raise InputError(f"{what} lacks the states {listing(states[places < 0])}.")
    return places
