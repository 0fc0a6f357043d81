"""The checks that planners sign off on, after the UK's TAG unit M3.1."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.labels import show
from netrecover.od.demand_index import DemandIndex
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.yardstick import geh, has_flow

Check = tuple[str, float, str, bool | None]
"""A name, its figure, the guideline in words, and whether that is met."""

_MOST = 85.0
_NEARLY_ALL = 95.0
_LENGTH_BANDS = 16


def within_band(flow: Array, count: Array) -> Mask:
    """Hourly flows within 100 of counts under 700, 15% up to 2,700, and 400 above that."""
    return abs(flow - count) <= np.select([count < 700, count <= 2700], [100, 0.15 * count], 400)


def fit_table(
    measurements: Measurements,
    flows: Array,
    used: Mask,
    hours: float,
    topic: Literal["fit", "held-out"] = "fit",
    **others: Array,
) -> pd.DataFrame:
    """The checks of `flows`, class by class, with the figures of `others` beside them."""
    tables, prefix = {}, "held-out " * (topic == "held-out")
    for name in pd.unique(measurements.classes):
        rows = used & (measurements.classes == name)
        table = _as_table(count_checks(measurements, flows, rows, hours, prefix), topic)
        for column, values in others.items():
            table[column] = [check[1] for check in count_checks(measurements, values, rows, hours)]
        tables[name] = table
    return _joined(tables, by_class=measurements.class_rows.shape[1] > 1)


def change_table(demand: DemandIndex, prior: Array, trips: Array) -> pd.DataFrame:
    """The checks of the change from the prior, class by class."""
    tables = {}
    for each, name in enumerate(demand.classes.tolist() or [None]):
        chosen = demand.class_of == each
        tables[name] = _as_table(change_checks(demand, prior * chosen, trips * chosen), "change")
    return _joined(tables, by_class=len(tables) > 1)


def _as_table(checks: list[Check], topic: str) -> pd.DataFrame:
    table = pd.DataFrame(checks, columns=["check", "value", "guideline", "met"], dtype=object)
    return table.astype({"value": float}).set_index("check").assign(topic=topic)


def _joined(tables: dict[Hashable, pd.DataFrame], by_class: bool) -> pd.DataFrame:
    if by_class:
        tables = {
            name: table.add_prefix(f"{show(name)}: ", axis=0).assign(**{"class": name})
            for name, table in tables.items()
        }
    return pd.concat(tables.values())


def count_checks(
    measurements: Measurements, flows: Array, used: Mask, hours: float, prefix: str = ""
) -> list[Check]:
    """The fit of the `used` link and turn counts, and of the screenlines."""
    checks: list[Check] = []
    used = used & measurements.counted & ~np.isnan(flows)
    for kind in ("link", "turn"):
        if (rows := used & (measurements.kinds == kind)).any():
            flow, count = flows[rows] / hours, measurements.count[rows] / hours
            name = f"{prefix}{kind}s".capitalize()
            low_geh, in_band = has_flow(flow, count) & [
                geh(flow, count) < 5,
                within_band(flow, count),
            ]
            checks.append(_share(f"{name} with GEH under 5, %", low_geh))
            checks.append(_share(f"{name} within the flow band, %", in_band))
            checks.append(_share(f"{name} that meet either, %", low_geh | in_band))
            checks.append((f"{name}: RMSE, % of the mean count", rmse(flow, count), "", None))
    if len(lines := screenlines(measurements, flows, used)):
        close = (lines["flow"] - lines["count"]).abs() <= 0.05 * lines["count"]
        name = f"{prefix}screenlines within 5%, %".capitalize()
        share = 100 * float(close.mean())
        checks.append((name, share, "all or nearly all", share >= _NEARLY_ALL))
    return checks


def rmse(flows: Array, counts: Array) -> float:
    """The root mean square error, in percent of the mean count."""
    return 100 * float(np.sqrt(np.mean(((flows - counts) / (counts.mean() or np.nan)) ** 2)))


def _share(name: str, good: Mask) -> Check:
    share = 100 * float(good.mean())
    return name, share, f"over {_MOST:g}", share > _MOST


def screenlines(measurements: Measurements, flows: Array, used: Mask) -> pd.DataFrame:
    """The count and the flow of each screenline: counted as a whole, or link by link."""
    names = np.where(measurements.kinds == "screenline", measurements.labels, measurements.groups)
    rows = used & measurements.counted & measurements.on_roads & pd.notna(names)
    table = pd.DataFrame({"screenline": names, "count": measurements.count, "flow": flows})[rows]
    return table.groupby("screenline", sort=False).sum()


def change_checks(demand: DemandIndex, prior: Array, trips: Array) -> list[Check]:
    """How far the estimate has moved from the prior: cells, trip ends, lengths and sectors."""
    checks = _regression("Cells", prior[prior > 0], trips[prior > 0], 0.02, 0.95)
    ends = ("Origin totals", "Destination totals"), demand.trip_ends(prior), demand.trip_ends(trips)
    for name, before, after in zip(*ends, strict=True):
        checks += _regression(name, before[before > 0], after[before > 0], 0.01, 0.98)
    moments = (_moments(demand, values) for values in (prior, trips))
    for name, old, new in zip(("mean", "standard deviation"), *moments, strict=True):
        if old > 0:
            change = 100 * (new / old - 1)
            checks.append(
                (f"Trip length: change in {name}, %", change, "within 5", abs(change) <= 5)
            )
    if len(demand.sectors.names):
        change = 100 * float(sector_changes(demand, prior, trips)["change"].abs().max())
        checks.append(("Sector to sector: greatest change, %", change, "within 5", change <= 5))
    return checks


def _regression(name: str, before: Array, after: Array, room: float, fit: float) -> list[Check]:
    if before.size < 2 or np.ptp(before) <= 1e-9 * before.max():
        return []
    (spread, joint), (_, new_spread) = np.cov(before / before.mean(), after / before.mean())
    slope = float(joint / spread)
    intercept = float(after.mean() - slope * before.mean())
    explained = float(slope * joint / new_spread) if new_spread > 0 else 0.0
    return [
        (f"{name}: slope", slope, f"{1 - room:g} to {1 + room:g}", abs(slope - 1) <= room),
        (f"{name}: intercept", intercept, "near zero", None),
        (f"{name}: R squared", explained, f"over {fit:g}", explained > fit),
    ]


def _moments(demand: DemandIndex, trips: Array) -> tuple[float, float]:
    travelled = demand.routed & ~demand.intrazonal & (trips > 0)
    if not travelled.any():
        return 0.0, 0.0
    lengths, weights = demand.lengths[travelled], trips[travelled]
    mean = float(np.average(lengths, weights=weights))
    spread = float(np.sqrt(np.average((lengths - mean) ** 2, weights=weights)))
    return mean, spread if spread > 1e-9 * mean else 0.0


def sector_changes(demand: DemandIndex, prior: Array, trips: Array) -> pd.DataFrame:
    """The trips between sectors, before and after, and the relative change."""
    names, members = demand.sectors
    origin, destination = (members[codes] for codes in demand.ends)
    cell = np.where((origin < 0) | (destination < 0), 0, 1 + origin * len(names) + destination)
    before, after = (np.bincount(cell, x, len(names) ** 2 + 1)[1:] for x in (prior, trips))
    movements = pd.MultiIndex.from_product([names, names], names=["origin", "destination"])
    table = pd.DataFrame({"prior": before, "flow": after}, index=movements)[before > 0]
    return table.assign(change=table["flow"] / table["prior"] - 1)


def trip_lengths(demand: DemandIndex, prior: Array, trips: Array) -> pd.DataFrame:
    """The trips between zones in bands of length, before and after."""
    travelled = demand.routed & ~demand.intrazonal
    lengths = demand.lengths[travelled]
    weights, longest = (prior + trips)[travelled], 0.0
    if weights.any():  # a few very long trips share the last band
        longest = np.quantile(lengths, 0.995, weights=weights, method="inverted_cdf")
    rough = (longest or 1.0) / _LENGTH_BANDS
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    width = steps[steps >= rough][0]
    band = (np.minimum(lengths, longest) // width).astype(int)
    before, after = (np.bincount(band, values[travelled]) for values in (prior, trips))
    edges = width * np.arange(before.size + 1)
    edges[-1] = max(edges[-1], lengths.max(initial=0.0))
    return pd.DataFrame({"from": edges[:-1], "to": edges[1:], "prior": before, "flow": after})
