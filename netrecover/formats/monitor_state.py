"""`FlowMonitor`, and the file that holds its state. docs/monitor.md describes the format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Mask
from netrecover.divergence import CressieRead, Divergence, Mixture
from netrecover.errors import InputError
from netrecover.formats.archive import can_store, read_content, read_header, write_archive
from netrecover.formats.files import FilePath, as_path, reading
from netrecover.formats.output import staged
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.od.series.monitor import Monitor
from netrecover.routing.network import Network
from netrecover.routing.routing import Routing, TableRouting
from netrecover.summary import table_property

FORMAT, VERSION = "netrecover monitor", 1


class FlowMonitor(Monitor):
    """Flows from counts as they arrive: one poll in, one estimate out.

    Each estimate is what `recover_od` gives for that time with `causal=True`. The work for a poll
    and the size of the state do not grow with the history.

    Parameters
    ----------
    network, prior, training, divergence, routing, interfaces, cumulative
        As in `recover_od`.
    **options
        `exact`, `intrazonal`, `slice_length`, `target`, `period_hours`, and those of `route`.

    Examples
    --------
    >>> import networkx as nx
    >>> import netrecover as nr
    >>> monitor = nr.FlowMonitor(nx.DiGraph([("a", "b"), ("b", "c")]), {("a", "c"): 1})
    >>> monitor.update("08:00", {"a->b": 40, "b->c": 40}).x.round(1).tolist()
    [40.0]
    >>> monitor.save("monitor.state")
    >>> nr.FlowMonitor.load("monitor.state").update("08:05", {"a->b": 55}).x.round().tolist()
    [55.0]
    """

    def save(self, path: FilePath) -> None:
        """Write the whole state, network included. A failure leaves an earlier file as it was."""
        networks: list[Any] = [self._inputs["network"]]
        routing = self._inputs["routing"]

        def number(value: object) -> int:
            if not any(value is known for known in networks):
                networks.append(value)
            return next(index for index, known in enumerate(networks) if known is value)

        if isinstance(routing, Mapping):
            routing = {time: number(value) for time, value in routing.items()}
        elif routing is not None and not isinstance(routing, str):
            routing = number(routing)
        content = {
            name: self._inputs[name] for name in ("prior", "training", "interfaces", "options")
        }
        content |= {
            "networks": [_stored_network(network) for network in networks],
            "routing": routing,
            "divergence": _stored_divergence(self._divergence),
            "cumulative": self._cumulative,
            "raw": self._raw,
            "first": self._first,
            "places": self._places,
            "fit": self._online and self._online.state(),
        }
        with staged() as stage:
            write_archive(stage(path), {"format": FORMAT, "version": VERSION}, content)

    @classmethod
    @one_blas_thread
    def load(cls, path: FilePath) -> Self:
        """The monitor that was saved here. Reading the file runs no code from it."""
        path = as_path(path)
        with reading(path, "a saved monitor"):
            header = read_header(path)
            if header.get("format") != FORMAT:
                raise InputError(f"{path} is not a saved monitor.")
            if header["version"] != VERSION:
                raise InputError(
                    f"{path} has version {header['version']} of the monitor's format, and this "
                    f"netrecover reads up to version {VERSION}. Upgrade netrecover."
                )
            saved = read_content(path, header)
            networks = [_BUILDERS[parts.pop("kind")](**parts) for parts in saved["networks"]]
            if isinstance(routing := saved["routing"], dict):
                routing = {time: networks[number] for time, number in routing.items()}
            monitor = cls(
                networks[0],
                saved["prior"],
                saved["training"],
                divergence=saved["divergence"],
                routing=networks[routing] if isinstance(routing, int) else routing,
                interfaces=saved["interfaces"],
                cumulative=saved["cumulative"],
                **saved["options"],
            )
            monitor._raw, monitor._first = saved["raw"], saved["first"]
            if (places := saved["places"]) is not None:
                places.attrs["source"] = "counts"
                monitor._reopen(places, saved["fit"])
        return monitor


def _stored_divergence(divergence: Divergence) -> float | str:
    if isinstance(divergence, CressieRead):
        return divergence.gamma
    if isinstance(divergence, Mixture) and divergence == Mixture(divergence.alpha):
        return f"mixture:{divergence.alpha!r}"
    raise InputError(f"A monitor with the divergence {divergence} cannot be saved.")


def _stored_network(source: Any) -> dict[str, object]:  # noqa: ANN401 (a graph, a Routing or a table)
    if isinstance(source, pd.DataFrame):
        return {"kind": "table", "table": source}
    if isinstance(source, Routing):
        shares, network = source.matrix, source.network
        stored = {
            name: getattr(source, name)
            for name in ("method", "links", "link_table", "pairs", "routed")
        }
        stored["shares"] = shares.data, shares.indices, shares.indptr
        stored["graph"] = network and _stored_network(_as_graph(network, source.link_times))
        return {"kind": "routing"} | stored

    def kept(attributes: Mapping[str, object]) -> dict[str, object]:
        return {name: value for name, value in attributes.items() if can_store(value)}

    edges = (
        source.edges(keys=True, data=True) if source.is_multigraph() else source.edges(data=True)
    )
    return {
        "kind": "graph",
        "directed": source.is_directed(),
        "parallel": source.is_multigraph(),
        "attributes": kept(source.graph),
        "nodes": [[node, kept(data)] for node, data in source.nodes(data=True)],
        "edges": [[*ends, kept(data)] for *ends, data in edges],
    }


def _as_graph(network: Network, times: np.ndarray) -> object:
    """What a given routing needs of its network: the zones, and the links with their times."""
    zones = set(network.marked.tolist())
    nodes = [
        [node, {"zone": position in zones, "zone_id": network.zone_labels[position]}]
        for position, node in enumerate(network.nodes)
    ]
    edges = [[*link, {"weight": time}] for link, time in zip(network.links, times, strict=True)]
    return _graph(True, network.links.nlevels > 2, {}, nodes, edges)


def _graph(
    directed: bool, parallel: bool, attributes: dict[str, Any], nodes: list[Any], edges: list[Any]
) -> object:
    import networkx as nx

    graph = [[nx.Graph, nx.DiGraph], [nx.MultiGraph, nx.MultiDiGraph]][parallel][directed]()
    graph.graph.update(attributes)
    graph.add_nodes_from(map(tuple, nodes))
    graph.add_edges_from(map(tuple, edges))
    return graph


@dataclass(frozen=True, eq=False, repr=False)
class _SavedRouting(TableRouting):
    """Given shares that remember which pairs have a route."""

    _routed: Mask

    @table_property
    def routed(self) -> Mask:
        return self._routed


def _routing(
    method: str,
    links: pd.Index,
    link_table: pd.DataFrame,
    pairs: pd.MultiIndex,
    routed: Mask,
    shares: tuple[np.ndarray, ...],
    graph: dict[str, Any] | None,
) -> Routing:
    matrix = sp.csc_array(shares, shape=(len(links), len(pairs)))
    matrix.check_format()
    network = Network.from_graph(_BUILDERS[graph.pop("kind")](**graph)) if graph else None
    return _SavedRouting(method, links, link_table, pairs, network, matrix, routed)


_BUILDERS: dict[str, Any] = {"table": lambda table: table, "graph": _graph, "routing": _routing}
