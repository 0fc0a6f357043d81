import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netrecover as nr


def test_categories_and_transforms_match_columns_made_by_hand(data):
    fit = nr.fit_mpd("y ~ g + np.exp(c) + [x + x:c ~ z1 + z2 + z1:c + I(z3**2)]", data)
    made = data.assign(
        b=data.g == "b", k=data.g == "c", e=np.exp(data.c), xc=data.x * data.c, zc=data.z1 * data.c
    ).assign(zz=data.z3**2)
    plain = nr.fit_mpd("y ~ b + k + e + [x + xc ~ z1 + z2 + zc + zz]", made)
    assert list(fit.params.index) == ["Intercept", "g[T.b]", "g[T.c]", "np.exp(c)", "x", "x:c"]
    assert_allclose(fit.to_frame(), plain.to_frame(), atol=1e-6)
    new = data[data.g == "c"].head(3)
    assert_allclose(fit.predict(new[["g", "c", "x"]]), plain.predict()[new.index], atol=1e-6)


@pytest.mark.parametrize("kind", [object, "str", "string", "category"])
def test_every_kind_of_text_is_a_category(data, kind):
    fit = nr.fit_mpd("y ~ [x ~ z1 + g]", data.astype({"g": kind}))
    assert fit.overid.df == 2


@pytest.mark.parametrize("control", ["c", "center(c)", "g", "C(level)", "poly(c, 2)"])
def test_missing_rows_are_reported_by_label(data, control):
    data = data.assign(level=(data.index % 3), unused=np.nan).astype({"level": "Int64"})
    data.index = pd.Index([f"r{row % 150}" for row in data.index])
    data.iloc[[2, 7], [data.columns.get_loc(name) for name in ("c", "g", "level")]] = np.nan
    data.iloc[9, data.columns.get_loc("z2")] = np.nan
    model = f"y ~ {control} + [x ~ z1 + z2]"
    fit, complete = nr.fit_mpd(model, data), data.drop(columns="unused").dropna()
    assert list(fit.dropped) == ["r2", "r7", "r9"]
    assert "r2, r7, r9" in fit.summary()
    assert fit.probabilities.index.equals(complete.index)
    assert_allclose(fit.params, nr.fit_mpd(model, complete).params, atol=1e-6)
    assert list(np.flatnonzero(fit.predict(data).isna())) == [2, 7]


def test_lags_are_taken_before_rows_are_dropped(data):
    data.loc[50, "c"] = np.nan
    fit = nr.fit_mpd("y ~ center(c) + [x ~ z1 + lag(z2)]", data)
    made = nr.fit_mpd("y ~ c + [x ~ z1 + before]", data.assign(before=data.z2.shift()))
    assert list(fit.dropped) == [0, 50]
    assert_allclose(fit.params["x"], made.params["x"], atol=1e-6)


def test_categories_that_no_complete_row_has(data):
    data["g"] = pd.Categorical(data.g, ["never", "a", "b", "c"])
    data.loc[data.g == "a", "y"] = np.nan
    assert list(nr.fit_mpd("y ~ g + [x ~ z1]", data).params.index) == ["Intercept", "g[T.c]", "x"]


def test_small_integers_do_not_wrap_around(data):
    data["age"] = (40 + 8 * data.c).astype("int8")
    small = nr.fit_mpd("y ~ I(age**2) + [x ~ z1]", data)
    assert_allclose(
        small.params, nr.fit_mpd("y ~ I(age**2) + [x ~ z1]", data.astype({"age": float})).params
    )


def test_whole_numbers_keep_their_spelling_as_categories(data):
    data["year"] = 2000 + data.index % 2
    fit = nr.fit_mpd("y ~ C(year) + [x ~ z1]", data)
    assert "C(year)[T.2001]" in fit.params
    assert_allclose(fit.predict(data.astype({"year": float})), fit.predict())


def test_transforms_see_the_callers_names_but_columns_come_from_the_data(data):
    def clipped(values, limit):
        return values.clip(-limit, limit)

    limit, absent = 1.0, data.c  # noqa: F841
    fit = nr.fit_mpd("y ~ clipped(c, limit)", data)
    assert_allclose(fit.params, nr.fit_mpd("y ~ c", data.assign(c=data.c.clip(-1, 1))).params)
    with pytest.raises(nr.InputError, match="no column absent"):
        nr.fit_mpd("y ~ absent", data)


def test_dict_data_and_two_brackets(data):
    one = nr.fit_mpd("y ~ [x + c ~ z1 + z2 + I(c**3)]", data.to_dict("list"))
    two = nr.fit_mpd("y ~ [x ~ z1 + z2] + [c ~ I(c**3)]", data)
    assert_allclose(one.params, two.params)


def test_names_and_cells_are_never_run(data, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    data = data[["y", "c"]].assign(**{code: data.x, "g": data.g.replace("a", code)})
    for model in ("y ~ .", f"y ~ `{code}`", f"y ~ g + I(`{code}` + 1)"):
        fit = nr.fit_mpd(model, data)
        assert_allclose(fit.predict(data), fit.predict())
        assert fit.test(f"{fit.params.index[1]} = 0", "wald").df == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("y ~ [x ~ z1", "Cannot use the formula"),
        ("x + z1", "A formula reads"),
        ("", "A formula reads"),
        ("y ~ x | z1", "Instruments go in brackets"),
        ("y ~ c | g | x ~ z1", "A formula reads"),
        ("y ~ [x ~ Z9]", "no column Z9"),
        ("y ~ np.log(Z9)", "Z9"),
        ("y ~ c:[x ~ z1]", "inside the brackets"),
        ("y ~ x + [x ~ z1]", "x both"),
        ("g ~ x", "outcome must be one numeric"),
        ("y ~ c + c^2", r"write I\(c\*\*2\)"),
        ("y ~ c + c**3", r"write I\(c\*\*3\)"),
        ("y ~ c*c", r"write I\(c\*\*2\)"),
        ("y ~ [x ~ z1 + np.exp(z1)^2]", r"write I\(np.exp\(z1\)\*\*2\)"),
        ("y ~ I(c^2)", r"with \*\*, not \^"),
        ("y ~ c - x", r"write I\(c - x\)"),
        ("y ~ c + x:c + [x ~ z1]", "holds the endogenous x"),
        ("y ~ I(x**2) + [np.exp(x) ~ z1]", r"holds the endogenous np.exp\(x\)"),
        ("y ~ x | np.exp(c)", "columns of fixed effects"),
        ("y ~ x + offset(c)", "subtract an offset"),
        ("y ~ I(1 / (c - c[4]))", "infinite or too large in row 4"),
        ("y ~ typo", "row 3 holds 'n/a'"),
        ("y ~ day", "day holds datetime"),
        ("y ~ empty", "No row"),
        ("y ~ I(empty)", "No row"),
        ("y ~ twin", "twin twice"),
    ],
)
def test_refusals(data, model, cause):
    data = data.assign(typo=data.c.astype(str), day=pd.Timestamp(0), empty=np.nan, twin=1, other=2)
    data.loc[3, "typo"] = "n/a"
    with pytest.raises(nr.InputError, match=cause) as caught:
        nr.fit_mpd(model, data.rename(columns={"other": "twin"}))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("left", ["y - c", "(y + c) / 2", "100 * np.exp(c)", "-y", "y > 1"])
def test_arithmetic_on_the_left_is_computed(data, left):
    made = data.assign(made=1.0 * eval(left, {"np": np}, dict(data.items())))
    fit = nr.fit_mpd(f"{left} ~ x", data)
    assert_allclose(fit.params, np.polyfit(data.x, made.made, 1)[::-1])
    assert fit.summary().facts["Dependent variable"] == left


@pytest.mark.parametrize(
    ("model", "count"),
    [("y ~ (c + x)^2", 4), ("y ~ c * x - c:x - 1", 2), ("y ~ lag(x) + [x ~ z1] - 1", 2)],
)
def test_operators_that_lose_nothing_are_accepted(data, model, count):
    assert len(nr.fit_mpd(model, data).params) == count


def test_context_replaces_the_callers_names(data):
    scale = 5  # noqa: F841
    for verb in nr.fit_mpd, nr.combine_mpd:
        given, found = (
            verb("y ~ I(c * scale)", data, context={"scale": 1}),
            verb("y ~ I(c * scale)", data),
        )
        assert_allclose(given.params, found.params * [1, 5])


def test_polars_and_arrow_tables(data, formula):
    polars = pytest.importorskip("polars")
    data["id"] = data.index // 4
    want, frame = nr.fit_mpd(f"{formula} | g", data, clusters="id"), polars.from_pandas(data)
    for table in frame, frame.to_arrow():
        for clusters in "id", frame["id"], frame[["id"]]:
            fit = nr.fit_mpd(f"{formula} | g", table, clusters=clusters)
            assert_allclose(fit.to_frame(), want.to_frame())
        assert_allclose(fit.predict(table), want.predict())
    fit = nr.fit_mpd(frame["y"], frame[["c", "x"]])
    assert_allclose(fit.predict(frame[["x", "c"]]), nr.fit_mpd("y ~ 0 + c + x", data).predict())


@pytest.mark.parametrize("options", [{}, {"clusters": "id"}, {"clusters": ["id", "level"]}])
def test_sparse_dummies_give_the_dense_fit(simulate, monkeypatch, options):
    data = simulate(900).assign(level=np.arange(900) % 60, id=np.arange(900) // 7)
    data["twin"] = data.level == 3
    model = "y ~ C(level) + [x ~ z1:g + twin]"
    dense = nr.fit_mpd(model, data, **options)
    monkeypatch.setattr("netrecover.mpd.model.formula._SPARSE_CELLS", 0)
    sparse = nr.fit_mpd(model, data, **options)
    assert type(sparse._model.z) is not type(dense._model.z)
    assert_allclose(sparse.to_frame(), dense.to_frame(), atol=1e-6)
    assert_allclose(sparse.baselines, dense.baselines, atol=1e-7)
    assert_allclose(sparse.predict(data), dense.predict(), atol=1e-7)


def test_too_many_categories_are_refused_before_they_are_built():
    data = pd.DataFrame({"y": 1.0, "person": np.arange(50_000)})
    with pytest.raises(nr.InputError, match=r"C\(person\).*limit"):
        nr.fit_mpd("y ~ C(person)", data)


def test_prediction_refuses_what_the_model_has_not_seen(data):
    fit = nr.fit_mpd("y ~ g + [x ~ z1]", data)
    with pytest.raises(nr.InputError, match="'new'"):
        fit.predict({"g": ["new"], "x": [1]})
    with pytest.raises(nr.InputError, match="no column x"):
        fit.predict({"g": ["a"]})


def test_callers_variables_do_not_hide_transforms(data):
    C, scale = {}, 2  # noqa: F841
    fit = nr.fit_mpd("y ~ C(g) + I(c * scale)", data)
    assert_allclose(fit.params * [1, 1, 1, 2], nr.fit_mpd("y ~ g + c", data).params)
