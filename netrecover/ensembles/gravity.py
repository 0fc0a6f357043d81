"""A sparse network from its totals and its density: the density-corrected gravity model.

Two nodes are joined with odds `z s_i s_j`, where `z` gives the known number of edges. An edge's
weight is exponential, with the mean that makes the expected table the balanced one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import entr

from netrecover.arrays import Array, Mask
from netrecover.ensembles.boundary import force_weights
from netrecover.ensembles.laws import BinaryLaw, WeightLaw, bernoulli
from netrecover.ensembles.model import DyadModel
from netrecover.ensembles.observed import ObservedNetwork
from netrecover.ensembles.pairs import ClassPairs
from netrecover.ensembles.solver import conflict, group
from netrecover.errors import InfeasibleError
from netrecover.inverse.balancing.solver import fit_margins
from netrecover.inverse.solver.newton import Objective, Point, minimize


class GravityLaw(BinaryLaw):
    """The parameters are an edge's log odds, and the log of the pair's expected weight."""

    weights = WeightLaw(continuous=True)

    def rate(self, t: Array) -> Array:
        never = np.full(t[0].shape, np.inf)
        return np.divide(bernoulli(t[0], None)[1], np.exp(t[1]), never, where=t[0] > -np.inf)

    def entropy(self, t: Array, certain: Mask | None) -> Array:
        """The entropy of each pair: of its edge, and of its weight if it has one."""
        chance = self.probability(t, certain)
        rate = np.where(chance > 0, self.rate(t), 1.0)
        return entr(chance) + entr(1 - chance) + chance * (1 - np.log(rate))


class DensityObjective(Objective):
    """The dual in the one multiplier `log z`, for a given number of ordered pairs joined."""

    def __init__(self, pairs: ClassPairs, row: Array, column: Array, edges: float) -> None:
        self.pairs, self.row, self.column, self.edges = pairs, row, column, edges

    def evaluate(self, position: Array) -> Point:
        sums = np.zeros(3)
        for tile in self.pairs.strips():
            t, _ = self.pairs.on_tile(self.row + position, self.column, tile)
            sums += tile.weigh(bernoulli(t[0], None))[0].sum(axis=1)
        gradient, paid = sums[1:2] - self.edges, self.edges * position[0]
        error = abs(gradient[0]) / self.edges
        return Point(position, sums[0] - paid, gradient, error, sums[0] + abs(paid), sums[2])

    def direction(self, point: Point) -> Array:
        return -point.gradient / (point.state + abs(point.gradient) / 30)


def fit_gravity(observed: ObservedNetwork, density: float) -> DyadModel:
    """The model with the observed strengths and this share of all pairs joined."""
    pairs, sent, taken = group(observed, [observed.strengths])
    pairs = force_weights(pairs, conflict(observed, pairs, "strengths"))
    sizes = pairs.sizes() * np.outer(sent > 0, taken > 0)
    if pairs.closed is not None:
        sizes[pairs.closed[0]] = 0
    all_pairs = observed.pair_count * (2 if pairs.kind == "undirected" else 1)
    edges = density * all_pairs
    if not 0 < edges <= sizes.sum() * (1 + 1e-12):
        raise InfeasibleError(
            f"The density is {density:g}, but these strengths leave room for at most "
            f"{sizes.sum() / max(all_pairs, 1):g}."
        )

    totals = sent[0] * pairs.rows.counts, taken[0] * pairs.columns.counts
    factors = np.split(fit_margins(sizes, *totals).multipliers, [len(sizes)])
    if pairs.kind == "undirected":
        factors = [(factors[0] + factors[1]) / 2] * 2
    with np.errstate(divide="ignore"):
        row, column = np.log(sent / totals[0].sum()), np.log(taken / totals[0].sum())
    objective = DensityObjective(pairs, row, column, edges)
    outcome = minimize(objective, np.log([edges]), 1e-12, 200)
    half = outcome.require("The density").position / 2
    row, column = np.vstack([row + half, factors[0]]), np.vstack([column + half, factors[1]])

    law = GravityLaw()
    if pairs.closed is not None:
        pairs = replace(pairs, closed=pairs.closed.repeat(2, axis=0))
    model = DyadModel(pairs, law, row, column, np.nan, outcome.steps)
    entropy = model.node_sums(law.entropy)[0].sum() / (2 if pairs.kind == "undirected" else 1)
    return replace(model, entropy=float(entropy))
