"""`netrecover snap`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import netrecover as nr
from netrecover.cli.common import Json, Output, finish, inputs_are_read


def snap(
    network: Path,
    counts: Path,
    *,
    on_doubt: Literal["refuse", "drop", "nearest"] = "refuse",
    max_distance: float | None = None,
    nodes: Path | None = None,
    zone_file: Path | None = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Put counts that are given by coordinates on the links of a network.

    The command od does this itself. Use this one to see the matches, or to decide doubtful ones.

    Parameters
    ----------
    network
        A network with coordinates.
    counts
        A table with x, y and a heading or two_way, or a GIS layer of points.
    on_doubt
        Refuse a doubtful match, drop its rows, or take the nearest link and give the doubt.
    max_distance
        How far a site may lie from its link, in metres.
    nodes
        The network's nodes, as a table or a GIS layer.
    zone_file
        The zones, as for od.
    """
    from netrecover.formats.output import check_outputs
    from netrecover.spatial.summary import SnappedCounts

    inputs = {"network": network, "counts": counts, "nodes": nodes, "zones": zone_file}
    check_outputs([output], protect=inputs.values(), matrices=[])
    graph, given = nr.read_network(network, nodes, zones=zone_file), nr.read_counts(counts)
    inputs_are_read()
    table = nr.snap_counts(graph, given, on_doubt=on_doubt, max_distance=max_distance)
    written = {output: table.reset_index(drop=True)}
    finish(SnappedCounts(given, table), written, inputs=inputs, as_json=as_json)
