"""Generate data/county: a made-up town as a client would send it, with the true matrices beside it.

The roads have no node ids, the counts are placed by longitude and latitude, and the drivers behind
the counts meet times that differ from those in the layer. It needs geopandas.
"""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

import netrecover as nr

FOLDER = Path(__file__).resolve().parents[1] / "data" / "county"
CRS, CORNER = "EPSG:32631", np.array([430_000, 6_100_000])  # in the North Sea
COLUMNS, ROWS, BLOCK = 6, 4, 1200
BRIDGES = {0: ("Old Bridge", "car"), 2: ("New Bridge", "car,hgv")}  # the river runs north
AVENUES = ["Ash", "Beech", "Cedar", "Elm", "Fir", "Oak"]
STREETS = ["Quay Street", "High Street", "Park Road", "Hill Road"]
# Each zone's name, its block, and its homes and jobs in hundreds.
ZONES = [
    ("Westfield", (0, 0), 14, 3),
    ("Orchard", (0, 2), 12, 2),
    ("Station", (1, 1), 6, 12),
    ("Mill", (1, 0), 7, 6),
    ("Hilltop", (1, 2), 10, 3),
    ("Harbour", (3, 0), 4, 14),
    ("College", (3, 2), 6, 10),
    ("Market", (3, 1), 5, 16),
    ("Works", (4, 0), 2, 12),
    ("Eastgate", (4, 2), 15, 3),
]
CLASSES = {"car": nr.VehicleClass(), "hgv": nr.VehicleClass(pcu=2.5)}
HOURS = {"am": 2, "pm": 3}


def make_roads(rng):
    """A bent line per street between junctions, and a bypass with a line for each carriageway."""
    at = BLOCK * np.stack(np.mgrid[:COLUMNS, :ROWS], axis=-1) + CORNER
    at = (at + rng.uniform(-150, 150, at.shape)).round()
    rows = []

    def add(points, name, speed, capacity, oneway="no", uses="car,hgv"):
        rows.append((name, speed, capacity, oneway, uses, shapely.LineString(np.round(points))))

    def bent(start, end):
        shares = np.linspace(0, 1, 6)[:, None]
        return start + shares * (end - start) + np.sin(np.pi * shares) * rng.normal(0, 60, 2)

    for i, j in np.ndindex(COLUMNS, ROWS):
        if j + 1 < ROWS:
            add(bent(at[i, j], at[i, j + 1]), f"{AVENUES[i]} Avenue", 40, 900)
        if i + 1 < COLUMNS and (i != 2 or j in BRIDGES):
            name, uses = BRIDGES[j] if i == 2 else (STREETS[j], "car,hgv")
            add(bent(at[i, j], at[i + 1, j]), name, 50, 600 if i == 2 else 1100, uses=uses)
    west, east = at[1, -1], at[4, -1]
    arc = np.linspace(west, east, 9) + np.sin(np.linspace(0, np.pi, 9))[:, None] * [0, 700]
    gap = np.array([0, *[12] * 7, 0])[:, None] * [0, 1]
    add(arc + gap, "Bypass", 90, 3000, oneway="yes")
    add((arc - gap)[::-1], "Bypass", 90, 3000, oneway="yes")
    names = ["name", "speed_kph", "capacity", "oneway", "allowed_uses", "geometry"]
    roads = gpd.GeoDataFrame(rows, columns=names, crs=CRS)
    roads.insert(0, "link_id", range(101, 101 + len(roads)))
    return roads.assign(alpha=0.15, beta=4.0)


def make_zones():
    corners = [CORNER + BLOCK * np.array(block) + (-350, -300) for _, block, *_ in ZONES]
    shapes = [shapely.box(*corner, *corner + BLOCK) for corner in corners]
    return gpd.GeoDataFrame({"zone": [name for name, *_ in ZONES]}, geometry=shapes, crs=CRS)


def make_turns(roads):
    """Three bans, each from a street into an avenue that it meets."""
    pairs = [
        ("New Bridge", "Elm Avenue"),
        ("High Street", "Beech Avenue"),
        ("Park Road", "Fir Avenue"),
    ]
    rows = []
    for street, avenue in pairs:
        met = roads[roads["name"] == street].sjoin(roads[roads["name"] == avenue])
        rows.append(met[["link_id_left", "link_id_right"]].iloc[0].tolist())
    return pd.DataFrame(rows, columns=["from_link", "to_link"]).assign(banned="yes")


def make_demand(rng):
    """The true trips, and a prior that is out of date by zone and misses the growth in lorries."""
    names, blocks, homes, jobs = (np.array(column) for column in zip(*ZONES, strict=True))
    near = np.exp(-0.25 * np.abs(blocks[:, None] - blocks).sum(axis=2)) * (1 - np.eye(len(names)))
    tables = {
        ("am", "car"): 9000 * np.outer(homes, jobs) * near,
        ("pm", "car"): 12_000 * np.outer(jobs, homes) * near,
        ("am", "hgv"): 700 * np.outer(jobs, jobs) * near,
        ("pm", "hgv"): 800 * np.outer(jobs, jobs) * near,
    }
    change = np.outer(*rng.lognormal(0, 0.3, (2, len(names))))
    parts = []
    for (period, kind), table in tables.items():
        truth = table / (np.outer(homes, jobs) * near).sum() * rng.lognormal(0, 0.2, near.shape)
        prior = (
            truth * change * rng.lognormal(0, 0.15, near.shape) * (0.7 if kind == "hgv" else 0.9)
        )
        origin, destination = np.nonzero(near)
        part = {
            "period": period,
            "class": kind,
            "origin": names[origin],
            "destination": names[destination],
        }
        parts.append(pd.DataFrame(part | {"flow": truth[near > 0], "prior": prior[near > 0]}))
    return pd.concat(parts).round(1)


def true_flows(graph, truth, rng):
    """Each class's flow on each link in each period, at times that are off by about a tenth."""
    for *_, data in graph.edges(data=True):
        data["weight"] *= rng.lognormal(0, 0.1)
    loads = {}
    for period, trips in truth.set_index("period").groupby("period"):
        trips = trips.reset_index(drop=True)
        hours = HOURS[period]
        routes = nr.route(graph, "equilibrium", demand=trips, classes=CLASSES, period_hours=hours)
        loads[period] = routes.load(trips)
    return pd.concat(loads, names=["period"]).reset_index("period")


def make_counts(graph, roads, flows, rng):
    """Each direction of the bridges and of most busy streets, and the bypass as one count."""
    busy = roads["link_id"].map(flows.groupby("link")["flow"].sum()) > 1000
    chosen = roads["name"].str.contains("Bridge|Bypass") | (busy & (rng.random(len(roads)) < 0.7))
    rows = []
    for number, road in enumerate(roads[chosen].iloc[:-1].itertuples(), 1):
        here, ahead = (road.geometry.interpolate(x, normalized=True).coords[0] for x in (0.45, 0.5))
        point = round(np.arctan2(*np.subtract(ahead, here)) / (np.pi / 2)) % 4
        on_road = flows[flows["link"] == road.link_id]
        onward = (
            on_road["source"].map(dict(graph.nodes(data="x"))).round() == road.geometry.xy[0][0]
        )
        ways = {"NESW"[point]: on_road[onward], "SWNE"[point]: on_road[~onward]}
        if road.name == "Bypass":
            ways = {"both": flows[flows["link"].isin([road.link_id, road.link_id + 1])]}
        site = {"site": f"C{number}", "geometry": shapely.Point(here + rng.normal(0, 4, 2))}
        for heading, part in ways.items():
            true = part.pivot_table("flow", "period", "class", "sum").reindex(columns=list(CLASSES))
            seen = (true.fillna(0) * rng.lognormal(0, 0.03, true.shape)).round().astype(int)
            rows.append(seen.reset_index().assign(heading=heading, **site))
    counts = gpd.GeoDataFrame(pd.concat(rows, ignore_index=True), crs=CRS).to_crs(4326)
    counts = counts.assign(lon=counts.geometry.x.round(6), lat=counts.geometry.y.round(6))
    return pd.DataFrame(counts[["site", "lon", "lat", "heading", "period", *CLASSES]])


def main(folder=FOLDER):
    rng = np.random.default_rng(4)
    folder.mkdir(exist_ok=True)
    roads = make_roads(rng)
    roads.to_file(folder / "roads.geojson", COORDINATE_PRECISION=0)
    make_zones().to_file(folder / "zones.geojson", COORDINATE_PRECISION=0)
    nr.write_table(make_turns(roads), folder / "turns.csv")
    demand = make_demand(rng).reset_index(drop=True)
    truth = demand.drop(columns="prior")
    nr.write_table(truth, folder / "truth.csv")
    nr.write_table(
        demand.drop(columns="flow").rename(columns={"prior": "flow"}), folder / "prior.csv"
    )
    graph = nr.read_network(folder / "roads.geojson")
    flows = true_flows(graph, truth, rng)
    nr.write_table(make_counts(graph, roads, flows, rng), folder / "counts.csv")


if __name__ == "__main__":
    main()
