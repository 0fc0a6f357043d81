"""What users call their columns."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

from netrecover.errors import InputError
from netrecover.labels import listing

Vocabulary = Mapping[str, Sequence[str]]
"""Each standard column name with its synonyms, best first."""


def _vocabulary(**synonyms: str) -> Vocabulary:
    return {name: words.split() for name, words in synonyms.items()}


_SOURCE = "from_node_id from_node from from_id source_node init_node tail a_node src node1 u a"
_TARGET = "to_node_id to_node to to_id target_node term_node head b_node dst node2 v b"
_ORIGIN = "o_zone_id origin_zone origin_id from_zone o_zone orig o"
_DESTINATION = "d_zone_id destination_zone destination_id to_zone d_zone dest d"
_LINK = "link_id edge edge_id link_name"
_TIME = "timestamp datetime time_step start_time period interval hour date"

LINKS = _vocabulary(
    source=f"{_SOURCE} origin",
    target=f"{_TARGET} destination",
    link=f"{_LINK} id",
    weight="free_flow_time vdf_fftt1 vdf_fftt fftt ospf_weight igp_weight metric cost "
    "travel_time time minutes latency delay value",
    capacity="cap",
    b="vdf_alpha1 vdf_alpha alpha",
    power="vdf_beta1 vdf_beta beta",
    length="distance",
    toll="",
    lanes="",
    speed="free_speed",
    directed="oneway",
    facility_type="",
    geometry="wkt",
)
NODES = _vocabulary(node="node_id id", x="x_coord lon longitude", y="y_coord lat latitude")
DEMAND = _vocabulary(
    origin=f"{_ORIGIN} source {_SOURCE}",
    destination=f"{_DESTINATION} target {_TARGET}",
    flow="trips volume demand value count weight prior",
    time=_TIME,
)
COUNTS = _vocabulary(
    time=_TIME,
    link=_LINK,
    source=_SOURCE,
    via="via_node via_node_id",
    target=_TARGET,
    origin=_ORIGIN,
    destination=_DESTINATION,
    min_cost="",
    max_cost="",
    group="screenline cordon",
    two_way="both_directions bidirectional",
    count="counts observed observed_count observed_flow observed_volume obs_volume traffic_count "
    "aawdt aadt adt volume vehicles flow load trips value",
    sd="std stdev std_dev sigma standard_deviation",
    lower="lower_bound",
    upper="upper_bound",
)
ROUTING = _vocabulary(
    link=_LINK,
    source=_SOURCE,
    target=_TARGET,
    origin=_ORIGIN,
    destination=_DESTINATION,
    key="",
    share="fraction proportion probability weight value",
)

_DECORATION = re.compile(r"(?<=.)[(\[].*[)\]]\s*$|[\s_.-]+")


def match(labels: Iterable[Hashable], vocabulary: Vocabulary) -> dict[str, list[int]]:
    """The positions of the labels that spell each standard name's best synonym.

    Letter case, spaces, underscores and a closing unit in brackets do not matter.
    """
    spelled: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        spelled.setdefault(plain(label), []).append(position)
    found = {}
    for name, synonyms in vocabulary.items():
        if best := next((key for key in map(plain, (name, *synonyms)) if key in spelled), None):
            found[name] = spelled.pop(best)
    return found


def plain(label: Hashable) -> str:
    """A label without what `match` ignores."""
    return _DECORATION.sub("", str(label).casefold())


def positions(labels: Sequence[Hashable], vocabulary: Vocabulary, what: str) -> dict[str, int]:
    """The one column that stands for each standard name. Two candidates are refused."""
    found = match(labels, vocabulary)
    for name, places in found.items():
        rivals = places
        if name in ("count", "flow") and plain(labels[places[0]]) != name:
            words = {plain(word) for word in vocabulary[name]}
            rivals = [place for place, label in enumerate(labels) if plain(label) in words]
        if len(rivals) > 1:
            raise InputError(
                f"{what} has several columns that could be the {name}: "
                f"{listing(labels[place] for place in rivals)}. Name just one of them '{name}'."
            )
    return {name: places[0] for name, places in found.items()}
