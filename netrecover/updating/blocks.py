"""A distribution in factorised form: independent blocks, merged when evidence ties them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.errors import InfeasibleError
from netrecover.labels import as_index, as_numbers
from netrecover.updating.space import Axes, OutcomeSpace, Term


@dataclass(frozen=True, eq=False)
class Block:
    """The joint distribution of some tables, as log probabilities so that none underflows."""

    axes: Axes
    logs: Array

    @cached_property
    def p(self) -> Array:
        return np.exp(self.logs)


Blocks = tuple[Block, ...]


def normalised(axes: Axes, logs: Array) -> tuple[Block, float]:
    """The block in proportion to `exp(logs)`, and the log of their sum."""
    if (top := logs.max()) == -np.inf:
        problem = "The likelihood is zero for every outcome that the prior allows."
        raise InfeasibleError(problem, ["likelihood"])
    logs = logs - top
    total = np.log(np.exp(logs).sum())
    return Block(axes, logs - total), float(top + total)


def merge_blocks(space: OutcomeSpace, blocks: Blocks, spans: Iterable[Axes]) -> Blocks:
    """The same distribution, with the blocks merged that any one span touches."""
    owner = {axis: block for block in blocks for axis in block.axes}
    for span in spans:
        touched = list(dict.fromkeys(owner[axis] for axis in span))
        if len(touched) > 1:
            axes = tuple(sorted(axis for block in touched for axis in block.axes))
            logs = np.zeros(space.checked_size(axes))
            for block in touched:
                logs += space.broadcast(block.logs, block.axes, axes)
            owner.update(dict.fromkeys(axes, Block(axes, logs)))
    return tuple(dict.fromkeys(owner[axis] for axis in space.every))


def terms_by_block(blocks: Blocks, terms: Iterable[Term]) -> list[list[Term]]:
    """For each block, the terms that lie within it."""
    place = {axis: number for number, block in enumerate(blocks) for axis in block.axes}
    sorted_terms: list[list[Term]] = [[] for _ in blocks]
    for term in terms:
        sorted_terms[place[term.axes[0]]].append(term)
    return sorted_terms


def bayes(
    space: OutcomeSpace, blocks: Blocks, log_likelihood: tuple[Term, ...]
) -> tuple[Blocks, float]:
    """The posterior, and the log of the likelihood's prior mean."""
    blocks = merge_blocks(space, blocks, (term.axes for term in log_likelihood))
    posterior, log_evidence = [], 0.0
    for block, terms in zip(blocks, terms_by_block(blocks, log_likelihood), strict=True):
        if terms:
            logs = sum(space.broadcast(term.values[0], term.axes, block.axes) for term in terms)
            block, log_total = normalised(block.axes, block.logs + logs)
            log_evidence += log_total
        posterior.append(block)
    return tuple(posterior), log_evidence


def marginal(space: OutcomeSpace, blocks: Blocks, axes: Axes) -> Array:
    """The probabilities over the product of `axes`."""
    product = np.ones(space.checked_size(axes))
    for block in blocks:
        if kept := tuple(axis for axis in block.axes if axis in axes):
            others = tuple(place for place, axis in enumerate(block.axes) if axis not in axes)
            summed = block.p.reshape(space.shape(block.axes)).sum(axis=others)
            product *= space.broadcast(summed.ravel(), kept, axes)
    return product


def expectations(space: OutcomeSpace, blocks: Blocks, terms: Iterable[Term], count: int) -> Array:
    """The means of `count` functions."""
    means = np.zeros(count)
    for term in terms:
        p = marginal(space, blocks, term.axes)
        means[term.rows] += np.where(p > 0, term.values, 0.0) @ p
    return means


def relative_entropy(space: OutcomeSpace, posterior: Blocks, prior: Blocks) -> float:
    """The KL divergence in nats. Each of the prior's blocks lies within one of the posterior's."""
    prior = merge_blocks(space, prior, (block.axes for block in posterior))
    total = 0.0
    for after, before in zip(posterior, prior, strict=True):
        held = after.p > 0
        total += float(after.p[held] @ (after.logs[held] - before.logs[held]))
    return max(total, 0.0)


def statistics(space: OutcomeSpace, blocks: Blocks, wanted: list[Any]) -> pd.DataFrame:
    """A row per numeric variable, and a column for each of "mean", "var" or a quantile's level."""
    rows = {}
    for axis, table in enumerate(space.tables):
        p = marginal(space, tuple(block for block in blocks if axis in block.axes), (axis,))
        for name, column in table.items():
            if pd.api.types.is_numeric_dtype(column):
                rows[name] = _statistics(as_numbers(column, str(name))[p > 0], p[p > 0], wanted)
    return pd.DataFrame(list(rows.values()), as_index(rows), wanted, dtype=float)


def _statistics(values: Array, p: Array, wanted: list[Any]) -> list[float]:
    if not np.isfinite(values).all():
        return [np.nan] * len(wanted)
    mean = p @ values
    found: dict[Any, Any] = {"mean": mean, "var": p @ (values - mean) ** 2}
    if levels := [level for level in wanted if level not in found]:
        order = np.argsort(values)
        cumulative = np.cumsum(p[order])
        # The margin keeps rounding from passing over a value that meets a level exactly.
        places = np.searchsorted(cumulative, np.array(levels) * cumulative[-1] * (1 - 1e-12))
        found |= dict(zip(levels, values[order[places]], strict=True)) | {1.0: values.max()}
    return [found[key] for key in wanted]
