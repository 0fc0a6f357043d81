"""Refusing loads that no road carries in an hour, when nobody said how long they took."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import show
from netrecover.od.problem import OdProblem
from netrecover.routing.delay_curves import Delays
from netrecover.routing.network import Network

# A usual vehicle's time over that at free flow. It is about 2 on Sioux Falls, which is jammed.
_MAX_SLOWDOWN = 10.0


def check_counted_loads(problem: OdProblem) -> None:
    """Judge the link counts. One of several links is shared among them by capacity."""
    network, measurements = problem.routes.base.network, problem.measurements
    assert network is not None
    size, rows = len(network.links), measurements.link_rows
    on_links = sp.csr_array((rows.data, rows.indices % size, rows.indptr), (rows.shape[0], size))
    on_links = (on_links.tocoo(copy=True).tocsr() > 0).multiply(_capacities(network)).tocoo()
    counts, room = np.nan_to_num(measurements.count[: rows.shape[0]]), on_links.sum(axis=1)
    flows = np.zeros(size)
    np.maximum.at(
        flows, on_links.col, (counts / np.maximum(room, 1e-300))[on_links.row] * on_links.data
    )
    check_loads(network, flows, "counts")


def check_loads(network: Network, flows: Array, what: str) -> None:
    """Refuse flows at which a usual vehicle would take over ten times as long as at free flow."""
    links = np.flatnonzero((flows > 0) & (_capacities(network) > 0) & (network.time > 0))
    links = links[network.time[links] < np.inf]
    if not links.size:
        return
    slowdown = Delays(network).at(flows)[0][links] / network.time[links]
    # The cap keeps a broken counter from outweighing the rest.
    weights = np.minimum(flows[links], np.quantile(flows[links], 0.75, method="lower"))
    usual = np.quantile(slowdown, 0.5, weights=weights, method="inverted_cdf")
    if usual > _MAX_SLOWDOWN:
        link = links[np.argmax(slowdown == usual)]
        raise InputError(
            f"The {what} are far beyond the links' hourly capacities: a usual link, such as "
            f"{show(network.links[link])}, has {flows[link]:,.0f} vehicles for a capacity of "
            f"{network.capacity[link]:,.0f}. Give the hours that the counts cover as period_hours "
            "(--period-hours), or 1 if the capacities are for the same time."
        )


def _capacities(network: Network) -> Array:
    return np.nan_to_num(network.capacity, posinf=0.0)
