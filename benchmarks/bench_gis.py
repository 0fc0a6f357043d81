"""Snapping counts to links, and reading GIS layers and SUMO networks."""

import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import networkx as nx
import numpy as np
import pandas as pd
import shapely
import sumo

import netrecover as nr
from benchmarks.harness import DATA, Line, speedup, timed
from netrecover.spatial.projection import transform
from netrecover.spatial.roads import RoadIndex

SOLENT = DATA / "roads" / "solent"


def solent():
    """Real count points, against the link that the counts' table names."""
    graph = nr.read_network(SOLENT / "gis" / "network.shp")
    counts = pd.read_csv(SOLENT / "counts_by_class.csv")
    links = pd.read_csv(SOLENT / "links.csv", dtype=str).set_index("link").loc[counts["link"]]
    for name, extra in (("with the sites' ids", ["site"]), ("by coordinates alone", [])):
        given = counts[["easting", "northing", "heading", "two_way", "all", *extra]]
        found = nr.snap_counts(graph, given, on_doubt="nearest")
        found = found[~found.index.duplicated()].reindex(counts.index)
        same_way = (found["source"].astype(str) == links["source"].array) | counts["two_way"]
        right = same_way & (found["link"].astype(str) == counts["link"].str[:-2])
        doubted = found.reindex(columns=["doubt"])["doubt"].notna()
        unflagged = (~right & ~doubted).sum()
        detail = f"{doubted.sum()} of {len(counts)} doubtful; {unflagged} wrong unflagged"
        yield Line(f"Solent, share on the right link, {name}", right.mean(), 0.98, detail=detail)


def planted(name, graph, noise):
    """Sites on random links of a real network, moved by `noise` metres, with a compass point."""
    rng, roads = np.random.default_rng(0), RoadIndex(graph)
    link = rng.choice(len(roads.edges), 2000, p=roads.lengths / roads.lengths.sum())
    share = rng.uniform(0.1, 0.9, len(link))
    here, ahead = (
        shapely.get_coordinates(
            shapely.line_interpolate_point(roads.lines[link], x, normalized=True)
        )
        for x in (share, share + 0.01)
    )
    heading = np.round(np.arctan2(*(ahead - here).T) / (np.pi / 2)) % 4 * 90
    x, y = transform(here + rng.normal(0, noise, here.shape), roads.plane, roads.crs).T
    counts = pd.DataFrame({"x": x, "y": y, "heading": heading, "count": 1})
    found = nr.snap_counts(graph, counts, on_doubt="drop")
    position = {edge[:2]: place for place, edge in enumerate(roads.edges)}
    taken = [position[ends] for ends in zip(found["source"], found["target"], strict=True)]
    wrong = roads.stretch[taken] != roads.stretch[link[found.index]]
    detail = f"{1 - len(found) / len(link):.1%} refused as doubtful"
    return Line(
        f"{name}, {noise} m of noise: share on a wrong road", wrong.sum() / len(link), detail=detail
    )


def city(side):
    """A grid of bent streets with no node ids, and a count on one street in twenty."""
    rng = np.random.default_rng(0)
    at = 150.0 * np.stack(np.mgrid[:side, :side], axis=-1) + (440_000, 110_000)
    pairs = [(at[:-1], at[1:]), (at[:, :-1], at[:, 1:])]
    start, end = (np.concatenate([pair[i].reshape(-1, 2) for pair in pairs]) for i in (0, 1))
    middle = (start + end) / 2 + rng.normal(0, 5, start.shape)
    lines = shapely.linestrings(np.stack([start, middle, end], axis=1))
    roads = gpd.GeoDataFrame(
        {"speed_kph": 40, "oneway": "no"}, range(len(lines)), geometry=lines, crs=27700
    )
    counts = pd.DataFrame(middle[::20] + 2, columns=["x", "y"]).assign(two_way=True, count=1)
    return roads, counts


def by_geopandas(file):
    """The least that a user would write: no cutting at junctions, no tolerance and no checks."""
    roads, graph = gpd.read_file(file), nx.DiGraph()
    minutes = roads.length / 1000 / roads["speed_kph"] * 60
    for line, weight in zip(roads.geometry, minutes, strict=True):
        ends = line.coords[0], line.coords[-1]
        graph.add_edges_from([ends, ends[::-1]], weight=weight, geometry=line)
    return graph


def sizes(folder):
    for side in (72, 225):
        roads, counts = city(side)
        roads.to_file(file := folder / f"city{side}.gpkg")
        ours, graph = timed(lambda file=file: nr.read_network(file), 2)
        theirs = timed(lambda file=file: by_geopandas(file), 2)[0]
        yield speedup(f"Read {len(roads):,} lines, against a geopandas loop", ours, theirs, None)
        seconds = timed(lambda graph=graph, counts=counts: nr.snap_counts(graph, counts), 2)[0]
        yield Line(f"  seconds to snap {len(counts):,} counts to them", seconds)


def sumo_network(folder):
    sys.path.append(str(Path(sumo.SUMO_HOME, "tools")))
    import sumolib

    for side in (20, 63):
        file = folder / f"grid{side}.net.xml"
        words = f"--grid --grid.number {side} --no-turnarounds --xml-validation never -o".split()
        program = Path(sumo.SUMO_HOME, "bin", "netgenerate")
        subprocess.run([program, *words, file], check=True, capture_output=True)
        ours, graph = timed(lambda file=file: nr.read_network(file), 2)
        theirs = timed(lambda file=file: sumolib.net.readNet(str(file), withFoes=False), 2)[0]
        yield speedup(f"Read {graph.number_of_edges():,} SUMO edges, against sumolib", ours, theirs)


def run():
    yield from solent()
    roanoke = nr.read_network(DATA / "gmns" / "roanoke")
    roanoke.graph["crs"] = "EPSG:4326"
    networks = {
        "San Jose": nr.read_network(DATA / "roads" / "san_jose" / "net.xml"),
        "Roanoke": roanoke,
    }
    for name, graph in networks.items():
        for noise in (5, 15):
            yield planted(name, graph, noise)
    with tempfile.TemporaryDirectory() as folder:
        yield from sizes(Path(folder))
        yield from sumo_network(Path(folder))
