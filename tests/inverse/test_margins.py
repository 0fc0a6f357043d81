"""Tables of any shape, survey weights, and negative cells."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import netrecover as nr

AXES = ["zone", "age", "job", "car"]


def planted(shape, gamma, groups, seed=0):
    """A prior, and a table that has the optimum's form for margins over these groups of axes."""
    rng = np.random.default_rng(seed)
    levels = [[f"{axis}{i}" for i in range(size)] for axis, size in zip(AXES, shape, strict=False)]
    index = pd.MultiIndex.from_product(levels, names=AXES[: len(shape)])
    slopes = sum(
        rng.uniform(-0.2, 0.2, [size if axis in group else 1 for axis, size in enumerate(shape)])
        for group in groups
    )
    prior = rng.lognormal(0, 1, shape)
    ratio = np.exp(slopes) if gamma == 0 else (1 + gamma * slopes) ** (1 / gamma)
    return pd.Series(prior.ravel(), index), pd.Series((7 * prior * ratio).ravel(), index)


def margins_of(table, groups):
    return [table.groupby([AXES[axis] for axis in group]).sum() for group in groups]


PAIRS = [(0, 1), (1, 2), (0, 2)]


@pytest.mark.parametrize("gamma", [-1, 0, 1])
@pytest.mark.parametrize(
    ("shape", "groups"), [((12, 4, 5), PAIRS), ((4, 3, 5, 2), [(0, 1, 2), (2, 3), (3, 0), (1,)])]
)
@pytest.mark.parametrize("layout", ["grid", "shuffled", "sparse", "frame"])
def test_planted_tables(shape, groups, gamma, layout):
    prior, truth = planted(shape, gamma, groups)
    if layout in ("shuffled", "sparse"):
        prior = prior.sample(frac=1 if layout == "shuffled" else 0.2, random_state=1)
        truth = truth[prior.index]
    margins = margins_of(truth, groups)
    if layout == "frame":
        prior = prior.reset_index(name="people")
        margins = [margin.reset_index(name="n").iloc[::-1] for margin in margins]
    fit = nr.balance(prior, margins=margins, divergence=gamma)
    pd.testing.assert_series_equal(fit.x, truth, check_names=False, rtol=1e-8, atol=0)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 4), min_size=2, max_size=4),
    st.integers(0, 999),
    st.sampled_from([-1, 0, 0.5]),
)
def test_any_margins_with_gaps_give_what_recover_does(shape, seed, gamma):
    rng = np.random.default_rng(seed)
    subsets = [g for k in (1, 2) for g in itertools.combinations(range(len(shape)), k)]
    groups = [subsets[i] for i in rng.choice(len(subsets), 3)]
    prior, truth = planted(shape, 0, subsets, seed)
    margins = [m.sample(frac=0.8, random_state=seed) for m in margins_of(truth, groups)]
    fit = nr.balance(prior, margins=margins, divergence=gamma)
    cells = prior.index.to_frame()
    rows = [
        (cells[m.index.names] == np.array(label)).all(axis=1) for m in margins for label in m.index
    ]
    y = np.concatenate(margins)
    expected = nr.recover(np.array(rows, float), y, prior.to_numpy(), gamma, total=None)
    assert_allclose(fit.x, expected.x, rtol=1e-7)


def test_strong_interactions_and_zero_totals():
    rng = np.random.default_rng(0)
    prior, _ = planted((9, 8, 7), 0, PAIRS)
    prior **= 4
    effects = (
        rng.lognormal(0, 2, (9, 8, 1)) * rng.lognormal(0, 2, (8, 7)) * (rng.random((9, 1, 7)) < 0.9)
    )
    truth = prior * effects.ravel()
    fit = nr.balance(prior, margins=margins_of(truth, PAIRS))
    assert_allclose(fit.x, truth, rtol=1e-6)
    assert "zero here" in fit.summary()


def test_noisy_margins_are_a_weighted_compromise():
    age = pd.DataFrame({"age": ["young", "old"], "total": [60, 40], "sd": [1.0, 1.0]})
    other = age.assign(total=[70, 40], sd=2.0)
    fit = nr.balance(None, margins=[age, other, pd.Series({"f": 51, "m": 51}).rename_axis("sex")])
    assert_allclose(fit.x.groupby("age").sum()[["young", "old"]], [62, 40], atol=0.15)
    assert_allclose(fit.x.groupby("sex").sum(), 51)
    assert "Missed by more than 3 sds: age (margin 2) [age young]" in fit.summary()


def test_conflicting_margins_are_refused_by_name():
    prior, truth = planted((3, 4, 2), 0, PAIRS)
    census, survey, _ = margins_of(truth, PAIRS)
    survey["age2", "job0"] += 1
    survey["age1", "job0"] -= 0.5
    with pytest.raises(
        nr.InfeasibleError, match=r"'census' and 'survey' conflict.* for age age2"
    ) as error:
        nr.balance(prior, margins={"census": census, "survey": survey})
    assert error.value.rows == ["census", "survey"]


def test_margins_that_conflict_only_all_together():
    """Two variables cannot each equal a third, and differ from one another."""
    same = pd.Series([5, 1, 1, 5], pd.MultiIndex.from_product([[0, 1]] * 2))
    margins = [
        same.rename_axis(["a", "b"]),
        same.rename_axis(["b", "c"]),
        (6 - same).rename_axis(["a", "c"]),
    ]
    with pytest.raises(nr.InfeasibleError, match=r"a by b \[a \d, b \d\].*a by c"):
        nr.balance(None, margins=margins)


def test_single_precision_margins_agree():
    prior, truth = planted((5, 4, 3), 0, PAIRS)
    margins = [margin.astype("float32") for margin in margins_of(truth, PAIRS)]
    assert_allclose(nr.balance(prior, margins=margins).x, truth, rtol=1e-5)
    margins[0].iloc[0] *= np.float32(1.001)
    with pytest.raises(nr.InfeasibleError):
        nr.balance(prior, margins=margins)


def test_single_precision_totals_of_blocks_and_of_any_matrix():
    thirds = np.float32([1 / 3] * 3 + [0.7, 0.3])
    prior = np.block([[np.ones((3, 2)), np.zeros((3, 3))], [np.zeros((2, 2)), np.ones((2, 3))]])
    assert_allclose(
        nr.balance(prior, thirds, thirds[::-1]).matrix.iloc[0, :2], [0.1, 0.7 / 3], 1e-6
    )
    assert_allclose(nr.recover(np.eye(3), thirds[:3]).x, 1 / 3, rtol=1e-12)
    with pytest.raises(nr.InfeasibleError):
        nr.recover(np.eye(3), thirds[:3].astype(float))


def survey():
    i = np.arange(24)
    ages = np.array(["young", "middle", "old"])[(i * i + i // 5) % 3]
    sexes = np.array(["f", "m"])[(i // 2 + i // 7) % 2]
    return pd.DataFrame({"age": ages, "sex": sexes, "weight": 10 + (i * 7) % 11}, index=i + 100)


POPULATION = {"age": {"middle": 140, "old": 110, "young": 150}, "sex": {"f": 178, "m": 222}}


@pytest.mark.parametrize(
    ("gamma", "expected"),
    [
        (0, [0.96, 1.0474666667, 1.0638888889, 1.1928571429, 1.1752941177, 1.31]),
        (1, [0.96, 1.0474666667, 1.0630124091, 1.1951109481, 1.1771501926, 1.3092487316]),
    ],
)
def test_bounded_weights_match_r(gamma, expected):
    """`calibrate(bounds = c(0.96, 1.31))` of R's survey 4.5, with calfun "raking" and "linear"."""
    people = survey()
    fit = nr.balance(people, margins=POPULATION, ratio=(0.96, 1.31), divergence=gamma)
    ratios = (fit.x / people["weight"]).groupby([people["age"], people["sex"]])
    assert_allclose([ratios.min(), ratios.max()], [expected] * 2, atol=1e-9)
    assert (
        fit.summary().facts["at a limit"]
        == np.isin(ratios.transform("mean").round(8), [0.96, 1.31]).sum()
    )


def test_limits_that_no_weights_meet():
    with pytest.raises(nr.InfeasibleError, match=r"age \[age \w+\].*limits|limits.*age \[age"):
        nr.balance(survey(), margins=POPULATION, ratio=(1, 1.2))
    with pytest.raises(nr.InfeasibleError, match="Scale the prior"):
        nr.balance(survey().assign(weight=1.0), margins=POPULATION, ratio=(0.5, 2))


def test_a_survey_without_weights_starts_equal_and_a_measurement_is_not_taken_for_one():
    people = survey().drop(columns="weight").astype("category")
    fit = nr.balance(people, margins=POPULATION, ratio=(0.3, 3))
    assert fit.is_survey and fit.x.index.equals(people.index)
    assert_allclose(fit.prior, 400 / 24)
    people["income"] = np.arange(24) * 1.5
    with pytest.raises(nr.InputError, match=r"Say with `value`.*income"):
        nr.balance(people, margins=POPULATION)
    assert_allclose(nr.balance(people, margins=POPULATION, value=1).x, fit.x)


def test_polars_tables():
    pl = pytest.importorskip("polars")
    margins = [pl.DataFrame({k: list(v), "n": list(v.values())}) for k, v in POPULATION.items()]
    fit = nr.balance(pl.from_pandas(survey()), margins=margins)
    assert_allclose(fit.x, nr.balance(survey(), margins=POPULATION).x)
    assert_allclose(
        nr.recover(pl.DataFrame({"a": [1], "b": [3]}), pl.Series([2])).x[["a", "b"]], 0.5
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"margins": {"agee": POPULATION["age"]}}, "is by 'agee'; the prior's axes are age, sex"),
        ({"margins": {"age": {"yuong": 5}}}, "totals for age yuong"),
        ({"margins": [pd.Series({"old": 5, "young": 6})]}, "axis with no name"),
        ({"margins": [pd.Series([1, 2], pd.Index(["f", "f"], name="sex"))]}, "sex f twice"),
        ({"margins": [pd.DataFrame({"sex": ["f"], "region": ["a"], "n": [1]})]}, "lacks 'region'"),
        ({"margins": {"sex": {"f": -1}}}, r"negative: sex \[sex f\]"),
        ({"margins": pd.Series({"f": 1})}, "must be a list"),
        ({"prior": survey().replace("old", None)}, "no age at 10"),
        ({"prior": np.ones((3, 2))}, "named levels"),
        ({"ratio": (-1, 2)}, "0 <= least"),
        ({"ratio": 3}, "a least and a greatest"),
        ({"value": "wt"}, "other columns are weight"),
        ({"diagonal": False}, "takes the place"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(nr.InputError, match=message):
        nr.balance(**{"prior": survey(), "margins": POPULATION} | change)


ACCOUNTS = pd.DataFrame([[7, 3, 5, -3], [2, 9, 8, 1], [-2, 0, 2, 1]]).rename_axis(
    index="row", columns="column"
)
ROWS, COLUMNS = (
    pd.Series([15, 26, -1], ACCOUNTS.index),
    pd.Series([9, 16, 17, -2], ACCOUNTS.columns),
)


def test_gras():
    long = ACCOUNTS.stack()
    fits = [
        nr.balance(prior, ROWS, COLUMNS)
        for prior in (ACCOUNTS.to_numpy(), long, long.reset_index(name="value"))
    ]
    for fit in [*fits, nr.balance(ACCOUNTS, margins=[ROWS, COLUMNS])]:
        assert_allclose(fit.x[:4], [8.9764, 3.7432, 5.7217, -3.4413], atol=5e-5)
        assert fit.distance == pytest.approx(fits[0].distance)
        assert "Negative in the prior" in fit.summary()
        for ends in (fit.bounds(), fit.intervals()):
            assert ((ends["lower"] <= fit.x + 1e-9) & (fit.x <= ends["upper"] + 1e-9)).all()
            assert ends["upper"].iloc[3] <= 0


@pytest.mark.parametrize("gamma", [-1, 1])
def test_negative_cells_keep_their_sign_at_any_gamma(gamma):
    matrix = nr.balance(ACCOUNTS, ROWS, COLUMNS, gamma, known={(2, 0): -3}).matrix
    assert (matrix * ACCOUNTS >= 0).all(axis=None) and matrix.loc[2, 0] == -3
    assert_allclose(np.append(matrix.sum(axis=1), matrix.sum()), [*ROWS, *COLUMNS])


def test_bounds_are_frechets():
    rows, columns = np.array([70.0, 30]), np.array([55.0, 35, 10])
    least, most = np.maximum(rows[:, None] + columns - 100, 0), np.minimum(rows[:, None], columns)
    margins = {"a": dict(enumerate(rows)), "b": dict(enumerate(columns))}
    for fit in (nr.balance(None, rows, columns), nr.balance(None, margins=margins)):
        assert_allclose(fit.bounds().T, [least.ravel(), most.ravel()], atol=1e-8)
        assert (fit.intervals(0.99)["upper"] <= most.ravel() + 1e-8).all()


def test_results_compare_pickle_and_cannot_be_edited():
    prior, truth = planted((4, 3, 3), -1, PAIRS)
    fit = pickle.loads(pickle.dumps(nr.balance(prior, margins=margins_of(truth, PAIRS))))
    errors = nr.compare(fit, [-1, 0], truth=truth).table["true_error"]
    assert errors.iloc[0] < 1e-8 < 1e-4 < errors.iloc[1]
    before, x = fit.x.sum(), fit.x
    x[:] = 0
    prior[:] = 0
    assert fit.x.sum() == before and fit.prior.all()


def test_a_table_of_zeros_is_certain():
    assert not nr.balance(np.ones((2, 2)), [0, 0], [0, 0]).intervals().any(axis=None)
