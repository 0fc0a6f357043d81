"""Nodes for lines that have no node ids: noding at shared vertices, within a tolerance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import shapely
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from netrecover.arrays import Array, Mask, Positions


class Pieces(NamedTuple):
    """The lines, cut at their junctions.

    Attributes
    ----------
    line, share
        The line that each piece is part of, and its share of that line's length.
    tail, head
        The nodes at its ends, as positions in `places`.
    shapes
        Its own course.
    """

    line: Positions
    share: Array
    tail: Positions
    head: Positions
    shapes: np.ndarray
    places: Array


def cut_at_junctions(lines: np.ndarray, tolerance: float) -> Pieces:
    """Join ends within `tolerance` of each other or of a line, and lines that share a vertex.

    Lines that merely cross stay apart, as a bridge does from the road below it.
    """
    parts, line = shapely.get_parts(lines, return_index=True)
    parts = _with_side_roads(parts, tolerance)
    points, part = shapely.get_coordinates(parts, return_index=True)
    last = np.append(part[1:] != part[:-1], True)
    first = np.roll(last, 1)
    vertex = _merge_vertices(points, first | last, tolerance)
    # A vertex is a node if a line ends there, or if it has over two neighbours. A line that is
    # drawn once for each direction shares all its vertices, and has no junction at them.
    steps = np.sort(np.column_stack([vertex[:-1], vertex[1:]])[~last[:-1]], axis=1)
    steps = pd.DataFrame(steps[steps[:, 0] != steps[:, 1]]).drop_duplicates().to_numpy()
    is_node = np.bincount(steps.ravel(), minlength=vertex.max() + 1) > 2
    is_node[vertex[first | last]] = True

    cuts = np.flatnonzero(is_node[vertex])
    starts, stops = cuts[~last[cuts]], cuts[~first[cuts]]
    sizes = stops - starts + 1
    piece = np.arange(len(starts)).repeat(sizes)
    taken = np.arange(sizes.sum()) + (stops + 1 - sizes.cumsum())[piece]
    shapes = shapely.linestrings(points[taken], indices=piece)
    line, lengths = line[part[starts]], shapely.length(shapes)
    share = lengths / np.bincount(line, lengths)[line].clip(1e-300)
    kept = vertex[starts] != vertex[stops]  # a loop back to its own start serves no route
    ends = np.column_stack([starts, stops])[kept].ravel()
    node = pd.factorize(vertex[ends])[0]
    places = points[ends[np.unique(node, return_index=True)[1]]]
    return Pieces(line[kept], share[kept], node[::2], node[1::2], shapes[kept], places)


def _with_side_roads(lines: np.ndarray, tolerance: float) -> np.ndarray:
    """The lines, with a vertex added wherever a dead end touches one between two vertices."""
    stops = shapely.get_num_coordinates(lines).cumsum()
    places = shapely.get_coordinates(lines)[np.concatenate([[0], stops[:-1], stops - 1])]
    alone = np.flatnonzero(KDTree(places).query(places, k=[2])[0][:, 0] > tolerance)
    ends = shapely.points(places[alone])
    end, touched = shapely.STRtree(lines).query(ends, "dwithin", tolerance)
    lines = lines.copy()
    for place, other in zip(end, touched, strict=True):
        if other != alone[place] % len(lines):
            lines[other] = shapely.snap(lines[other], ends[place], tolerance)
    return lines


def _merge_vertices(points: Array, is_end: Mask, tolerance: float) -> Positions:
    """A number per vertex, shared by equal ones and by ends within `tolerance` of each other."""
    vertex, distinct = pd.factorize(points[:, 0] + 1j * points[:, 1])
    pairs = vertex[is_end][KDTree(points[is_end]).query_pairs(tolerance, output_type="ndarray")]
    near = sp.csr_array((np.ones(len(pairs)), pairs.T), (len(distinct),) * 2)
    return connected_components(near, directed=False)[1][vertex]
