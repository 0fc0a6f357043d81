import numpy as np
import pytest
from numpy.testing import assert_allclose

import netrecover as nr


def test_two_step_gmm_written_out(data, formula, matrices):
    y, x, z = matrices(data)
    first = np.linalg.lstsq(z @ np.linalg.lstsq(z, x)[0], y)[0]
    sums = (z * (y - x @ first)[:, None]).reshape(50, 4, 5).sum(axis=1)
    weight = np.linalg.inv(sums.T @ sums)
    second = np.linalg.solve(x.T @ z @ weight @ z.T @ x, x.T @ z @ weight @ z.T @ y)
    moments = z.T @ (y - x @ second)
    table = nr.fit_mpd(formula, data, blocks=4).baselines
    assert_allclose([table.estimate["2SLS"], table.estimate["GMM"]], [first, second])
    assert_allclose(table.j_stat, moments @ weight @ moments)


def test_fits_side_by_side(data, formula):
    data = data.assign(c=1e4 * data.c).rename(columns={"z1": "<z_1>"})
    short, long = nr.fit_mpd("y ~ `<z_1>`", data), nr.fit_mpd("y ~ c + [x ~ z2 + z3] | g", data)
    summary = nr.regression_table({"Short": short, "Long": long})
    table = summary.tables["Estimates"]
    row = list(table.index).index("x")
    assert table.iloc[row].tolist() == ["", f"{long.params['x']:.3f}***"]
    assert table.iloc[row + 1].tolist() == ["", f"({long.std_errors['x']:.3f})"]
    assert float(table.Long["c"].rstrip("*")) == pytest.approx(long.params["c"], rel=0.05)
    assert table.loc["Fixed effects"].tolist() == ["", "g (3)"]
    assert "&lt;z_1&gt;" in summary.as_html()
    assert r"z\_1" in summary.as_latex()


def test_gammas_and_baselines(data, formula):
    fit = nr.fit_mpd(formula, data)
    table = nr.regression_table(fit, [-1, 1], baselines=True, params="x").tables["Estimates"]
    assert table.loc["Estimator"].tolist() == ["gamma -1", "gamma 1", "2SLS", "LIML", "GMM"]
    assert table.iloc[0, 1] == f"{fit.refit(1).params['x']:.3f}***"
    with pytest.raises(nr.InputError, match="results of fit_mpd"):
        nr.regression_table([fit, data])
