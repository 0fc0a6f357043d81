"""The report on several periods: the sections of each period's report, side by side."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.labels import show
from netrecover.od.periods import FlowPeriods
from netrecover.od.summary import CHANGED_ROADS
from netrecover.report.flows import FlowView
from netrecover.report.maps import NetworkMap, Theme
from netrecover.report.roads import Roads
from netrecover.report.tables import DataTable
from netrecover.report.view import Section, View
from netrecover.verdict import Finding

_JOINS: dict[str, Callable[..., Any]] = {
    "links": partial(sp.vstack, format="csr"),
    "trips": partial(sp.block_diag, format="csr"),
    **dict.fromkeys(("origins", "destinations", "frames", "rows"), np.concatenate),
}


class PeriodsView(View):
    result: FlowPeriods
    parts = FlowView.parts
    verdicts = FlowView.verdicts

    @cached_property
    def views(self) -> dict[str, FlowView]:
        return {show(name): FlowView(od) for name, od in self.result.items()}

    @cached_property
    def zones(self) -> pd.Index:
        return reduce(pd.Index.append, (od.routing.zones for od in self.result.values())).unique()

    def summary_tables(self) -> list[DataTable]:
        kept = ("Periods", CHANGED_ROADS)
        named = self.summary.tables.items()
        return [DataTable(caption, frame) for caption, frame in named if caption.endswith(kept)]

    def findings(self) -> Iterable[Finding]:
        return self.result.findings

    def sections(self, parts: Iterable[str] | None = None) -> Iterator[Section]:
        for part in parts or self.parts:
            each = {name: s for name, view in self.views.items() for s in view.sections([part])}
            if each:
                yield self._merged(each)

    def _merged(self, sections: Mapping[str, Section]) -> Section:
        first = next(iter(sections.values()))
        texts = {name: section.text for name, section in sections.items()}
        tables: dict[str, dict[str, DataTable]] = {}
        drawn = []
        for name, section in sections.items():
            for table in section.tables:
                tables.setdefault(table.caption, {})[name] = table
            for place, chart in enumerate(section.charts):
                chart.title.text.text += f": {name}"
                chart.tags.append({"period": name})
                drawn.append((place, chart))
        return Section(
            first.heading,
            _merged_text(texts),
            [chart for _, chart in sorted(drawn, key=lambda placed: placed[0])],
            [self._stacked(parts) for parts in tables.values()],
            first.map and self._merged_map({name: s.map for name, s in sections.items() if s.map}),
        )

    def _stacked(self, tables: Mapping[str, DataTable]) -> DataTable:
        """The periods' tables one below another, with a column that names the period."""
        frame = pd.concat([table.frame.assign(Period=name) for name, table in tables.items()])
        frame.insert(0, "Period", frame.pop("Period"))
        first, each = next(iter(tables.values())), []
        if first.places.links is None and first.places.origins is None and not first.places.table:
            return replace(first, frame=frame)
        frames_before = counts_before = 0
        for name, table in tables.items():
            data, places = self.views[name].data, table.places
            frames = np.zeros(len(table.frame), int) if places.frames is None else places.frames
            own = vars(places) | {"frames": frames_before + frames}
            if places.rows is not None:
                own["rows"] = counts_before + places.rows
            for end in ("origins", "destinations"):
                if own[end] is not None:
                    own[end] = self.zones.get_indexer(data.roads.zones)[own[end]]
            each.append(own)
            frames_before += len(data.roads.frames)
            counts_before += len(data.counts)
        joined = {
            field: join([own[field] for own in each])
            for field, join in _JOINS.items()
            if each[0][field] is not None
        }
        return replace(first, frame=frame, places=replace(first.places, **joined))

    def _merged_map(self, maps: Mapping[str, NetworkMap]) -> NetworkMap:
        """One map, with each period's frames in turn."""
        frames: list[str] = []
        totals: list[int] = []
        themes: dict[str, list[Theme]] = {}
        counts_before = 0
        for name, part in maps.items():
            for theme in part.themes:
                pins = theme.pins.assign(
                    row=theme.pins["row"] + counts_before, frame=theme.pins["frame"] + len(frames)
                )
                styles = np.broadcast_to(theme.styles, theme.sizes.shape)
                themes.setdefault(theme.name, []).append(replace(theme, styles=styles, pins=pins))
            totals += [len(frames) + total for total in part.totals]
            frames += [f"{name}: {frame}" if frame else name for frame in part.frames]
            counts_before += len(self.views[name].data.counts)
        joined = [
            replace(
                each[0],
                styles=np.vstack([theme.styles for theme in each]),
                sizes=np.vstack([theme.sizes for theme in each]),
                pins=pd.concat([theme.pins for theme in each]),
            )
            for each in themes.values()
            if len(each) == len(maps)
        ]
        roads = Roads(next(iter(self.result.values())).routing, self.zones)
        return replace(roads.map(joined), frame_name="Period", frames=frames, totals=totals)


def _merged_text(texts: Mapping[str, str]) -> str:
    """The sentences that all periods share, and then each one's own."""
    each = {name: re.split(r"(?<=\.) +", text) for name, text in texts.items()}
    shared = [
        line for line in next(iter(each.values())) if all(line in own for own in each.values())
    ]
    rest = {
        name: " ".join(line for line in own if line not in shared) for name, own in each.items()
    }
    return " ".join([*shared, *(f"{name}: {own}" for name, own in rest.items() if own)])
