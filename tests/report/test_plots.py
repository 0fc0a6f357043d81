import numpy as np
import pandas as pd
import pytest
from bokeh import models

import netrecover as nr
from netrecover.report import charts, matrices
from tests.report import results


def marks(layout, glyph):
    found = layout.select({"type": models.GlyphRenderer})
    return [renderer for renderer in found if isinstance(renderer.glyph, glyph)]


@pytest.fixture(scope="module")
def od():
    return results.flows("hub")


def test_the_fit_chart_holds_the_counts_and_the_flows(od):
    chart = nr.plot(od, "fit").children[0].children[0]
    (points,) = marks(chart, models.Scatter)
    np.testing.assert_array_equal(points.data_source.data["x"], od.counts["count"])
    np.testing.assert_array_equal(points.data_source.data["y"], od.counts["flow"])


def test_the_map_draws_each_link_once_with_its_own_flow(od):
    drawn = [line.data_source.data for line in marks(nr.plot(od, "map"), models.Segment)]
    flows = pd.concat([pd.Series(data["size"], data["name"]) for data in drawn])
    names = od.links["source"] + "->" + od.links["target"]
    assert sorted(flows.index) == sorted(names)
    np.testing.assert_allclose(flows[names], od.links["flow"], rtol=1e-6)


def test_coefficient_paths_are_the_refits():
    fit = results.model("w")
    paths = [line.data_source.data for line in marks(nr.plot(fit, "paths"), models.Line)]
    (path,) = (data for data in paths if data["y"][0] > 1.5)
    np.testing.assert_allclose(path["y"], [fit.refit(g).params["w"] for g in path["x"]], rtol=1e-7)


def test_a_wrong_part_gets_the_list(od):
    with pytest.raises(nr.InputError, match="Choose from map, fit"):
        nr.plot(od, "maps")
    with pytest.raises(nr.InputError, match="There is no map"):
        nr.plot(results.flows_without_a_network("a"), "map")


def test_a_thinned_scatter_keeps_its_outlier():
    x = pd.Series(np.arange(200_000.0))
    (points,) = marks(charts.scatter("", x, x.mask(x == 777, -5), ("x", "y")), models.Scatter)
    assert len(points.data_source.data["x"]) <= charts.MAX_POINTS
    assert "777" in points.data_source.data["name"]


def test_a_thinned_line_keeps_its_peaks():
    values = np.zeros(100_003)
    values[[5, 100_002]] = -3, 8
    (line,) = marks(charts.lines("", pd.DataFrame(values), ("x", "y")), models.Line)
    data = line.data_source.data
    assert len(data["x"]) <= charts.MAX_POINTS
    assert (data["x"][data["y"].argmin()], data["x"][data["y"].argmax()]) == (5, 100_002)


def test_blocks_of_a_large_matrix_keep_its_sum():
    cells = pd.Series(1.0, pd.MultiIndex.from_product([range(1000), range(1000)]))
    (blocks,) = marks(matrices.heat_map("", cells), models.Rect)
    assert len(blocks.data_source.data["value"]) <= 3600
    assert blocks.data_source.data["value"].sum() == 1e6


def test_bands_of_a_flat_grid_are_equally_high():
    (bars,) = marks(nr.plot(nr.Discrete(np.linspace(0, 1, 101))), models.Quad)
    heights = bars.data_source.data["top0"]
    assert heights.sum() == pytest.approx(1)
    np.testing.assert_allclose(heights[:-1], heights[0])
