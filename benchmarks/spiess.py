"""Spiess's gradient method (1990), the usual way to adjust a matrix to counts."""

from netrecover.columns import counts_table
from netrecover.od.inputs import route_inputs
from netrecover.od.measurements.measurements import parse_measurements


def spiess(graph, counts, prior, assignments=4, steps=5, **options):
    """The adjusted trips, and the routes that they take."""
    routes, demand, trips, _ = route_inputs(graph, prior, **options)
    rows = parse_measurements(counts_table(counts), routes.base, demand)
    for _ in range(assignments):
        shares = rows.operator(routes.assign(trips, rough=1e-4))
        for _ in range(steps):
            misses = shares.forward(trips) - rows.count
            descent = -shares.adjoint(misses)
            moves = shares.forward(trips * descent)
            length = min(-(moves @ misses) / (moves @ moves), -0.9 / min(descent.min(), -1e-300))
            trips = trips * (1 + length * descent)
    flows = demand.labels.to_frame(index=False).assign(flow=trips)
    return flows, routes.assign(trips, rough=1e-5)
