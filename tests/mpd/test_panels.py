"""Absorbed fixed effects, and lags within units."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import netrecover as nr


@pytest.fixture
def panel(simulate):
    data = simulate(240).assign(id=np.arange(240) // 8, year=2000 + np.arange(240) % 8)
    return data.sample(200, random_state=0)


@given(seed=st.integers(0, 1000), levels=st.lists(st.integers(2, 40), min_size=1, max_size=4))
def test_any_effects_equal_their_dummies_when_exactly_identified(simulate, seed, levels):
    rng, data = np.random.default_rng(seed), simulate(300, seed)
    codes = {f"f{j}": rng.integers(count, size=300) for j, count in enumerate(levels)}
    data = data.assign(w=rng.uniform(0.1, 3, 300), **codes)
    fit = nr.fit_mpd(f"y ~ c + [x ~ z1] | {' + '.join(codes)}", data, weights="w")
    dummies = np.hstack([np.eye(40)[code] for code in codes.values()])
    x, z = (
        np.c_[data.c, data[last], dummies] * np.sqrt(data[["w"]].values) for last in ("x", "z1")
    )
    want = np.linalg.lstsq(z @ np.linalg.lstsq(z, x, 1e-10)[0], data.y * np.sqrt(data.w), 1e-10)[0]
    assert_allclose(fit.params, want[:2], atol=1e-8)
    assert_allclose(fit.predict(data), x @ want / np.sqrt(data.w), atol=1e-7)


@pytest.mark.parametrize("gamma", [-1, 0, 1])
def test_overidentified_fit_is_that_of_the_within_variables(panel, formula, gamma):
    dummies = pd.get_dummies(panel[["id", "year"]].astype(str), dtype=float).to_numpy()
    values = panel[["y", "c", "x", "z1", "z2", "z3"]]
    within = values - dummies @ np.linalg.lstsq(dummies, values)[0]
    want = nr.fit_mpd(formula.replace("~ c", "~ 0 + c"), within, gamma)
    assert_allclose(
        nr.fit_mpd(f"{formula} | id + year", panel, gamma).params, want.params, atol=1e-7
    )


def test_a_chain_of_levels_is_absorbed(simulate):
    data = simulate(900).assign(a=np.arange(900) // 4, b=(np.arange(900) + 2) // 4)
    fit = nr.fit_mpd("y ~ x | a + b", data)
    for name in "ab":
        assert_allclose(fit.residuals.groupby(data[name]).sum(), 0, atol=1e-7)


def test_crossed_effects_missing_levels_and_prediction(panel):
    panel.loc[panel.index[:2], "g"] = None
    fit = pickle.loads(pickle.dumps(nr.fit_mpd("y ~ np.tanh(c) + x | id + g:year", panel)))
    want = nr.fit_mpd(
        "y ~ np.tanh(c) + x | id + k", panel.assign(k=panel.g + panel.year.astype(str))
    )
    assert list(fit.dropped) == list(panel.index[:2])
    assert_allclose(fit.to_frame(), want.to_frame())
    assert_allclose(fit.predict(panel)[2:], want.predict())
    assert fit.fixed_effects["g:year"].index.names == ["g", "year"]
    with pytest.raises(nr.InputError, match="no id 99"):
        fit.predict(panel.assign(id=99))


@pytest.mark.parametrize("regressors", ["age", "c + I(age - c)"])
def test_a_regressor_that_the_effects_explain_is_named(panel, regressors):
    with pytest.raises(nr.InputError, match=r"age.* the fixed effects"):
        nr.fit_mpd(f"y ~ x + {regressors} | id + year", panel.assign(age=panel.year - panel.id))


TIMES = {
    "years": lambda year: year,
    "every five": lambda year: 5.0 * year,
    "month ends": lambda year: pd.Timestamp(2019, 10, 31) + (year - 2000).map(pd.offsets.MonthEnd),
    "text dates": lambda year: year.astype(str) + "-06-30",
    "quarters": lambda year: (year // 4 + 1500).astype(str) + "Q" + (year % 4 + 1).astype(str),
}


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("time", TIMES)
def test_lags_stay_within_units_and_respect_gaps(panel, time):
    def shifted(name, periods):
        keys = pd.MultiIndex.from_arrays([panel.id, panel.year - periods])
        return panel.set_index(["id", "year"])[name].reindex(keys).to_numpy()

    made = panel.assign(dy=panel.y - shifted("y", 1), a=shifted("x", 2), b=shifted("c", -1))
    want, model = nr.fit_mpd("dy ~ a + b", made), "diff(y) ~ lag(x, 2) + lag(c, -1)"
    data = panel.assign(year=TIMES[time](panel.year).infer_objects())
    for fit in (
        nr.fit_mpd(model, data.set_index(["id", "year"])),
        nr.fit_mpd(model, data.set_index(["year", "id"])),
        nr.fit_mpd(model, data, panel=("id", "year")),
    ):
        assert_allclose(fit.to_frame(), want.to_frame())
    assert_allclose(fit.predict(data), want.predict(made))


@pytest.mark.parametrize("index", [["id"], ["g", "id", "year"]])
def test_lags_need_a_panel_where_the_index_shows_units(panel, index):
    with pytest.raises(nr.InputError, match="panel="):
        nr.fit_mpd("y ~ lag(x)", panel.set_index(index))


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("y ~ lag(x)", {"clusters": "id"}, "panel="),
        ("diff(y) ~ x | id", {}, "panel="),
        ("y ~ x.shift(1)", {"panel": ("id", "year")}, "Use lag"),
        ("y ~ lag(x)", {"panel": ("g", "year")}, "more than one row for g"),
        ("y ~ lag(x)", {"panel": ("id", "c")}, "whole numbers"),
        ("y ~ lag(x)", {"panel": ("id", "packed")}, "in one number"),
        ("y ~ lag(x, 0.5)", {"panel": ("id", "year")}, "whole number of periods"),
        ("y ~ x", {"panel": ("id", "month")}, "no column month"),
        ("y ~ x", {"panel": 3}, "the unit and the time"),
    ],
)
def test_refusals(panel, model, options, cause):
    packed = (1500 + panel.year // 4) * 10 + panel.year % 4 + 1
    with pytest.raises(nr.InputError, match=cause):
        nr.fit_mpd(model, panel.assign(packed=packed), **options)
