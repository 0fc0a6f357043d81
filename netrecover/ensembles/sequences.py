"""A network that is known only by its nodes' degrees and strengths."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, ValuesView
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.columns import need, standardise
from netrecover.ensembles.networks import ReadOptions, lists_edges
from netrecover.ensembles.observed import ObservedNetwork, Sides
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.balancing.max_flow import SLACK
from netrecover.labels import amounts, as_index, as_pandas, check_unique, listing, locate
from netrecover.limits import check_size
from netrecover.synonyms import match

STATISTICS = {
    "degree": (),
    "out_degree": ("degree_out",),
    "in_degree": ("degree_in",),
    "mutual": ("mutual_degree",),
    "strength": (),
    "out_strength": ("strength_out", "assets", "exports"),
    "in_strength": ("strength_in", "liabilities", "imports"),
}
"""The columns that make a table one of nodes."""

NODE_COLUMNS = STATISTICS | {"node": ("id", "label", "name"), "side": ("bipartite",)}

_SIDE_NAMES = {
    "undirected": ("", ""),
    "directed": ("out-", "in-"),
    "bipartite": ("row ", "column "),
}


def sequences_in(network: object, preserve: str | None) -> dict[str, Any] | None:
    """The keywords of `fit_ensemble` that its first argument stands for, unless it has edges."""
    if isinstance(network, pd.DataFrame):
        if lists_edges(network.columns) or network.columns.isin(network.index).all():
            return None
        if match(network.columns, STATISTICS):
            return _table_of_nodes(network)
        if len(match(network.columns, {"out": (), "in": ()})) < 2:
            return None
    elif not _is_sequences(network):
        return None
    return {"strengths" if preserve == "strength" else "degrees": network}


def _is_sequences(given: object) -> bool:
    """Whether this is one sequence or a tuple of two. Other nestings are matrices."""
    if isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], tuple):
        return True
    if isinstance(given, list | tuple):
        return not given or isinstance(given[0], Number)
    if hasattr(given, "ndim"):
        return given.ndim == 1
    return isinstance(given, dict | ValuesView | Iterator | range) or _is_degree_view(given)


def _is_degree_view(given: object) -> bool:
    return type(given).__name__.endswith("DegreeView")  # which needs no import of networkx


def _table_of_nodes(frame: pd.DataFrame) -> dict[str, Any]:
    nodes = standardise(frame, NODE_COLUMNS, "The table of nodes")
    need(nodes, list(nodes))
    nodes = nodes.set_index("node") if "node" in nodes else nodes.set_axis(frame.index)
    if "side" in nodes and nodes["side"].nunique() != 2:
        raise InputError("The column side must hold two different values.")
    found: dict[str, Any] = {"mutual": nodes.get("mutual")}
    for name in ("degree", "strength"):
        both = [f"out_{name}", f"in_{name}"]
        if nodes.columns.isin(both).any():
            need(nodes, both, nodes.columns)
            found[f"{name}s"] = nodes[both]
        elif name in nodes and "side" in nodes:
            found[f"{name}s"] = [part[name] for _, part in nodes.groupby("side", sort=False)]
            found["bipartite"] = True
        elif name in nodes:
            found[f"{name}s"] = nodes[name]
    return found


def from_sequences(
    degrees: object, strengths: object, mutual: object, options: ReadOptions
) -> ObservedNetwork:
    """Check and align sequences. Each is one sequence, or a pair: out and in, or two sides."""
    given = {"degrees": degrees, "strengths": strengths, "mutual": mutual}
    needed = {
        "degree": ["degrees"],
        "strength": ["strengths"],
        "both": ["degrees", "strengths"],
        "reciprocity": ["degrees", "mutual"],
    }[options.preserve]
    if missing := [name for name in needed if given[name] is None]:
        raise InputError(f"preserve={options.preserve!r} needs a network, or {missing[0]}=.")
    parts = {name: _parts(given[name], name) for name in needed if name != "mutual"}
    first = parts[needed[0]]
    kind = options.kind(len(first) == 2, len(first) == 2 and _are_apart(*first))
    for name, part in parts.items():
        if len(part) != 2 - (kind == "undirected"):
            form = "one sequence" if kind == "undirected" else "a pair of sequences"
            raise InputError(f"For a network that is {kind}, {name} must be {form}.")
    rows = _labels(first[0], needed[0])
    columns = _labels(first[1], needed[0]) if kind == "bipartite" else rows

    found: dict[str, Any] = {}
    for name, part in parts.items():
        names = [prefix + name for prefix in _SIDE_NAMES[kind]]
        sides = [amounts(*side) for side in zip(part, (rows, columns), names, strict=False)]
        found[name] = (sides[0], sides[0]) if len(sides) == 1 else _matched(sides, names)
    if "strengths" in found:
        fractional = any((side != np.floor(side)).any() for side in found["strengths"])
        found["continuous"] = fractional if options.continuous is None else options.continuous
    if "mutual" in needed:
        found["mutual"] = amounts(mutual, rows, "mutual degrees")
    observed = ObservedNetwork(kind, rows, columns, weight=options.weight, **found)
    _check_nodes(observed)
    return observed


def _parts(given: object, name: str) -> list[Any]:
    """One sequence, or two in the order out, in."""
    given = as_pandas(given)
    if _is_degree_view(given):
        return [dict(given)]  # type: ignore[call-overload]
    if isinstance(given, ValuesView | Iterator):
        given = list(given)
    if not isinstance(given, Collection) or isinstance(given, str):
        raise InputError(f"{name} must be a sequence, a dict or a Series, not {given!r}.")
    if isinstance(given, pd.DataFrame):
        sides: list[Any] = [column for _, column in given.items()]
    elif len(given) == 2 and not isinstance(given, pd.Series):
        sides = list(given.values() if isinstance(given, Mapping) else given)
        if isinstance(sides[0], Number):
            return [given]
    else:
        return [given]
    if isinstance(given, pd.DataFrame | Mapping):
        columns = {way: f"{way}_{name.removesuffix('s')}" for way in ("out", "in")}
        named = match(given, {way: (full, *STATISTICS[full]) for way, full in columns.items()})
        if len(named) == 2:
            sides = [sides[named["out"][0]], sides[named["in"][0]]]
    return [_parts(side, name)[0] for side in sides]


def _are_apart(first: object, second: object) -> bool:
    """Whether two sequences cannot be about the same nodes."""
    if isinstance(first, Mapping | pd.Series) and isinstance(second, Mapping | pd.Series):
        return bool((locate(second.keys(), _labels(first, "The first sequence")) < 0).all())
    return False


def _labels(values: Collection[Any], what: str) -> pd.Index:
    if not len(values):
        raise InputError(f"{what} is empty.")
    check_size("nodes", len(values), what)
    if isinstance(values, pd.Series):
        check_unique(values.index, what)
        return values.index.to_flat_index()
    return as_index(values) if isinstance(values, Mapping) else pd.RangeIndex(len(values))


def _matched(sides: list[Array], names: list[str]) -> Sides:
    """Both sides count the same edges, so their sums may differ by rounding only."""
    sent, taken = sides[0].sum(), sides[1].sum()
    if abs(sent - taken) > SLACK * max(sent, taken):
        raise InfeasibleError(
            f"The {names[0]} sum to {sent:.12g}, but the {names[1]} to {taken:.12g}."
        )
    return sides[0], sides[1] if sent == taken else sides[1] * (sent / taken)


def _check_nodes(observed: ObservedNetwork) -> None:
    """Refuse a node whose own statistics contradict each other."""
    if observed.degrees is None:
        return
    for side, labels in enumerate((observed.rows, observed.columns)):
        degrees, bad = observed.degrees[side], np.False_
        if observed.mutual is not None:
            bad, rule = observed.mutual > degrees, "more mutual edges than edges in or out"
        elif observed.strengths is not None:
            strengths = observed.strengths[side]
            bad, rule = (strengths > 0) != (degrees > 0), "edges without weight, or the reverse"
            if not bad.any() and not observed.continuous:
                bad, rule = strengths < degrees, "whole weights and a strength below its degree"
        if bad.any():
            raise InfeasibleError(f"No node can have {rule}: {listing(labels[bad])}.", labels[bad])
