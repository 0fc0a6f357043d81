import networkx as nx
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq

import netrecover as nr
from netrecover.routing.delay_curves import CURVES, Delays
from netrecover.routing.network import Network


def conical(flow, alpha=4):
    beta, spare = (2 * alpha - 1) / (2 * alpha - 2), 1 - flow / 1000
    return 3 * (2 + np.hypot(alpha * spare, beta) - alpha * spare - beta)


def akcelik(flow, j=0.4, hours=1, per_hour=60):
    x = flow / (1000 * hours)
    return 3 + per_hour * hours / 4 * (x - 1 + np.sqrt((x - 1) ** 2 + 8 * j * x / (1000 * hours)))


def delays(hours=1, unit="minutes", **attributes):
    graph = nx.DiGraph([("a", "b", {"weight": 3, "capacity": 1000} | attributes)], time_unit=unit)
    return Delays(Network.from_graph(graph), hours)


@pytest.mark.parametrize(
    ("attributes", "formula"),
    [
        ({"vdf": "BPR"}, lambda v: 3 * (1 + 0.15 * (v / 1000) ** 4)),
        ({"vdf": "conical", "b": 0.15, "power": 6}, lambda v: conical(v, 6)),
        ({"vdf": "conical", "b": 8, "power": 15 / 14}, lambda v: conical(v, 8)),
        ({"vdf": " Conical"}, conical),
        ({"vdf": "conical", "b": 0, "power": 0}, lambda v: 3),
        ({"vdf": "akcelik"}, akcelik),
        ({"vdf": "akcelik", "akcelik_j": 1.6, "hours": 2}, lambda v: akcelik(v, 1.6, 2)),
        ({"vdf": "akcelik", "unit": "seconds"}, lambda v: akcelik(v, per_hour=3600)),
    ],
)
def test_curves_follow_their_formulas(attributes, formula):
    for flow in (0.0, 400.0, 1000.0, 2500.0):
        assert delays(**attributes).at(np.array([flow]))[0].item() == pytest.approx(formula(flow))


@pytest.mark.parametrize("vdf", CURVES)
@pytest.mark.parametrize("capacity", [0.3, 1000])
@pytest.mark.parametrize("load", [0.3, 1.0, 4.0])
def test_every_curve_has_the_slope_and_area_of_its_times(vdf, capacity, load):
    link, flow = delays(vdf=vdf, capacity=capacity), load * capacity

    def time(flow):
        return link.at(np.array([flow]))[0].item()

    step = 1e-6 * flow
    slope = (time(flow + step) - time(flow - step)) / (2 * step)
    assert time(0.0) == pytest.approx(3)
    assert link.at(np.array([flow]))[1].item() == pytest.approx(slope, rel=1e-4)
    assert link.integral(np.array([flow])) == pytest.approx(quad(time, 0, flow)[0], rel=1e-7)


def test_links_with_different_curves_reach_equal_times():
    graph = nx.MultiDiGraph()
    for vdf in ("conical", "akcelik"):
        graph.add_edge(1, 2, weight=3, capacity=1000, vdf=vdf)
    flow = brentq(lambda v: conical(v) - akcelik(2100 - v), 0, 2100)
    routing = nr.route(graph, "equilibrium", demand={(1, 2): 2100}, gap=1e-12)
    assert routing.flows.tolist() == pytest.approx([flow, 2100 - flow])
    assert routing.summary().facts["Assumed akcelik_j"] == 0.4
    assert Network.from_graph(graph).has_delays


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"vdf": "davidson"}, "a->b has the vdf 'davidson'. Choose from bpr, conical, akcelik"),
        ({"vdf": "conical", "power": 1}, "power above 1: see link a->b"),
        ({"vdf": "akcelik", "akcelik_j": 0}, "akcelik_j above 0"),
        ({"vdf": "akcelik", "unit": "days"}, "time_unit is 'days'"),
    ],
)
def test_a_bad_curve_is_refused_by_its_link(attributes, message):
    with pytest.raises(nr.InputError, match=message):
        delays(**attributes)
