"""What a road's class, lanes, speed and capacity say of its traffic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.routing.network import Network

# The prior variances of the regression's intercept, classes, types of road and slopes.
_PRIOR_VARIANCES = (100.0, 1.0, 0.15, 0.5)
_BIN = 0.25  # in logs: roads whose measures differ by less are of one type
_MAX_KINDS = 40


def road_attributes(network: Network) -> tuple[Positions, Array]:
    """Each link's class, with connectors apart; and its log lanes, speed and capacity, centred."""
    passable = network.through[network.tail] & network.through[network.head] & (network.time > 0)
    kinds = np.unique(2 * network.road_class + passable, return_inverse=True)[1]
    if kinds.max() > _MAX_KINDS:  # such a column names roads, and not their classes
        kinds = passable.astype(np.intp)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log([network.lanes, network.length / network.time, network.capacity]).T
    table = pd.DataFrame(np.where(np.isfinite(logs) & passable[:, None], logs, np.nan))
    return kinds, (table - table.median()).fillna(0).clip(-3, 3).to_numpy()


class TypicalFlows(NamedTuple):
    """The flow of roads like each link, and how well the counted roads cover its kind, 0 to 1.

    `left_out` has the same flows for the counted roads, each without its own count.
    """

    flows: Array
    coverage: Array
    left_out: Array


def typical_flows(network: Network, links: Positions, counts: Array) -> TypicalFlows:
    """A ridge regression of the log counts, one for each road, on the roads' attributes."""
    kinds, measures = road_attributes(network)
    binned = np.column_stack([kinds, np.round(measures / _BIN)])
    types = np.unique(binned, axis=0, return_inverse=True)[1].ravel()
    groups = [codes[:, None] == np.unique(codes[links]) for codes in (kinds, types)]
    blocks = [np.ones((kinds.size, 1)), *groups, measures - measures[links].mean(axis=0)]
    design = np.hstack([np.sqrt(v) * b for v, b in zip(_PRIOR_VARIANCES, blocks, strict=True)])
    unseen = sum(v * ~g.any(axis=1) for v, g in zip(_PRIOR_VARIANCES[1:3], groups, strict=True))

    small, counted, noise = 0.1 * counts.mean(), design[links], 0.3
    logs = np.log((counts + small) / small)
    for _ in range(3):
        covariance = np.linalg.inv(counted.T @ counted / noise + np.eye(design.shape[1]))
        doubt = np.vecdot(design @ covariance, design)
        fitted = design @ (covariance @ (logs @ counted)) / noise
        misses = (logs - fitted[links]) / (1 - doubt[links] / noise)
        noise = max(float(np.mean(misses**2)), 0.01)
    # Duan's smearing: the mean of a lognormal flow lies above its median.
    scale = (counts + small).sum() / np.exp(logs - misses).sum()
    flows, left_out = (np.maximum(scale * np.exp(x) - small, 0) for x in (fitted, logs - misses))
    # With nothing to tell them apart, counted roads say nothing of the others, which are smaller.
    varied = np.unique(types[np.isin(kinds, kinds[links])]).size > 1
    return TypicalFlows(flows, varied * np.clip(1 - (doubt + unseen) / noise, 0, 1), left_out)
