"""Several classes of vehicle in one estimate."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import netrecover as nr

both_modes = pytest.mark.parametrize("exact", [False, True])
CLASSES = {"car": nr.VehicleClass(), "lgv": nr.VehicleClass(), "hgv": nr.VehicleClass(pcu=2.5)}
TRIPS = {"car": 100, "lgv": 20, "hgv": 10}
PRIOR = pd.DataFrame({"origin": "a", "destination": "c", "class": [*TRIPS], "flow": TRIPS.values()})


def bridge():
    """From a by b to c over a weak bridge, which lorries avoid by way of d."""
    graph = nx.DiGraph([("a", "b"), ("b", "d"), ("d", "c")])
    graph.add_edge("b", "c", allowed_uses="car,lgv")
    return graph


def estimate(rows, prior=PRIOR, **options):
    return nr.recover_od(bridge(), pd.DataFrame(rows), prior, classes=CLASSES, **options)


@pytest.mark.parametrize(
    ("row", "flows"),
    [
        ({"link": "a->b", "class": "lgv", "count": 30}, [100, 30, 10]),
        ({"link": "a->b", "class": "LGV + hgv", "count": 60}, [100, 40, 20]),
        ({"link": "a->b", "count": 260}, [200, 40, 20]),
        ({"link": "b->c", "count": 240}, [200, 40, 10]),
        ({"source": "a", "via": "b", "target": "d", "count": 5}, [100, 20, 5]),
        ({"source": "a", "via": "b", "target": "c", "class": "car", "count": 50}, [50, 20, 10]),
        ({"origin": "a", "class": "hgv", "count": 15}, [100, 20, 15]),
        ({"min_cost": 2.5, "count": 30}, [100, 20, 30]),
    ],
)
def test_a_count_scales_the_classes_that_it_sees(row, flows):
    assert estimate([row], exact=True).flows["flow"].tolist() == approx(flows)


@both_modes
def test_a_total_count_gives_what_the_classified_ones_leave(exact):
    rows = [{"link": "a->b", "count": 300}, {"link": "b->d", "count": 40}]
    od = estimate([*rows, {"link": "b->c", "class": "car", "count": 200}], exact=exact)
    assert od.flows.set_index("class")["flow"].to_dict() == approx(
        {"car": 200, "lgv": 60, "hgv": 40}, rel=0.03
    )
    assert od.counts["class"].tolist() == ["all", "all", "car"]


def test_a_column_per_class_and_a_matrix_per_class():
    wide = [{"link": "a->b", "car": 90, "lgv": 25, "hgv": 12}]
    matrices = {name: {("a", "c"): trips} for name, trips in TRIPS.items()}
    for prior in (PRIOR, matrices, pd.DataFrame([{"origin": "a", "destination": "c"} | TRIPS])):
        assert estimate(wide, prior, exact=True).x.tolist() == approx([90, 25, 12])


def test_classes_add_up_where_the_job_has_none():
    counts = pd.DataFrame({"link": "a->b", "class": ["car", "hgv"], "count": [900, 100]})
    assert nr.recover_od(bridge(), counts, PRIOR).x.tolist() == approx([1000], rel=1e-2)


@pytest.mark.parametrize("prior", [None, {("a", "c"): 7}])
def test_a_prior_without_classes_takes_the_counted_mix(prior):
    rows = [{"link": "a->b", "car": 800, "all": 1000}, {"link": "b->d", "hgv": 50}]
    od = estimate(rows, prior, zones=["a", "c"])
    assert od.prior[od.prior > 0].tolist() == approx([800, 150, 50], rel=0.02)


def test_results_are_by_class(tmp_path):
    od = estimate([{"link": "a->b", "car": 90, "lgv": 25, "hgv": 12}], exact=True)
    assert od.matrix.loc["hgv"].loc["a", "c"] == approx(12)
    assert od.links["flow"].to_numpy() == approx(od.routing.load(od.flows)["flow"].to_numpy())
    on_detour = od.links.query("target == 'd'").set_index("class")["flow"]
    assert on_detour.to_dict() == approx({"car": 0, "lgv": 0, "hgv": 12})
    check = od.validation.loc["lgv: Links: RMSE, % of the mean count"]
    assert (check["class"], check["prior"]) == ("lgv", approx(20))
    assert od.summary().tables["Trips by class"]["flow"].tolist() == approx([90, 25, 12])
    assert od.bounds([("a", "c")])["upper"].tolist() == approx([90, 25, 12])
    assert od.bounds(sums={"all": [("a", "c")]})["lower"].tolist() == approx([127])
    assert ("b", "c") in od.rank_measurements().index
    pytest.importorskip("openmatrix")
    numbered = od.flows.assign(origin=1, destination=2)
    nr.write_demand(numbered, tmp_path / "trips.omx")
    assert nr.read_demand(f"{tmp_path}/trips.omx:hgv")["flow"].sum() == approx(12)


def test_rules_for_cells_apply_to_one_class_or_to_all():
    count = [{"link": "a->b", "count": 160}]
    cars = pd.DataFrame({"origin": ["a"], "destination": "c", "class": "car"})
    for frozen in (cars, [("a", "c", "car")]):
        assert estimate(count, exact=True, frozen=frozen).x.tolist() == approx([100, 40, 20])
    capped = estimate(count, exact=True, upper={("a", "c"): 100})
    assert capped.x.tolist() == approx([100, 40, 20])


def test_a_screenline_has_a_total_for_each_class():
    rows = [
        {"group": "river", "link": link, "class": name, "count": count}
        for name, count in (("car", 120), ("hgv", 30))
        for link in ("b->c", "b->d")
    ]
    assert estimate(rows, exact=True).x.tolist() == approx([120, 20, 30])


def test_given_routes_serve_classes():
    counts, by_class = [{"link": "a->b", "count": 260}], nr.route(bridge(), classes=CLASSES)
    od = nr.recover_od(by_class, pd.DataFrame(counts), PRIOR, exact=True)
    assert od.x[od.x > 0].tolist() == approx([200, 40, 20])
    shared = nr.route(bridge(), pairs=[("a", "c")])
    od = nr.recover_od(shared, pd.DataFrame(counts), PRIOR, exact=True, classes=CLASSES)
    assert od.x.tolist() == approx([200, 40, 20])


def test_classes_share_the_congestion(town):
    classes = {"car": nr.VehicleClass(), "hgv": nr.VehicleClass(pcu=3, length_weight=1)}
    shares = {"car": 0.8, "hgv": 0.1}
    truth = pd.concat(
        town.truth.assign(flow=share * town.truth["flow"], **{"class": name})
        for name, share in shares.items()
    )
    loads = nr.route(town.graph, "equilibrium", demand=truth, classes=classes).load(truth)
    prior = truth.assign(flow=truth["flow"] * np.where(truth["class"] == "hgv", 0.5, 1.2))
    od = nr.recover_od(town.graph, loads[::2], prior, classes=classes)
    totals = [table.groupby("class")["flow"].sum().to_dict() for table in (od.flows, truth)]
    assert totals[0] == approx(totals[1], rel=0.07)


@pytest.mark.parametrize(
    ("rows", "prior", "message"),
    [
        ([{"link": "a->b", "class": "tram", "count": 5}], PRIOR, "no class tram, only car, lgv"),
        ([{"link": "a->b", "count": 5}], PRIOR.replace("lgv", "van"), "no class van"),
        ([{"link": "a->b", "count": 5}], PRIOR[:2], "no trips of the class hgv"),
        ([{"link": "a->b", "car": 4, "all": 5}], None, "how many trips are of the class lgv, hgv"),
        (
            [{"source": "a", "via": "b", "target": "x", "count": 5}],
            PRIOR,
            "no link b->x",
        ),
    ],
)
def test_what_the_job_lacks_gets_one_line(rows, prior, message):
    with pytest.raises(nr.InputError, match=message) as caught:
        estimate(rows, prior)
    assert "\n" not in str(caught.value)


def test_a_class_counted_where_it_may_not_drive_is_named():
    od = estimate([{"link": "b->c", "car": 100, "hgv": 4}])
    assert od.counts["reason"].tolist() == ["", "the network closes this road to such traffic"]
