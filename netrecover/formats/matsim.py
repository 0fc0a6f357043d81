"""MATSim's network.xml, whose lengths are in metres and whose speeds are in metres a second."""

from __future__ import annotations

import re
from pathlib import Path

import networkx as nx
import pandas as pd

from netrecover.columns import choose_columns, need
from netrecover.columns.choices import Columns
from netrecover.columns.frames import named
from netrecover.columns.graphs import build_graph
from netrecover.columns.link_times import Units
from netrecover.columns.links import LINK_ROLES, directed_links
from netrecover.errors import InputError
from netrecover.formats.cells import as_ids
from netrecover.formats.files import read_bytes, reading, xml_parser


def is_matsim(path: Path) -> bool:
    """Whether an XML file's root is MATSim's `network`."""
    return bool(re.search(rb"<network[\s>]", read_bytes(path)[:4000]))


def read_matsim(path: Path, columns: Columns | None) -> nx.Graph:
    """The network that cars may use, with times in minutes and hourly capacities."""
    found: dict[str, list[dict[str, str]]] = {"node": [], "link": [], "links": []}
    parser = xml_parser(path)
    parser.StartElementHandler = lambda tag, row: found.get(tag, []).append(row)
    with reading(path, "a MATSim network"):
        parser.Parse(read_bytes(path), True)
        period = [*found["links"], {}][0].get("capperiod", "01:00:00")
        hours = sum(float(part) / 60**place for place, part in enumerate(period.split(":")))
    if not found["link"] or not hours > 0:
        raise InputError(f"{path} has no links, or no period for their capacities.")
    links, nodes = named(pd.DataFrame(found["link"]), str(path)), pd.DataFrame(found["node"])
    nodes = nodes.reindex(columns=["id", "x", "y"])
    need(links, ["id", "from", "to"], links.columns)
    links["from"], links["to"], ids = as_ids([links["from"], links["to"], nodes["id"]])
    links["id"] = as_ids([links["id"]])[0]
    places = nodes[["x", "y"]].apply(pd.to_numeric, errors="coerce").set_axis(ids)
    # MATSim's `oneway` is always 1, and it does not read it.
    links = choose_columns(links.drop(columns="oneway", errors="ignore"), columns, LINK_ROLES)
    links = directed_links(links, units=Units("m", "m/s"))
    if "capacity" in links:
        links["capacity"] /= hours
    return build_graph(links, places)
