"""The stretches of road whose delay turns traffic away."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from netrecover.arrays import Array, Positions
from netrecover.routing.choice.traffic import Traffic

_LEAST_STIFFNESS = 0.1
_ALIKE = 0.88  # successive links whose flows agree to this ratio carry much the same trips


def find_bottlenecks(traffic: Traffic, most: int) -> tuple[sp.csr_array, Array]:
    """At `most` so many stretches: their links' shares of the slope of their delay, and that slope.

    Each stiff link is a stretch of its own if there is room. Otherwise successive links are
    joined, and their delays are taken to rise in step: a Galerkin projection by aggregation.
    """
    stiffness = traffic.choice.stiffness(traffic.slopes, traffic.pcu_flows)
    links = np.flatnonzero(stiffness > _LEAST_STIFFNESS)
    first, second = _joints(traffic, links)[:, : max(links.size - most, 0)]
    joined = sp.csr_array((np.ones(first.size), (first, second)), (links.size,) * 2)
    count, stretch = connected_components(joined, directed=False)
    slopes = np.bincount(stretch, traffic.slopes[links], count).astype(float)
    shares = traffic.slopes[links] / slopes[stretch]
    # The root favours long stretches, since the stiffest single links often have no way round.
    merit = np.bincount(stretch, np.sqrt(stiffness[links]), count)
    kept = np.sort(np.argsort(-merit, kind="stable")[:most])
    return sp.csr_array((shares, (stretch, links)), (count, stiffness.size))[kept], slopes[kept]


def _joints(traffic: Traffic, links: Positions) -> Positions:
    """The places in `links` of those that continue each other: two rows, the most alike first."""
    network, flows = traffic.choice.network, traffic.pcu_flows[links]
    tails, heads = network.tail[links], network.head[links]
    nodes = len(network.nodes)
    arriving, leaving = (sp.eye_array(nodes, format="csr")[end] for end in (heads, tails))
    first, second = joints = np.array((arriving @ leaving.T).nonzero())
    unlike = abs(np.log(flows[first] / flows[second]))
    onward = np.flatnonzero((tails[first] != heads[second]) & (unlike < -np.log(_ALIKE)))
    joints = joints[:, onward[np.argsort(unlike[onward], kind="stable")]]
    for end in range(2):  # a link keeps its best joint at each end
        joints = joints[:, np.sort(np.unique(joints[end], return_index=True)[1])]
    return joints
