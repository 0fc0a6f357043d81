"""Users' tables in one standard form, whether they come from a file or from memory.

`links`, `graphs`, `turns` and `headings` hold the rules for networks, and are imported by name.
"""

from netrecover.columns.choices import choose_columns, recording, remark
from netrecover.columns.counts import COUNT_VALUES, counts_table, is_stops, is_wide, stops_table
from netrecover.columns.demand import demand_table, is_long_demand
from netrecover.columns.frames import flags, is_pair, need, refuse_rows, standardise, where
from netrecover.columns.links import STANDARD_CURVE
from netrecover.columns.shares import routing_table

__all__ = [
    "COUNT_VALUES",
    "STANDARD_CURVE",
    "choose_columns",
    "counts_table",
    "demand_table",
    "flags",
    "is_long_demand",
    "is_pair",
    "is_stops",
    "is_wide",
    "need",
    "recording",
    "refuse_rows",
    "remark",
    "routing_table",
    "standardise",
    "stops_table",
    "where",
]
