"""`netrecover ensemble`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.common import Json, Report, Title, finish, inputs_are_read

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


def ensemble(
    network: Path,
    *,
    preserve: Literal["degree", "strength", "both", "reciprocity"] | None = None,
    density: float | None = None,
    directed: Annotated[bool | None, Parameter(negative="--undirected")] = None,
    bipartite: bool | None = None,
    weight: str = "weight",
    continuous: Annotated[bool | None, Parameter(negative="--integer")] = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    pairs: Path | None = None,
    edges: Path | None = None,
    projection: Path | None = None,
    side: Literal["rows", "columns"] = "rows",
    alpha: float = 0.05,
    sample: Path | None = None,
    samples: int = 1,
    seed: int | None = None,
    report: Report = None,
    title: Title = None,
    json: Json = False,
) -> None:
    """Fit a maximum-entropy ensemble: a null model, or a network from its totals.

    Parameters
    ----------
    network
        A table of edges (source, target, weight), an adjacency matrix, a graph file, or a table
        of nodes with their degree, strength, out_degree, in_degree, mutual, out_strength or
        in_strength, and their side if the network is bipartite.
    preserve
        What each node keeps on average. By default degrees, or all that a table of nodes gives.
    density
        The share of pairs that are joined, to reconstruct a sparse network from strengths.
    directed
        By default a matrix is directed if it is not symmetric, and a table of edges as a column
        such as Gephi's Type says, or else if it lists some pair both ways without being symmetric.
    bipartite
        Sources and targets, or rows and columns, are two kinds of node.
    weight
        The column or edge attribute that holds the weights.
    continuous
        Whether weights are real numbers or counts. By default counts, if all are whole.
    output
        Write each node's observed and expected statistics here.
    pairs
        Write every pair's probability and expected weight here.
    edges
        Write the observed edges with their p-values here.
    projection
        Write a bipartite network's pairs of one side here, with the p-values of their overlap.
    side
        The side to project on: rows (sources) or columns (targets).
    alpha
        The false discovery rate for edges and projection.
    sample
        Write sampled networks here, as one table of edges.
    samples
        How many networks to sample.
    seed
        Makes the samples repeatable.
    """
    from netrecover.formats.output import check_outputs

    check_outputs(
        [output, pairs, edges, projection, sample], protect=[network], others=[report], matrices=[]
    )
    if samples < 1 or (seed or 0) < 0:
        raise nr.InputError("--samples must be at least 1, and --seed at least 0.")
    settings: dict[str, Any] = {
        "preserve": preserve,
        "density": density,
        "directed": directed,
        "bipartite": bipartite,
        "weight": weight,
        "continuous": continuous,
    }
    observed = _read(network, weight, bipartite)
    inputs_are_read()
    null = nr.fit_ensemble(observed, **settings)
    tables = {
        output: null.node_table,
        pairs: null.pair_table,
        edges: lambda: null.edge_pvalues(alpha),
        projection: lambda: null.projection_pvalues(side, alpha),
        sample: lambda: _samples(null, samples, seed),
    }
    outputs: dict[Path | None, pd.DataFrame]
    outputs = {path: make() for path, make in tables.items() if path is not None}
    given = {name: value for name, value in settings.items() if value is not None}
    finish(
        null,
        outputs,
        inputs={"network": network},
        report=report,
        as_json=json,
        settings=given,
        title=title,
    )


def _read(path: Path, weight: str, bipartite: bool | None) -> nx.Graph | pd.DataFrame:
    """A graph, or a table of edges, a matrix or a table of nodes."""
    from netrecover.columns.directions import DIRECTION
    from netrecover.ensembles.networks import edge_vocabulary, lists_edges
    from netrecover.ensembles.sequences import NODE_COLUMNS, STATISTICS
    from netrecover.formats.networks import holds_only_networks
    from netrecover.formats.tables import matrix_of, open_table
    from netrecover.synonyms import match

    if holds_only_networks(path):
        return nr.read_network(path)
    table = open_table(path, lambda cells: lists_edges(cells) or bool(match(cells, STATISTICS)), {})
    if lists_edges(table.header):
        roles = {"source": "id", "target": "id", "weight": "number"}
        plan = table.plan(edge_vocabulary(weight), roles)
        plan |= {
            at[0]: (table.header[at[0]], "text") for at in match(table.header, DIRECTION).values()
        }
        rows = table.read(plan)
        letters = [cell for cell in table.header if len(cell) == 1]  # a, b may name the ends
        if rows.filter(["source", "target"]).isin(letters).any(axis=None):
            raise nr.InputError(
                f"{path.name} seems to start with an edge. Put the header source, target above it."
            )
        return rows.rename(columns={"weight": weight})
    if not match(table.header, STATISTICS):
        return matrix_of(table, totals=True, square=not bipartite).fillna(0)
    roles = dict.fromkeys(STATISTICS, "number") | {"node": "id", "side": "text"}
    plan = table.plan(NODE_COLUMNS, roles)
    if "node" not in match(table.header, NODE_COLUMNS):
        plan = {0: ("node", "id")} | plan
    return table.read(plan)


def _samples(null: nr.Ensemble, count: int, seed: int | None) -> pd.DataFrame:
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(seed)
    drawn = {number: null.sample_edges(random) for number in range(1, count + 1)}
    return pd.concat(drawn, names=["sample"]).droplevel(1)
