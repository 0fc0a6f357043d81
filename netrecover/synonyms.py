"""What users call their columns."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache

from netrecover.errors import InputError
from netrecover.labels import listing

Vocabulary = Mapping[str, Sequence[str]]
"""Each standard column name with its synonyms, best first."""


def vocabulary(**synonyms: str) -> dict[str, Sequence[str]]:
    """A vocabulary from synonyms with spaces between. `class_` stands for `class`."""
    return {name.rstrip("_"): words.split() for name, words in synonyms.items()}


_SOURCE = (
    "from_node_id from_node from from_id from_node_no source_node init_node tail a_node i_node "
    "start_node src node1 u a"
)
_TARGET = (
    "to_node_id to_node to to_id to_node_no target_node term_node head b_node j_node "
    "end_node dst node2 v b"
)
_ORIGIN = "o_zone_id origin_zone origin_id from_zone o_zone orig_taz o_taz from_taz orig o"
_DESTINATION = (
    "d_zone_id destination_zone destination_id to_zone d_zone dest_taz d_taz to_taz dest d"
)
_LINK = "link_id edge edge_id link_name"
_VIA = "via_node via_node_id"
_CLASS = "vehicle_class veh_class vehicle_type veh_type vtype user_class agent_type mode"

TIMES = vocabulary(
    time="timestamp datetime time_step start_time begin_time time_start interval_start "
    "interval_begin period_start from_time begin start time_of_day interval",
    end="end_time time_end interval_end period_end to_time",
    date="",
    year="",
    month="",
    day="day_of_month",
    weekday="day_of_week dow",
    hour="hr hour_of_day hour_beginning hour_ending",
    minute="min",
    second="sec",
    period="time_period",
)
LINKS = vocabulary(
    source=f"{_SOURCE} origin",
    target=f"{_TARGET} destination",
    link=f"{_LINK} id gid",
    weight="free_flow_time vdf_fftt1 vdf_fftt fftt ospf_weight igp_weight metric cost "
    "free_flow_travel_time ff_time free_time fft t0 travel_time time minutes latency delay value",
    capacity="cap",
    lane_capacity="capacity_per_lane lane_cap lane_capacity_in_vhc_per_hour",
    b="vdf_alpha1 vdf_alpha bpr_alpha alpha",
    power="vdf_beta1 vdf_beta bpr_beta beta",
    vdf="",
    akcelik_j="ja delay_parameter",
    length="distance dist",
    toll="vdf_toll",
    lanes="permlanes number_of_lanes num_lanes",
    speed="free_speed free_flow_speed ff_speed speed_limit maxspeed",
    road_class="facility_type highway fclass link_type_name link_type functional_class road_type",
    allowed_uses="allowed_use modes allowed_modes permitted_uses tsysset mode",
    geometry="wkt",
)
NODES = vocabulary(node="node_id id", x="x_coord lon longitude", y="y_coord lat latitude")
DEMAND = vocabulary(
    origin=f"{_ORIGIN} source {_SOURCE}",
    destination=f"{_DESTINATION} target {_TARGET}",
    flow="trips volume demand value count weight prior",
    class_=_CLASS,
    time=" ".join([*TIMES["time"], "period", "hour", "date"]),
)
COUNTS = TIMES | vocabulary(
    link=f"{_LINK} interface if_name if_descr port",
    source=_SOURCE,
    via=_VIA,
    target=_TARGET,
    origin=_ORIGIN,
    destination=_DESTINATION,
    min_cost="",
    max_cost="",
    group="screenline cordon",
    site="site_id station station_id count_point_id cp location location_id",
    x="x_coord easting s_ref_e lon lng long longitude",
    y="y_coord northing s_ref_n lat latitude",
    direction="dir direction_of_travel travel_direction direction_id dir_flag i_dir",
    heading="bearing azimuth",
    two_way="both_directions bidirectional",
    class_=_CLASS,
    lane="lane_id lane_no lane_nr lane_num lane_number lane_index",
    road="road_name road_number street street_name ref name",
    survey="survey_id survey_no repeat replicate replication run wave round visit observer",
    survey_date="count_date survey_day survey_year",
    count="counts observed observed_count observed_flow observed_volume obs_volume traffic_count "
    "aawdt aadt adt volume vehicles flow load trips value octets bytes if_hc_out_octets "
    "if_hc_in_octets",
    sd="std stdev std_dev sigma standard_deviation",
    lower="lower_bound",
    upper="upper_bound",
    key="",
    snap_distance="",
    doubt="",
    measurement_type="",
    upper_bound_flag="",
)
STOPS = vocabulary(
    stop="stop_id stop_name station station_id",
    boardings="boarding board ons on entries",
    alightings="alighting alight offs off exits",
)
TURNS = vocabulary(
    source=_SOURCE,
    via=f"{_VIA} at_node node_id node at",
    target=_TARGET,
    in_link="ib_link_id from_link from_link_id from_edge",
    out_link="ob_link_id to_link to_link_id to_edge",
    penalty="turn_penalty delay cost time",
    banned="ban prohibited forbidden",
    allowed="permitted",
    class_=_CLASS,
    allowed_uses="",
)
ROUTING = vocabulary(
    link=_LINK,
    source=_SOURCE,
    target=_TARGET,
    origin=_ORIGIN,
    destination=_DESTINATION,
    key="",
    share="fraction proportion probability weight value",
)

_ENDS = (("source", "target"), ("origin", "destination"))
_BRACKET = re.compile(r"(?<=.)[(\[].*[)\]]\s*$")
_SPACING = re.compile(r"[\s_.-]+")
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[^\W_A-Z]+")


def match(labels: Iterable[Hashable], vocabulary: Vocabulary) -> dict[str, list[int]]:
    """The positions of the labels that spell each standard name's best synonym.

    Letter case, spaces, underscores and a closing unit in brackets do not matter.
    """
    spelled: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        spelled.setdefault(plain(label), []).append(position)
    letters, found = _end_letters(spelled, vocabulary), {}
    for name, synonyms in vocabulary.items():
        keys = filter(spelled.__contains__, _plain_words((name, *synonyms)))
        best = next((key for key in keys if len(key) > 1 or name not in letters), None)
        if taken := [best] if best else letters.get(name):
            found[name] = [position for key in taken for position in spelled.pop(key, ())]
    return {name: places for name, places in found.items() if places}


def _end_letters(spelled: Mapping[str, object], vocabulary: Vocabulary) -> dict[str, list[str]]:
    """The letters that name two ends. Alone, `u` or `d` is as likely a speed or a distance."""
    letters: dict[str, list[str]] = {}
    for ends in (ends for ends in _ENDS if set(ends) <= vocabulary.keys()):
        synonyms = [(end, *vocabulary[end]) for end in ends]
        named = any(len(word) > 1 and plain(word) in spelled for side in synonyms for word in side)
        pairs = zip(*([word for word in side if len(word) == 1] for side in synonyms), strict=False)
        present = [] if named else [pair for pair in pairs if set(pair) <= spelled.keys()]
        if not (named or present) and ends[0] == "source" and {"start", "end"} <= spelled.keys():
            present = [("start", "end")]  # Beside other ends, they are times.
        letters |= {end: [pair[side] for pair in present] for side, end in enumerate(ends)}
    return letters


def plain(label: Hashable) -> str:
    """A label without what `match` ignores."""
    return _plain(str(label))


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    return _SPACING.sub("", bare(text).casefold())


@lru_cache(maxsize=512)
def _plain_words(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(plain, words))


def bare(label: Hashable) -> str:
    """A label without its closing bracket."""
    return _BRACKET.sub("", str(label)).strip()


def words_of(label: Hashable) -> list[str]:
    """A label's words in small letters: `ABTravelTime_s` has ab, travel, time and s."""
    return [word.casefold() for word in _WORD.findall(str(label))]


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
                f"{listing(labels[place] for place in rivals)}. Name just one of them '{name}', "
                f"or choose with --column {name}=HEADING (columns= in Python)."
            )
    return {name: places[0] for name, places in found.items()}
