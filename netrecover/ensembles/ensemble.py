"""A fitted ensemble, in the user's labels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
import pandas as pd

from netrecover.aliases import Seed
from netrecover.arrays import Array
from netrecover.ensembles import structure
from netrecover.ensembles.model import DyadModel, PairFunction
from netrecover.ensembles.observed import ObservedNetwork, Sides, degrees_of
from netrecover.ensembles.pairs import Kind
from netrecover.ensembles.sampling import EdgeSampler
from netrecover.ensembles.significance import Alternative, EnsembleTest, run_test
from netrecover.ensembles.validation import edge_table, projection_table
from netrecover.errors import InputError
from netrecover.limits import check_memory, check_size
from netrecover.progress import Progress, reporting
from netrecover.summary import Result, Summary

if TYPE_CHECKING:
    import networkx as nx

Side: TypeAlias = Literal["rows", "columns", 0, 1]

_PRESERVED = {
    "degree": "degrees",
    "strength": "strengths",
    "both": "degrees and strengths",
    "reciprocity": "degrees and mutual degrees",
    "density": "strengths and density",
}
_MAX_CLASSES_IN_SUMMARY = 4000


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Result):
    """A distribution over networks on fixed nodes: the result of `fit_ensemble`.

    Attributes
    ----------
    preserve
        "degree", "strength", "both", "reciprocity", or "density" for the gravity model.
    """

    preserve: str
    _observed: ObservedNetwork
    _model: DyadModel

    @property
    def kind(self) -> Kind:
        """One of "undirected", "directed" or "bipartite"."""
        return self._observed.kind

    @property
    def nodes(self) -> pd.Index:
        """The nodes' labels. In a bipartite ensemble the row nodes come first."""
        return self._observed.nodes.copy()

    @property
    def observed_edges(self) -> int | None:
        """The number of edges of the observed network; None if only sequences were given."""
        return len(self._observed.edges()[0]) if self._observed.has_edges else None

    @property
    def weights(self) -> str | None:
        """Either "integer" or "continuous"; None for a binary ensemble."""
        law = self._model.law.weights
        return None if law is None else "continuous" if law.continuous else "integer"

    @property
    def entropy(self) -> float:
        """The entropy in nats. With continuous weights it is differential, and may be negative."""
        return self._model.entropy

    @property
    def log_likelihood(self) -> float:
        """That of any network with the preserved statistics; NaN for the gravity model."""
        return np.nan if self.preserve == "density" else 0.0 - self.entropy

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting a parameter for each preserved statistic of each node."""
        per_statistic = len(self._observed.row_labels)
        if self._model.pairs.mirror is None:
            per_statistic += len(self._observed.column_labels)
        return 2 * len(self._model.row) * per_statistic - 2 * self.log_likelihood

    def probability(self, u: Hashable, v: Hashable) -> float:
        """The chance of an edge from `u` to `v`."""
        return self._of_pair(self._model.law.probability, u, v)

    def expected_weight(self, u: Hashable, v: Hashable) -> float:
        """The expected weight from `u` to `v`, counting no edge as zero."""
        return self._of_pair(self._model.expected_weight, u, v)

    def probabilities(self) -> pd.DataFrame:
        """The matrix of `probability`; of one side by the other if bipartite."""
        return self._matrix(self._model.law.probability)

    def expected_weights(self) -> pd.DataFrame:
        """The matrix of `expected_weight`."""
        return self._matrix(self._model.expected_weight)

    def pair_table(self) -> pd.DataFrame:
        """Each pair that may be joined: `source, target, probability[, expected_weight]`."""
        check_size("pairs", self._observed.pair_count, "The table of all pairs", bytes_each=110)
        chances = self.probabilities().to_numpy()
        row, column = np.nonzero(np.triu(chances) if self.kind == "undirected" else chances)
        table = self._observed.ends(row, column) | {"probability": chances[row, column]}
        if self.weights:
            table["expected_weight"] = self.expected_weights().to_numpy()[row, column]
        return pd.DataFrame(table)

    def expected_degrees(self) -> pd.Series | pd.DataFrame:
        """Each node's expected degree; in the columns "out" and "in" if directed."""
        return self._per_node(self._degrees, "degree")

    def expected_strengths(self) -> pd.Series | pd.DataFrame:
        """The expected sum of each node's weights; in the columns "out" and "in" if directed."""
        return self._per_node(self._model.node_sums(self._model.expected_weight), "strength")

    def expected_edges(self) -> float:
        """The expected number of edges."""
        return float(self._degrees[0].sum()) / (2 if self.kind == "undirected" else 1)

    def expected_reciprocity(self) -> float:
        """The expected number of edges whose reverse exists too, over that of all edges."""
        if self.kind != "directed":
            raise InputError(f"Reciprocity needs a directed network, but this one is {self.kind}.")
        edges = self.expected_edges()
        return float(structure.expected_mutual(self._model).sum() / edges) if edges else np.nan

    @overload
    def expected_triangles(self, by_node: Literal[False] = False) -> float: ...
    @overload
    def expected_triangles(self, by_node: Literal[True]) -> pd.Series: ...
    def expected_triangles(self, by_node: bool = False) -> float | pd.Series:
        """The expected number of triangles, ignoring direction: in all, or a Series `by_node`."""
        triangles = pd.Series(self._triangles, self.nodes, name="triangles", copy=True)
        return triangles if by_node else float(triangles.sum() / 3)

    def expected_neighbour_degree(self) -> pd.Series:
        """The expected sum of each node's neighbours' degrees, over its own expected degree.

        If directed, it is of out-neighbours and out-degrees. NaN for an isolated node.
        """
        values = structure.expected_neighbour_degree(self._model)
        return pd.Series(values, self.nodes, name="neighbour_degree")

    def edge_pvalues(self, alpha: float = 0.05) -> pd.DataFrame:
        """The chance of each observed edge having its weight or more, least first.

        The table has `source, target, weight, expected, pvalue, qvalue, significant`. The
        significant edges have a false discovery rate of at most `alpha`, over all pairs of nodes.
        """
        return edge_table(self._model, self._observed, alpha)

    def projection_pvalues(self, side: Side = "rows", alpha: float = 0.05) -> pd.DataFrame:
        """The exact chance that two nodes of one side share as many neighbours as they do.

        The table has `source, target, shared, expected, pvalue, qvalue, significant` for each
        pair that shares a neighbour. `side` is "rows" (or 0, as networkx marks it) or "columns"
        (or 1), and `alpha` the false discovery rate over all pairs of that side.
        """
        return projection_table(self._model, self._observed, self._side(side), alpha)

    def projection(self, side: Side = "rows", alpha: float = 0.05) -> nx.Graph:
        """The graph on one side's nodes of the significant pairs in `projection_pvalues`."""
        import networkx as nx

        table = self.projection_pvalues(side, alpha)
        graph = nx.empty_graph(self._observed.columns if self._side(side) else self._observed.rows)
        kept = table[table.pop("significant")].to_dict("records")
        graph.add_edges_from((pair.pop("source"), pair.pop("target"), pair) for pair in kept)
        return graph

    @overload
    def sample(self, n: None = None, seed: Seed = None) -> nx.Graph: ...
    @overload
    def sample(self, n: int, seed: Seed = None) -> list[nx.Graph]: ...
    def sample(self, n: int | None = None, seed: Seed = None) -> nx.Graph | list[nx.Graph]:
        """An exact draw as a networkx graph on all the nodes, or a list of `n` of them."""
        if n is not None and not (isinstance(n, int | np.integer) and n >= 0):
            raise InputError(f"The number of samples must be a whole number, not {n!r}.")
        check_memory(340 * (n or 1) * self.expected_edges(), "Sampling as networkx graphs")
        random = np.random.default_rng(seed)
        return self._draw(random) if n is None else [self._draw(random) for _ in range(n)]

    def sample_edges(self, seed: Seed = None) -> pd.DataFrame:
        """An exact draw as a table `source, target[, weight]`: much quicker than a graph."""
        row, column, weight = self._sampler.draw(np.random.default_rng(seed))
        ends = self._observed.ends(row, column)
        return pd.DataFrame(ends if weight is None else {**ends, "weight": weight})

    def test(
        self,
        statistic: Callable[[nx.Graph], float],
        samples: int = 1000,
        *,
        alternative: Alternative = "two-sided",
        graph: nx.Graph | None = None,
        seed: Seed = None,
        progress: Progress | None = None,
    ) -> EnsembleTest:
        """Compare any function of a graph on the observed network and on samples.

        Parameters
        ----------
        statistic
            Takes a networkx graph and returns a number. It sees the observed network as it sees
            a sample: with node attributes, and with weights only if the ensemble has them.
        samples
            How many to draw. They run on the workers that `joblib.parallel_config` names.
        graph
            The network to test, if it is not the one that was fitted.
        """
        if graph is None:
            graph = self._observed.to_graph(*self._observed.edges())
        with reporting(progress):
            return run_test(statistic, graph, self._draw, samples, alternative, seed)

    def node_table(self) -> pd.DataFrame:
        """Each node's statistics: `expected_<name>`, and `<name>` as observed where it is known."""
        observed = self._observed
        table: dict[str, Any] = {}
        matrix = observed.adjacency if observed.has_edges else None
        sums = {"degree": (observed.degrees, self._degrees)}
        if matrix is not None:
            sums["degree"] = degrees_of(matrix), self._degrees
        if self.weights:
            sums["strength"] = (
                observed.strengths,
                self._model.node_sums(self._model.expected_weight),
            )
        for name, both in sums.items():
            for prefix, sides in zip(("", "expected_"), both, strict=True):
                if sides is not None:
                    frame = pd.DataFrame(self._per_node(sides, name))
                    frame = frame.add_suffix(f"_{name}") if self.kind == "directed" else frame
                    table |= dict(frame.add_prefix(prefix).items())
        if matrix is not None:
            table["neighbour_degree"] = structure.observed_neighbour_degree(matrix, observed.kind)
        table["expected_neighbour_degree"] = self.expected_neighbour_degree()
        if self.kind != "bipartite":
            if matrix is not None:
                table["triangles"] = structure.observed_triangles(matrix)
            table["expected_triangles"] = self._triangles
        return pd.DataFrame(table).rename_axis("node")

    def statistics(self) -> pd.DataFrame:
        """Statistics of the whole network: `expected`, and `observed` if its edges are known."""
        edges = self._observed.adjacency.sign() if self._observed.has_edges else None
        rows: dict[str, Any] = {"edges": (self.observed_edges, self.expected_edges())}
        if self.kind != "bipartite":
            seen = np.nan if edges is None else structure.observed_triangles(edges).sum() / 3
            rows["triangles"] = seen, self.expected_triangles()
        if self.kind == "directed":
            seen = np.nan if edges is None or not edges.nnz else (edges * edges.T).sum() / edges.nnz
            rows["reciprocity"] = seen, self.expected_reciprocity()
        table = pd.DataFrame(rows, ["observed", "expected"], dtype=float).T.rename_axis("statistic")
        return table[["expected"]] if edges is None else table

    def summary(self) -> Summary:
        """The model, its fit, and observed against expected statistics."""
        facts = {
            "network": self.kind,
            "preserves": _PRESERVED[self.preserve],
            "weights": self.weights or "none",
            "nodes": len(self.nodes),
            "expected edges": self.expected_edges(),
            "entropy": self.entropy,
        }
        if self.preserve != "density":
            facts |= {"log likelihood": self.log_likelihood, "AIC": self.aic}
        facts["Newton steps"] = self._model.steps
        tables, notes, pairs = {}, [], self._model.pairs
        if pairs.shape[0] <= _MAX_CLASSES_IN_SUMMARY:
            tables["Statistics"] = self.statistics()
        if pairs.certain is not None:
            count = pairs.sizes()[pairs.certain].sum() / (1 if pairs.mirror is None else 2)
            notes.append(f"The degrees alone make {count:,.0f} pairs certain to be joined.")
        if self.preserve == "strength" and self.weights == "continuous":
            notes.append(
                "With continuous weights and strengths alone, every pair has some weight. For "
                "sparse networks preserve both degrees and strengths, or give the density."
            )
        return Summary("Maximum-entropy ensemble", facts, tables, notes)

    def __repr__(self) -> str:
        return f"<Ensemble: {len(self.nodes):,} nodes, {self.kind}, {_PRESERVED[self.preserve]}>"

    @cached_property
    def _sampler(self) -> EdgeSampler:
        return EdgeSampler(self._model)

    @cached_property
    def _degrees(self) -> Sides:
        return self._model.node_sums(self._model.law.probability)

    @cached_property
    def _triangles(self) -> Array:
        return structure.expected_triangles(self._model)

    def _draw(self, random: np.random.Generator) -> nx.Graph:
        return self._observed.to_graph(*self._sampler.draw(random))

    def _of_pair(self, quantity: PairFunction, u: Hashable, v: Hashable) -> float:
        if (pair := self._observed.find(u, v)) is None:
            return 0.0
        model, ends = self._model, np.array(pair)[:, None]
        return float(quantity(*model.pairs.between(model.row, model.column, *ends))[0])

    def _matrix(self, quantity: PairFunction) -> pd.DataFrame:
        rows, columns = self._model.pairs.rows.member, self._model.pairs.columns.member
        check_size("dense cells", len(rows) * len(columns), "The matrix of all pairs", 16)
        matrix = self._model.by_class(quantity)[np.ix_(rows, columns)]
        if self.kind != "bipartite":
            np.fill_diagonal(matrix, 0.0)
        labels = self._observed.rows.copy(), self._observed.columns.copy()
        return pd.DataFrame(matrix, *labels, copy=False)

    def _per_node(self, sides: Sides, name: str) -> pd.Series | pd.DataFrame:
        if self.kind == "directed":
            return pd.DataFrame({"out": sides[0], "in": sides[1]}, self.nodes)
        values = np.concatenate(sides) if self.kind == "bipartite" else sides[0]
        return pd.Series(values, self.nodes, name=name, copy=True)

    def _side(self, side: Side) -> int:
        if self.kind != "bipartite":
            raise InputError(f"A projection needs a bipartite network, but this is {self.kind}.")
        if side not in ("rows", "columns", 0, 1):
            raise InputError(f"side must be 'rows' or 'columns', not {side!r}.")
        return int(side in ("columns", 1))
