"""Counts placed by coordinates, snapped to links: point-to-curve map matching with headings.

A site takes the nearest link that runs its way. The match is doubtful if another road is nearly
as close, or if no road is close at all. docs/gis.md states the rules.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd

from netrecover.aliases import Pair, TableLike
from netrecover.arrays import Mask
from netrecover.columns import counts_table, refuse_rows
from netrecover.errors import InputError
from netrecover.labels import listing, show
from netrecover.spatial.projection import LONGITUDE_LATITUDE, read_crs
from netrecover.spatial.roads import Nearby, RoadIndex, angle_between

if TYPE_CHECKING:
    import networkx as nx

OnDoubt: TypeAlias = Literal["refuse", "drop", "nearest"]

# Lengths are in metres.
_REACH = 50.0  # how far from its link a site may lie
_SLACK = 5.0  # coordinates are rarely better than this
_RIVAL_RATIO = 1.5  # a second road within this multiple of the distance is a rival
_RIVAL_ODDS = 100.0  # so is one that is not this much less likely, given the sites' scatter
_MAX_SCATTER = 20.0  # more than this comes from straightened roads, and is not Gaussian
_MAX_ANGLE = 60.0  # a compass point is right to 45 degrees, and roads bend
_MIN_SITES = 10  # to learn anything from the sites as a whole
_LABELS = ["site", "road"]


class Match(NamedTuple):
    """A site's link, the other side where that is counted too, and any reason for doubt."""

    link: int = -1
    distance: float = np.nan
    other_side: int = -1
    doubt: str | None = None


def snap_counts(
    graph: nx.Graph,
    counts: TableLike,
    *,
    on_doubt: OnDoubt = "refuse",
    max_distance: float | None = None,
) -> pd.DataFrame:
    """Put counts that are given by coordinates on the links of a network.

    `recover_od` does this itself. Call it to see the matches, or to decide the doubtful ones.

    Parameters
    ----------
    graph
        Its nodes have `x` and `y`, and its links may have a `geometry`.
    counts
        A table with `x, y` (or easting and northing, or longitude and latitude), and `heading` or
        `two_way`. A `site` or `road` that the links carry too settles close calls. Rows that
        name their link already are left as they are.
    on_doubt
        Refuse a doubtful match, drop its rows, or take the nearest link in reach and say why
        it is doubtful in the column `doubt`.
    max_distance
        How far a site may lie from its link, in metres. The default is 50, and more on a network
        whose links are drawn as straight lines.

    Returns
    -------
    pandas.DataFrame
        The counts with `source, target, snap_distance`, and `link` if the links have ids. A
        two-way count on a dual carriageway becomes a row for each side, in one `group`.

    Examples
    --------
    >>> import netrecover as nr, networkx as nx, pandas as pd
    >>> road = nx.DiGraph([("a", "b"), ("b", "a")])
    >>> road.add_nodes_from([("a", {"x": 0, "y": 0}), ("b", {"x": 500, "y": 0})])
    >>> sites = pd.DataFrame({"x": [200], "y": [8], "heading": ["W"], "count": [640]})
    >>> nr.snap_counts(road, sites)[["source", "target", "snap_distance"]].values.tolist()
    [['b', 'a', 8.0]]
    """
    if on_doubt not in (known := get_args(OnDoubt)):
        raise InputError(f"on_doubt must be one of {', '.join(known)}, not {on_doubt!r}.")
    if max_distance is not None and not 0 < max_distance < np.inf:
        raise InputError(f"max_distance must be a positive number, not {max_distance!r}.")
    table = counts_table(counts, classes=(), periods=True)
    if "x" not in table:
        raise InputError("No count is placed by coordinates. That needs the columns x and y.")
    return snap_table(table, graph, on_doubt, max_distance)


def snap_table(
    table: pd.DataFrame,
    graph: nx.Graph | None,
    on_doubt: OnDoubt = "refuse",
    max_distance: float | None = None,
) -> pd.DataFrame:
    """`snap_counts` on a standard table of counts, which need have no coordinates."""
    if "x" not in table or "y" not in table:
        return table
    named = table.filter(["link", "source", "origin", "destination"]).notna().any(axis=1)
    placed = (table[["x", "y"]].notna().any(axis=1) & ~named).to_numpy()
    if not placed.any():
        return table
    if not hasattr(graph, "is_multigraph"):
        raise InputError("Counts that are placed by coordinates need the network itself.")
    lost = placed & ~np.isfinite(table[["x", "y"]].to_numpy(float)).all(axis=1)
    refuse_rows(table, lost, "the coordinates {x}, {y} are incomplete")

    rows = table[placed].reindex(columns=["x", "y", "heading", "two_way", *_LABELS])
    rows["two_way"] = rows["two_way"].eq(True)
    site_of = rows.groupby(list(rows), sort=False, dropna=False).ngroup().to_numpy()
    sites = rows.iloc[np.unique(site_of, return_index=True)[1]]
    crs = read_crs(
        table.attrs.get("crs") or (table.attrs.get("lonlat") and LONGITUDE_LATITUDE) or None
    )
    roads = RoadIndex(graph, crs)
    points = roads.points(sites[["x", "y"]].to_numpy(float), crs)
    matches = _match_sites(roads, points, sites, max_distance)
    if on_doubt == "refuse":
        _refuse_doubts(table, sites, matches)
    matched = np.full(len(table), -1)
    matched[placed] = site_of
    return _with_links(table, roads, matches, matched, on_doubt)


def other_carriageway(graph: nx.Graph, links: Iterable[Pair]) -> list[Pair | None]:
    """For each one-way link, the link beside it that runs the other way; None if none is clear."""
    try:
        roads = RoadIndex(graph)
    except InputError:  # there are no coordinates
        return [None for _ in links]
    position = {edge[:2]: place for place, edge in enumerate(roads.edges)}

    def beside(link: int) -> Pair | None:
        found = [roads.opposite(link, share) for share in (0.5, 0.1, 0.9)]
        # A junction on the other side, abreast of this link, leaves it open which part is meant.
        stretches = {roads.stretch[other] for other in found if other is not None}
        return roads.edges[found[0]][:2] if found[0] is not None and len(stretches) == 1 else None

    return [beside(position[ends]) if ends in position else None for ends in links]


def _match_sites(
    roads: RoadIndex, points: np.ndarray, sites: pd.DataFrame, max_distance: float | None
) -> list[Match]:
    nearest, gaps = roads.nearest(points)
    reach = np.full(len(roads.edges), max_distance or _REACH * roads.metre)
    if max_distance is None and roads.is_schematic and len(points) >= _MIN_SITES:
        # A road strays from its chord in proportion to its length. The sites show by how much.
        stray = min(10 * float(np.median(gaps / np.maximum(roads.lengths[nearest], 1e-9))), 0.5)
        if np.median(gaps) > 2 * _SLACK * roads.metre:
            reach = np.maximum(2 * reach, stray * roads.lengths)
    scatter = 0.0
    if len(points) >= _MIN_SITES:  # the median of |N(0, 1)| is 0.674
        scatter = min(float(np.median(gaps)) / 0.674, _MAX_SCATTER * roads.metre)
    margin = scatter * np.sqrt(2 * np.log(_RIVAL_ODDS))
    nearby = roads.nearby(points, _RIVAL_RATIO * reach + _SLACK * roads.metre + margin)
    labels = _shared_labels(roads, sites, nearest)
    matches = []
    for site, (heading, two_way) in enumerate(zip(sites["heading"], sites["two_way"], strict=True)):
        near = nearby[site]
        for of_site, of_link in labels:
            same = (of_link[near.link] == of_site[site]) & (near.distance <= reach[near.link])
            near = near.select(same) if same.any() else near
        if (in_reach := near.distance <= reach[near.link]).any():
            matches.append(_match(roads, near, in_reach, heading, two_way, margin))
        else:
            name, gap = roads.name(nearest[site]), _length(roads, gaps[site])
            matches.append(Match(doubt=f"the nearest link, {name}, is {gap} away"))
    return matches


def _shared_labels(
    roads: RoadIndex, sites: pd.DataFrame, nearest: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The sites' ids or road names, each with the link attribute that holds the same labels.

    That is an attribute which equals the label on the nearest link at most of the sites. Chance
    cannot bring that about, so the attribute's name does not matter.
    """
    shared = []
    for label in _LABELS:
        of_site = np.array([_spelling(value, "") for value in sites[label]], dtype=object)
        given = [
            (text, roads.edges[link][2])
            for text, link in zip(of_site, nearest, strict=True)
            if text
        ]
        agreed = pd.Series(
            [
                name
                for text, data in given
                for name, value in data.items()
                if _spelling(value) == text
            ],
            dtype=object,
        ).value_counts()
        if len(agreed) and agreed.iloc[0] >= 0.7 * len(given) and len(given) >= _MIN_SITES:
            attribute = agreed.index[0]
        elif given and label == "road":
            attribute = "road"
        else:
            continue
        of_link = [_spelling(data.get(attribute)) for *_, data in roads.edges]
        shared.append((of_site, np.array(of_link, dtype=object)))
    return shared


def _spelling(value: object, missing: str | None = None) -> str | None:
    """A label as text, whatever its case and spaces, and whether a file made 12 into 12.0."""
    if not isinstance(value, str | int | float | np.number) or pd.isna(value):
        return missing
    return "".join(str(value).casefold().split()).removesuffix(".0") or missing


def _match(
    roads: RoadIndex, near: Nearby, in_reach: Mask, heading: float, two_way: bool, margin: float
) -> Match:
    """Choose among the links near one site. `margin` is the distance that scatter can explain."""
    angles = angle_between(near.bearing, heading)
    if two_way:
        angles = np.minimum(angles, 180 - angles)
    fits = ~(angles > _MAX_ANGLE)  # all do if there is no heading
    if not (fits & in_reach).any():
        return Match(doubt=f"no link near it runs towards {heading:g} degrees")
    best = int(np.argmax(fits & in_reach))
    link, distance = int(near.link[best]), float(near.distance[best])
    tail, head, data = roads.edges[link]
    back = [other for other in near.link if roads.edges[other][:2] == (head, tail)][:1]
    one_way = not roads.is_two_way(link)
    if one_way and (two_way or np.isnan(heading) or best > 0):
        other = roads.opposite(link, near.share[best])
        back = [] if other is None else [other]

    others = (roads.stretch[near.link, None] != roads.stretch[[link, *back]]).all(axis=1)
    slack = _SLACK * roads.metre
    close = max(_RIVAL_RATIO * distance + slack, np.hypot(distance, margin))
    rivals = others & fits & (near.distance <= close)
    # A site may lie on a cross street, near a junction. One that is much nearer is its real road.
    rivals |= others & (distance > _RIVAL_RATIO * near.distance + 3 * slack)
    parallel = max(roads.graph.number_of_edges(*ends) for ends in ((tail, head), (head, tail))) > 1
    name, doubt = roads.name(link), None
    if rivals.any():
        rival = int(rivals.argmax())
        doubt = (
            f"{name} is {_length(roads, distance)} away, and "
            f"{roads.name(near.link[rival])} {_length(roads, near.distance[rival])}"
        )
    elif parallel and "link" not in data:
        doubt = f"{name} has parallel links, and no ids to tell them apart"
    elif two_way and one_way and not back:
        doubt = f"it is two-way, but {name} runs one way and has no clear other side"
    elif not two_way and np.isnan(heading) and (back or not one_way):
        doubt = f"traffic at {name} runs both ways, so it needs a heading or two_way"
    counted_apart = two_way and back and (one_way or parallel)
    return Match(link, distance, int(back[0]) if counted_apart else -1, doubt)


def _length(roads: RoadIndex, distance: float) -> str:
    return f"{distance:,.0f} m" if roads.crs else f"{distance:,.4g}"


def _site_name(site: pd.Series) -> str:
    place = f"{site['x']:.9g}, {site['y']:.9g}"
    return (
        f"the count at {place}" if pd.isna(site["site"]) else f"site {_spelling_of(site['site'])}"
    )


def _spelling_of(label: Hashable) -> str:
    return show(label).removesuffix(".0")


def _refuse_doubts(table: pd.DataFrame, sites: pd.DataFrame, matches: list[Match]) -> None:
    doubts = {
        _site_name(sites.iloc[i]): m.doubt for i, m in reversed(list(enumerate(matches))) if m.doubt
    }
    if not doubts:
        return
    first, *others = reversed(doubts)
    also = f" Also doubtful: {listing(others)}." if others else ""
    if all(match.link < 0 for match in matches):
        advice = "Check that the counts and the network have the same reference system."
    else:
        advice = "Give the link or the road, or decide with `netrecover snap` (nr.snap_counts)."
    source = table.attrs.get("source", "The counts")
    raise InputError(f"{source}: {first} has no clear link: {doubts[first]}.{also} {advice}")


def _with_links(
    table: pd.DataFrame, roads: RoadIndex, matches: list[Match], site: np.ndarray, on_doubt: OnDoubt
) -> pd.DataFrame:
    """The table with each row's match. `site` is the row's position in `matches`, or -1."""
    found = pd.DataFrame([*matches, Match()]).iloc[site].set_axis(table.index)
    link, other = found["link"].to_numpy(), found["other_side"].to_numpy()
    kept = found["doubt"].isna().to_numpy() | (on_doubt == "nearest")
    table = table.assign(snap_distance=found["distance"].to_numpy())
    if on_doubt == "nearest":
        table["doubt"] = found["doubt"].to_numpy()
    if "heading" in table:  # it has served, and must not be read again against the link's ends
        table["heading"] = table["heading"].mask(link >= 0)
    if (dual := kept & (other >= 0)).any():
        groups = _cells(table, "group")
        problem = "a two-way count on a dual carriageway cannot be part of a screenline"
        refuse_rows(table, dual & pd.notna(groups), problem)
        groups[dual] = [
            f"{roads.name(a)} and {roads.name(b)}"
            for a, b in zip(link[dual], other[dual], strict=True)
        ]
        # A second survey of a site is another sum, and so another group.
        keys = table.filter(["time", "period", "class"]).assign(group=groups)
        earlier = keys.groupby(list(keys), dropna=False).cumcount().to_numpy()
        for row in np.flatnonzero(dual & (earlier > 0)):
            groups[row] += f" (count {earlier[row] + 1})"
        table = table.assign(group=groups, two_way=table["two_way"].to_numpy() & ~dual)
    rows = np.concatenate([np.flatnonzero(kept), np.flatnonzero(dual)])
    order = np.argsort(rows, kind="stable")
    link, table = np.concatenate([link[kept], other[dual]])[order], table.iloc[rows[order]].copy()
    edges = [roads.edges[place] for place in link[link >= 0]]
    columns = {
        "source": [tail for tail, _, _ in edges],
        "target": [head for _, head, _ in edges],
        "link": [data.get("link") for *_, data in edges],
    }
    for name, values in columns.items():
        cells = _cells(table, name)
        cells[link >= 0] = np.fromiter(values, object, len(values))
        if pd.notna(cells).any():
            table[name] = cells if pd.isna(cells).any() else pd.Series(cells).infer_objects().array
    if table.empty:
        raise InputError(f"No count of {table.attrs['source']} has a clear link.")
    return table.dropna(axis=1, how="all")


def _cells(table: pd.DataFrame, name: str) -> np.ndarray:
    return table[name].to_numpy(object, copy=True) if name in table else np.full(len(table), None)
