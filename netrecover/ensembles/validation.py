"""Statistically validated networks: p-values of edges, and of a bipartite projection."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.ensembles.model import DyadModel
from netrecover.ensembles.observed import ObservedNetwork
from netrecover.errors import InputError
from netrecover.limits import check_size
from netrecover.parallel import cores, in_threads


def edge_table(model: DyadModel, observed: ObservedNetwork, alpha: float) -> pd.DataFrame:
    """Each observed edge with the chance of a weight as large."""
    row, column, weight = observed.edges()
    t, certain = model.pairs.between(model.row, model.column, row, column)
    pvalue = model.law.probability(t, certain)
    if model.law.weights is not None:
        pvalue = pvalue * model.law.weights.tail(model.law.rate(t), weight)
    columns = {
        **observed.ends(row, column),
        "weight": weight,
        "expected": model.expected_weight(t, certain),
    }
    return _with_qvalues(columns, pvalue, observed.pair_count, alpha)


def projection_table(
    model: DyadModel, observed: ObservedNetwork, side: int, alpha: float
) -> pd.DataFrame:
    """Each pair of nodes on one side that share a neighbour, with the chance of as many."""
    edges, chance = observed.adjacency.sign(), model.by_class(model.law.probability)
    near, far, labels = model.pairs.rows, model.pairs.columns, observed.rows
    if side:
        edges, chance, near, far, labels = edges.T, chance.T.copy(), far, near, observed.columns
    paths = min(np.square(edges.sum(axis=0)).sum(), len(labels) ** 2)
    check_size("pairs", paths / 2, "The projection", bytes_each=180)
    shared = sp.triu(edges @ edges.T, 1)
    counts = shared.data.astype(np.intp)

    # Pairs of nodes from the same two classes have the same distribution.
    ends = near.member[shared.row], near.member[shared.col]
    keys = np.minimum(*ends) * len(chance) + np.maximum(*ends)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    first, second = np.divmod(keys[order[starts[:-1]]], len(chance))
    expected, pvalue = np.empty(len(keys)), np.empty(len(keys))
    tails = _shared_tails.sized(100 * len(first) * len(far.counts))
    arguments = chance, far.counts, first, second, starts, order, counts, expected, pvalue
    in_threads(lambda part: tails(part, cores(), *arguments), range(cores()))
    columns = {
        "source": labels[shared.row],
        "target": labels[shared.col],
        "shared": counts,
        "expected": expected,
    }
    return _with_qvalues(columns, pvalue, math.comb(len(labels), 2), alpha)


def _with_qvalues(columns: dict[str, Any], pvalue: Array, tests: int, alpha: float) -> pd.DataFrame:
    """The table by p-value, with Benjamini-Hochberg q-values. Tests not listed have p = 1."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, not {alpha}.")
    table = pd.DataFrame({**columns, "pvalue": np.minimum(pvalue, 1.0)})
    table = table.sort_values("pvalue", kind="stable", ignore_index=True)
    ratios = table["pvalue"].to_numpy() * tests / np.arange(1, len(table) + 1)
    qvalue = np.minimum(np.minimum.accumulate(ratios[::-1])[::-1], 1.0)
    return table.assign(qvalue=qvalue, significant=qvalue <= alpha)


@kernel
def _shared_tails(
    part: int,
    parts: int,
    chance: Array,
    sizes: Array,
    first: Positions,
    second: Positions,
    starts: Positions,
    order: Positions,
    counts: Positions,
    expected: Array,
    pvalue: Array,
) -> None:
    """Fill in the Poisson-binomial mean and upper tail, convolving a binomial for each class."""
    for pair in range(part, len(first), parts):
        both = chance[first[pair]] * chance[second[pair]]
        mean, most = 0.0, 0
        for other in range(len(sizes)):
            mean += both[other] * sizes[other]
        for place in range(starts[pair], starts[pair + 1]):
            most = max(most, counts[order[place]])
        # The mass beyond eight standard deviations past the largest count is negligible.
        mass = np.zeros(int(max(most, mean) + 8 * math.sqrt(mean)) + 14)
        mass[0] = 1.0
        terms = np.empty(len(mass))
        for other in range(len(sizes)):
            _add_binomial(mass, terms, int(sizes[other]), both[other])
        for count in range(len(mass) - 2, -1, -1):
            mass[count] += mass[count + 1]
        for place in range(starts[pair], starts[pair + 1]):
            expected[order[place]], pvalue[order[place]] = mean, mass[counts[order[place]]]


@kernel
def _add_binomial(mass: Array, terms: Array, trials: int, chance: float) -> None:
    """Convolve a truncated distribution with a binomial, in place."""
    if chance <= 0:
        return
    length = min(trials + 1, len(mass))
    if chance >= 1:
        for count in range(length):
            terms[count] = count == trials
    else:
        log_term, log_odds = trials * math.log1p(-chance), math.log(chance / (1 - chance))
        for count in range(length):
            terms[count] = math.exp(log_term)
            log_term += log_odds + math.log(max(trials - count, 1) / (count + 1))
    for total in range(len(mass) - 1, -1, -1):
        value = 0.0
        for count in range(min(length, total + 1)):
            value += terms[count] * mass[total - count]
        mass[total] = value
