"""An independent search for least costs under turn rules: Dijkstra's, with a vertex per link."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra


def least_costs(graph, links, link_costs, pairs, rules):
    """Each pair's least cost. `rules` maps (source, via, target) to a penalty."""
    leaving, entering = {node: [] for node in graph}, {node: [] for node in graph}
    for number, link in enumerate(links):
        leaving[link[0]].append(number)
        entering[link[1]].append(number)
    origins = {
        origin: len(links) + k for k, origin in enumerate(dict.fromkeys(a for a, _ in pairs))
    }
    moves = [(start, b, link_costs[b]) for node, start in origins.items() for b in leaving[node]]
    for node, through in graph.nodes(data="through", default=True):
        for a in entering[node] if through else []:
            for b in leaving[node]:
                moves.append((a, b, link_costs[b] + rules.get((links[a][0], node, links[b][1]), 0)))
    size = len(links) + len(origins)
    tails, heads, costs = np.array([m for m in moves if m[2] < np.inf]).reshape(-1, 3).T
    matrix = sp.csr_array((costs, (tails.astype(np.int32), heads.astype(np.int32))), (size, size))
    rows = dict(zip(origins, dijkstra(matrix, indices=list(origins.values())), strict=True))
    return np.array([0 if a == b else rows[a][entering[b]].min(initial=np.inf) for a, b in pairs])


def random_rules(graph, share, seed, penalties=(np.inf,)):
    """Rules on this share of all turns."""
    random = np.random.default_rng(seed)
    turns = [(a, via, b) for via in graph for a in graph.pred[via] for b in graph.succ[via]]
    return {turn: random.choice(penalties) for turn in turns if random.random() < share}
