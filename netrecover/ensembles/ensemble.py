"""A fitted ensemble, in the user's labels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from netrecover.ensembles import structure
from netrecover.ensembles.model import Model, Quantity
from netrecover.ensembles.observed import Observed, Sides, degrees_of
from netrecover.ensembles.sampling import Sampler
from netrecover.ensembles.significance import EnsembleTest, run_test
from netrecover.ensembles.validation import edge_table, projection_table
from netrecover.errors import InputError
from netrecover.limits import check_size
from netrecover.parallel import Progress
from netrecover.summary import Result, Summary

if TYPE_CHECKING:
    import networkx as nx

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
    observed: Observed
    model: Model

    @property
    def kind(self) -> str:
        """One of "undirected", "directed" or "bipartite"."""
        return self.observed.kind

    @property
    def nodes(self) -> pd.Index:
        """The nodes' labels. In a bipartite ensemble the row nodes come first."""
        return self.observed.nodes

    @property
    def weights(self) -> str | None:
        """Either "integer" or "continuous"; None for a binary ensemble."""
        law = self.model.law.weights
        return None if law is None else "continuous" if law.continuous else "integer"

    @property
    def entropy(self) -> float:
        """In nats. With continuous weights it is a differential entropy, and may be negative."""
        return self.model.entropy

    @property
    def log_likelihood(self) -> float:
        """Of any network with the preserved statistics. NaN for gravity, where those differ."""
        return np.nan if self.preserve == "density" else 0.0 - self.entropy

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting a parameter for each preserved statistic of each node."""
        per_statistic = len(self.observed.row_labels)
        if self.model.pairs.mirror is None:
            per_statistic += len(self.observed.column_labels)
        return 2 * len(self.model.row) * per_statistic - 2 * self.log_likelihood

    def probability(self, u: Hashable, v: Hashable) -> float:
        """The chance of an edge from `u` to `v`."""
        return self._of_pair(self.model.law.probability, u, v)

    def expected_weight(self, u: Hashable, v: Hashable) -> float:
        """The expected weight from `u` to `v`, counting no edge as zero."""
        return self._of_pair(self.model.expected_weight, u, v)

    def probabilities(self) -> pd.DataFrame:
        """The matrix of `probability`; of one side by the other if bipartite."""
        return self._matrix(self.model.law.probability)

    def expected_weights(self) -> pd.DataFrame:
        """The matrix of `expected_weight`."""
        return self._matrix(self.model.expected_weight)

    def pair_table(self) -> pd.DataFrame:
        """Each pair that may be joined: `source, target, probability[, expected_weight]`."""
        check_size("pairs", self.observed.pair_count, "The table of all pairs")
        chances = self.probabilities().to_numpy()
        row, column = np.nonzero(np.triu(chances) if self.kind == "undirected" else chances)
        table = self.observed.ends(row, column) | {"probability": chances[row, column]}
        if self.weights:
            table["expected_weight"] = self.expected_weights().to_numpy()[row, column]
        return pd.DataFrame(table)

    def expected_degrees(self) -> pd.Series | pd.DataFrame:
        """Per node; in the columns "out" and "in" if directed."""
        return self._per_node(self._degrees, "degree")

    def expected_strengths(self) -> pd.Series | pd.DataFrame:
        """The expected sum of each node's weights; in the columns "out" and "in" if directed."""
        return self._per_node(self.model.node_sums(self.model.expected_weight), "strength")

    def expected_edges(self) -> float:
        """The expected number of edges."""
        return float(self._degrees[0].sum()) / (2 if self.kind == "undirected" else 1)

    def expected_reciprocity(self) -> float:
        """The expected number of edges whose reverse exists too, over that of all edges."""
        if self.kind != "directed":
            raise InputError(f"Reciprocity needs a directed network, but this one is {self.kind}.")
        edges = self.expected_edges()
        return float(structure.expected_mutual(self.model).sum() / edges) if edges else np.nan

    def expected_triangles(self, by_node: bool = False) -> Any:
        """The expected number of triangles, ignoring direction: in all, or a Series `by_node`."""
        triangles = pd.Series(self._triangles, self.nodes, name="triangles")
        return triangles if by_node else float(triangles.sum() / 3)

    def expected_neighbour_degree(self) -> pd.Series:
        """The expected sum of each node's neighbours' degrees, over its own expected degree.

        If directed, it is of out-neighbours and out-degrees. NaN for an isolated node.
        """
        values = structure.expected_neighbour_degree(self.model)
        return pd.Series(values, self.nodes, name="neighbour_degree")

    def edge_pvalues(self, alpha: float = 0.05) -> pd.DataFrame:
        """The chance of each observed edge having its weight or more, least first.

        Returns
        -------
        DataFrame
            `source, target, weight, expected, pvalue, qvalue, significant`. The significant
            edges have a false discovery rate of at most `alpha`, over all pairs of nodes.
        """
        return edge_table(self.model, self.observed, alpha)

    def projection_pvalues(self, side: Any = "rows", alpha: float = 0.05) -> pd.DataFrame:
        """The exact chance that two nodes of one side share as many neighbours as they do.

        Parameters
        ----------
        side
            "rows" (or 0, as networkx marks it), or "columns" (or 1).
        alpha
            The false discovery rate, over all pairs of that side.

        Returns
        -------
        DataFrame
            `source, target, shared, expected, pvalue, qvalue, significant`, for each pair that
            shares a neighbour.
        """
        return projection_table(self.model, self.observed, self._side(side), alpha)

    def projection(self, side: Any = "rows", alpha: float = 0.05) -> nx.Graph:
        """The graph on one side's nodes of the significant pairs in `projection_pvalues`."""
        import networkx as nx

        table = self.projection_pvalues(side, alpha)
        graph = nx.empty_graph(self.observed.columns if self._side(side) else self.observed.rows)
        kept = table[table.pop("significant")].to_dict("records")
        graph.add_edges_from((pair.pop("source"), pair.pop("target"), pair) for pair in kept)
        return graph

    def sample(self, n: int | None = None, seed: Any = None) -> Any:
        """An exact draw as a networkx graph on all the nodes, or a list of `n` of them."""
        if n is not None and not (isinstance(n, int | np.integer) and n >= 0):
            raise InputError(f"The number of samples must be a whole number, not {n!r}.")
        random = np.random.default_rng(seed)
        return self._draw(random) if n is None else [self._draw(random) for _ in range(n)]

    def sample_edges(self, seed: Any = None) -> pd.DataFrame:
        """An exact draw as a table `source, target[, weight]`: much quicker than a graph."""
        row, column, weight = self._sampler.draw(np.random.default_rng(seed))
        ends = self.observed.ends(row, column)
        return pd.DataFrame(ends if weight is None else {**ends, "weight": weight})

    def test(
        self,
        statistic: Callable[[nx.Graph], float],
        samples: int = 1000,
        *,
        alternative: str = "two-sided",
        graph: nx.Graph | None = None,
        seed: Any = None,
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
        alternative
            "two-sided", "greater" or "less".
        graph
            The network to test, if it is not the one that was fitted.
        """
        if graph is None:
            graph = self.observed.to_graph(*self.observed.edges())
        return run_test(statistic, graph, self._draw, samples, alternative, seed, progress)

    def node_table(self) -> pd.DataFrame:
        """Each node's statistics: `expected_<name>`, and `<name>` as observed where it is known."""
        observed = self.observed
        table: dict[str, Any] = {}
        matrix = observed.adjacency if observed.has_edges else None
        sums = {"degree": (observed.degrees, self._degrees)}
        if matrix is not None:
            sums["degree"] = degrees_of(matrix), self._degrees
        if self.weights:
            sums["strength"] = observed.strengths, self.model.node_sums(self.model.expected_weight)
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
        expected = {"edges": self.expected_edges()}
        if self.kind != "bipartite":
            expected["triangles"] = self.expected_triangles()
        if self.kind == "directed":
            expected["reciprocity"] = self.expected_reciprocity()
        table = pd.DataFrame({"expected": expected}).rename_axis("statistic")
        if self.observed.has_edges:
            seen = structure.observed_statistics(self.observed.adjacency, self.observed.kind)
            table.insert(0, "observed", pd.Series(seen))
        return table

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
        facts["Newton steps"] = self.model.steps
        tables, notes, pairs = {}, [], self.model.pairs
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
    def _sampler(self) -> Sampler:
        return Sampler(self.model)

    @cached_property
    def _degrees(self) -> Sides:
        return self.model.node_sums(self.model.law.probability)

    @cached_property
    def _triangles(self) -> Any:
        return structure.expected_triangles(self.model)

    def _draw(self, random: np.random.Generator) -> nx.Graph:
        return self.observed.to_graph(*self._sampler.draw(random))

    def _of_pair(self, quantity: Quantity, u: Hashable, v: Hashable) -> float:
        if (pair := self.observed.find(u, v)) is None:
            return 0.0
        return float(self.model.between(quantity, *np.array(pair)[:, None])[0])

    def _matrix(self, quantity: Quantity) -> pd.DataFrame:
        rows, columns = self.model.pairs.rows.member, self.model.pairs.columns.member
        check_size("dense cells", len(rows) * len(columns), "The matrix of all pairs")
        matrix = self.model.by_class(quantity)[np.ix_(rows, columns)]
        if self.kind != "bipartite":
            np.fill_diagonal(matrix, 0.0)
        return pd.DataFrame(matrix, self.observed.rows, self.observed.columns, copy=False)

    def _per_node(self, sides: Sides, name: str) -> pd.Series | pd.DataFrame:
        if self.kind == "directed":
            return pd.DataFrame({"out": sides[0], "in": sides[1]}, self.nodes)
        values = np.concatenate(sides) if self.kind == "bipartite" else sides[0]
        return pd.Series(values, self.nodes, name=name, copy=True)

    def _side(self, side: Any) -> int:
        if self.kind != "bipartite":
            raise InputError(f"A projection needs a bipartite network, but this is {self.kind}.")
        if side not in ("rows", "columns", 0, 1):
            raise InputError(f"side must be 'rows' or 'columns', not {side!r}.")
        return int(side in ("columns", 1))
