"""The map as a bokeh chart, for `nr.plot`: its first theme, in its first frame."""

from __future__ import annotations

import numpy as np
from bokeh import models

from netrecover.report.canvas import INK, canvas, clip, hover, legend, names, source
from netrecover.report.layout import Layout
from netrecover.report.maps import NetworkMap

_MAX_NAMED_ZONES = 40
_MARKERS = {"dot": "circle", "ring": "circle_dot", "cross": "x"}


def map_chart(network: NetworkMap, layout: Layout) -> models.Plot:
    theme = network.themes[0]
    sizes, styles = (
        values if values.ndim == 1 else values[network.start]
        for values in (theme.sizes, theme.styles)
    )
    chart = canvas(f"{theme.size_name} on each link", height=600, wide=True, match_aspect=True)
    chart.axis.visible = chart.grid.visible = False
    chart.toolbar.update(autohide=False, active_drag=chart.select_one(models.PanTool))

    pieces = np.flatnonzero(np.diff(layout.owners) == 0)
    links, start, end = layout.owners[pieces], layout.points[pieces], layout.points[pieces + 1]
    # Each link keeps to its right, so that both directions show.
    aside = (end - start)[:, ::-1] * [1, -1]
    aside *= min(0.007, 0.06 * layout.usual_length) / np.maximum(np.hypot(*aside.T), 1e-12)[:, None]
    (x0, y0), (x1, y1) = (start + aside).T, (end + aside).T
    widths = 0.6 + np.clip(60 * layout.usual_length, 3, 7) * sizes / (np.nanmax(sizes) or 1.0)
    lines = {}
    for number, style in enumerate(theme.key):
        if (own := styles[links] == number).any():
            ends = {"x0": x0[own], "y0": y0[own], "x1": x1[own], "y1": y1[own]}
            chosen = links[own]
            width = np.maximum(widths[chosen], 2 * bool(number))
            data = source(**ends, name=names(network.labels[chosen]), size=sizes[chosen], w=width)
            lines[style.label] = chart.segment(
                *ends, source=data, color=style.colour, line_width="w"
            )
    hover(chart, list(lines.values()), {"Link": "name", theme.size_name: "size"})
    if len(theme.key) > 1:
        legend(chart, lines)

    pins = theme.pins[(theme.pins["frame"] == network.start) & theme.pins["link"].isin(links)]
    for number, own in pins.groupby("style"):
        first, after = (np.searchsorted(links, own["link"], side) for side in ("left", "right"))
        piece, part = np.divmod(first + own["along"].to_numpy() * (after - first - 1e-6), 1)
        x, y = (start + aside)[piece.astype(int)].T + part * (end - start)[piece.astype(int)].T
        style = theme.key[number]
        marker = _MARKERS.get(style.symbol, style.symbol)
        chart.scatter(x, y, marker=marker, color=style.colour, size=12, line_width=2)
    _draw_zones(chart, layout, names(network.zones))
    return chart


def _draw_zones(chart: models.Plot, layout: Layout, zones: list[str]) -> None:
    (x, y), few = layout.zones.T, len(zones) <= _MAX_NAMED_ZONES
    data = source(x=x, y=y, name=zones, short=[clip(name) for name in zones])
    points = chart.scatter(source=data, color=INK, fill_color="white", size=8 if few else 3)
    hover(chart, [points], {"Zone": "name"})
    if few:
        chart.x_range.range_padding = 0.2  # Room for the names.
        look = {"text_font_size": "12px", "y_offset": -7, "anchor": "bottom_center"}
        chart.text("x", "y", "short", source=data, **look)
