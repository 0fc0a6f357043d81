"""`fit_ensemble`: the maximum-entropy distribution over networks with given statistics."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import MatrixLike, VectorLike
from netrecover.ensembles.ensemble import Ensemble
from netrecover.ensembles.gravity import fit_gravity
from netrecover.ensembles.networks import (
    ReadOptions,
    from_edges,
    from_graph,
    from_matrix,
    lists_edges,
)
from netrecover.ensembles.observed import ObservedNetwork
from netrecover.ensembles.sequences import from_sequences, sequences_in
from netrecover.ensembles.solver import fit_model
from netrecover.errors import InputError
from netrecover.labels import as_numbers, as_pandas
from netrecover.progress import Progress, reporting

if TYPE_CHECKING:
    import networkx as nx

Preserve: TypeAlias = Literal["degree", "strength", "both", "reciprocity"]
Sequences: TypeAlias = VectorLike | Iterable[Any]
"""A value per node, or a pair of such sequences."""


def fit_ensemble(
    graph: nx.Graph | MatrixLike | Sequences | None = None,
    preserve: Preserve | None = None,
    *,
    degrees: Sequences | None = None,
    strengths: Sequences | None = None,
    mutual: VectorLike | None = None,
    density: float | None = None,
    directed: bool | None = None,
    bipartite: bool | Collection[Hashable] | None = None,
    weight: str = "weight",
    continuous: bool | None = None,
    progress: Progress | None = None,
) -> Ensemble:
    """The maximum-entropy ensemble whose nodes have the given statistics on average.

    Parameters
    ----------
    graph
        A networkx graph, an adjacency matrix (array, sparse matrix or DataFrame), or a table of
        edges `source, target[, weight]`, without self-loops. Or a table of nodes, with columns
        such as `degree` or `out_strength`. A sequence or a tuple of two is taken as the degrees,
        or as the strengths if those are preserved.
    preserve
        "degree", "strength", "both", or "reciprocity": a directed graph's out-, in- and mutual
        degrees. The default is "degree", or whatever sequences are given.
    degrees, strengths
        In place of a network: a Series, dict or list with a value per node. A pair of them is
        (out, in), or the two sides if `bipartite`. They need not be whole numbers.
    mutual
        With a pair of `degrees`: each node's number of partners with an edge both ways.
    density
        The share of pairs that are joined. With strengths, it gives the density-corrected
        gravity model, which reconstructs a sparse network from its totals.
    directed
        By default as the graph is, for a matrix if it is not symmetric, and for a table of edges
        as a column such as Gephi's `Type` says, or else if it lists some pair both ways without
        being symmetric.
    bipartite
        True, False, or the nodes of a graph's first side. By default true for a graph whose nodes
        have the attribute "bipartite", for a matrix whose rows and columns are not the same, and
        for two sequences that share no label.
    weight
        The edge attribute or column that holds the weights.
    continuous
        Whether weights are real numbers rather than counts. By default, if any is not whole.
    progress
        Called at each Newton step with what is being done and the share of it that is done.

    Raises
    ------
    InfeasibleError
        If no distribution over networks has these statistics.

    Examples
    --------
    >>> import netrecover as nr
    >>> round(nr.fit_ensemble(degrees={"a": 1, "b": 1, "c": 1, "d": 1}).probability("a", "b"), 4)
    0.3333
    """
    graph, degrees, strengths, mutual = map(as_pandas, (graph, degrees, strengths, mutual))
    if graph is not None and any(given is not None for given in (degrees, strengths, mutual)):
        raise InputError("Give a network or its sequences, not both.")
    if preserve in ("degrees", "strengths"):
        preserve = "degree" if preserve == "degrees" else "strength"
    if graph is not None and (found := sequences_in(graph, "strength" if density else preserve)):
        graph, bipartite = None, found.get("bipartite", bipartite)
        degrees, strengths, mutual = map(found.get, ("degrees", "strengths", "mutual"))
    if preserve is None:
        if strengths is not None or density is not None:
            preserve = "strength" if degrees is None else "both"
        else:
            preserve = "degree" if mutual is None else "reciprocity"
    if preserve not in (known := get_args(Preserve)):
        raise InputError(f"preserve must be one of {', '.join(known)}, not {preserve!r}.")
    if density is not None:
        if not (isinstance(density, Real) and 0 < density <= 1):  # type: ignore[operator]
            raise InputError(
                f"density is a share of all pairs, above 0 and up to 1, not {density}."
            )
        if preserve != "strength" or continuous is False:
            raise InputError("A density goes with strengths alone, and with continuous weights.")
        continuous = True

    options = ReadOptions(preserve, directed, bipartite, weight, continuous)
    if graph is None:
        observed = from_sequences(degrees, strengths, mutual, options)
    else:
        observed = _observe(graph, options)
    if density is None:
        with reporting(progress):
            return Ensemble(preserve, observed, fit_model(observed))
    return Ensemble("density", observed, fit_gravity(observed, density))


def _observe(network: Any, options: ReadOptions) -> ObservedNetwork:  # noqa: ANN401 (duck-typed)
    if hasattr(network, "is_multigraph"):
        return from_graph(network, options)
    if isinstance(network, pd.DataFrame):
        if lists_edges(network.columns) and not network.columns.isin(network.index).all():
            return from_edges(network, options)
    elif not sp.issparse(network):
        pairs = isinstance(network, Collection) and isinstance(next(iter(network), 0), tuple)
        if pairs and options.bipartite is None and len(network) != len(next(iter(network))):
            raise InputError(
                "These tuples could be edges, or nodes with their degrees. Pass "
                "networkx.Graph(edges) or dict(degrees), or an array if they are a matrix."
            )
        network = as_numbers(network, "The network")
    if network.ndim != 2:
        raise InputError("The network must be a graph, a matrix, a table of edges or a sequence.")
    return from_matrix(network, options)
