"""Which units may be correlated: those that share a cluster, or are close in a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from numbers import Integral

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.errors import InputError
from netrecover.labels import as_index, listing, locate
from netrecover.mpd.model.variables import Variables, cross_codes, indicators

_MAX_PAIRS = 200_000_000
_MAX_NEIGHBOURHOOD = 100
_MAX_SHARE = 1 / 8  # of all nodes, that a default neighbourhood of two steps may hold


@dataclass(frozen=True, eq=False)
class Grouping:
    """One term of a covariance: the products of the scores' sums over groups of units.

    Attributes
    ----------
    codes
        Each unit's group, or None if each is its own.
    sign
        Of the term: intersections of clusters are added and subtracted in turn.
    primary
        Whether the user named these groups, as opposed to their intersections.
    kernel
        Groups by groups: the pairs whose products count. By default, each group with itself.
    """

    name: str
    codes: Positions | None = None
    sign: int = 1
    primary: bool = True
    kernel: sp.csr_array | None = None

    @cached_property
    def members(self) -> sp.csc_array:
        assert self.codes is not None
        return indicators(self.codes)

    def aggregate(self, scores: Variables) -> Variables:
        return scores if self.codes is None else scores.group_sums(self.members)

    def products(self, sums: Variables) -> Array:
        if self.kernel is None:
            return sums.gram(np.ones(sums.shape[1]))
        values = sums.take()
        return values @ (self.kernel @ values.T)

    def related_share(self, units: int) -> float:
        """The share of all pairs of units that this term counts."""
        sizes = np.ones(units) if self.codes is None else np.bincount(self.codes).astype(float)
        return float(sizes @ (sizes if self.kernel is None else self.kernel @ sizes)) / units**2


def multiway(ways: dict[str, Positions]) -> tuple[Grouping, ...]:
    """Cameron, Gelbach and Miller's terms: each way of clustering, less their intersections."""
    terms = []
    for count in range(1, len(ways) + 1):
        for names in combinations(ways, count):
            codes = reduce(cross_codes, (ways[name] for name in names))
            alone = count > 1 and codes.max() + 1 == len(codes)
            sign = 1 if count % 2 else -1
            terms.append(Grouping(":".join(names), None if alone else codes, sign, count == 1))
    return tuple(terms)


def network(graph: nx.Graph, labels: Sequence[object], radius: int | None) -> tuple[Grouping, int]:
    """The uniform kernel over nodes that at most `radius` links part, and that radius.

    By default the radius is 2, as far as correlation reaches when neighbours share shocks, unless
    that relates too much of the sample. It grows while the mean neighbourhood stays below the root
    of the number of nodes, a rate at which the covariance is consistent.
    """
    if not isinstance(graph, nx.Graph):
        raise InputError(f"dependence must be a networkx graph, not a {type(graph).__name__}.")
    if radius is not None and not (isinstance(radius, Integral) and radius >= 1):
        raise InputError(f"radius must be a whole number of links, 1 or more, not {radius!r}.")
    places = locate(as_index(labels), as_index(graph))
    if (places < 0).any():
        unknown = listing(as_index(labels)[places < 0].unique())
        raise InputError(f"The graph has no node {unknown}. Index the rows by their nodes.")
    codes, nodes = pd.factorize(places)
    links = nx.to_scipy_sparse_array(graph, weight=None, dtype=float, format="csr")
    links = (links + links.T + sp.eye_array(len(graph))).astype(bool).tocsr()
    # Paths may pass through nodes that have no row.
    reached, steps, count = links[nodes], 1, len(nodes)
    small = count * min(np.sqrt(count), _MAX_NEIGHBOURHOOD)
    while radius is None or steps < radius:
        if np.minimum(reached @ np.diff(links.indptr).astype(float), len(graph)).sum() > _MAX_PAIRS:
            if radius is None:
                break
            raise InputError(f"A radius of {radius} relates over {_MAX_PAIRS:,} pairs of nodes.")
        wider = reached @ links
        most = max(small, _MAX_SHARE * count**2 * (steps == 1))
        if wider.nnz == reached.nnz or (radius is None and wider[:, nodes].nnz > most):
            break
        reached, steps = wider, steps + 1
    kernel = reached[:, nodes].astype(float)
    term = Grouping("nodes", None if count == len(codes) else codes, kernel=kernel)
    if (share := term.related_share(len(codes))) > 0.5:
        raise InputError(
            f"{share:.0%} of all pairs of rows lie within {steps} link(s) of each other, which "
            "leaves too few independent ones to estimate errors from."
        )
    return term, radius or steps
