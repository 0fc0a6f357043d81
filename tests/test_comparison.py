import json
import runpy
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.cli import main

ROOT = Path(__file__).resolve().parents[1]
GAMMAS = [-1, 0, 1]


def spoiled(factor, seed=0):
    rng = np.random.default_rng(seed)
    A, truth = 1.0 * (rng.random((90, 200)) < 0.08), rng.lognormal(2, 0.7, 200)
    prior = truth * rng.lognormal(0, 0.1, 200) * np.where(rng.random(200) < 0.15, factor, 1)
    return nr.recover(A, A @ truth, prior, total=None), A, truth


@pytest.mark.parametrize(("factor", "gamma"), [(1 / 20, -1), (20, 1)])
def test_the_choice_finds_the_gamma_with_the_least_true_error(factor, gamma):
    fit, A, truth = spoiled(factor)
    comparison = nr.compare(fit, GAMMAS, truth=truth)
    table = comparison.table.set_index("gamma")
    assert comparison.best == nr.CressieRead(gamma)
    assert table["true_error"].idxmin() == gamma
    assert table.loc[0, "true_error"] == pytest.approx(abs(fit.x - truth).sum() / truth.sum())
    assert table["score"].idxmax() == -gamma
    assert "The choice matters:" in comparison.verdict
    assert comparison.weights.idxmax() == str(comparison.best)
    assert A @ comparison.combined == pytest.approx(A @ truth)
    auto = nr.recover(A, A @ truth, fit.prior, "auto", total=None)
    assert np.sign(auto.divergence.gamma) == gamma


def test_small_differences_are_called_noise():
    comparison = nr.compare(spoiled(1, seed=1)[0], [-0.5, 0, nr.Mixture(0.2)])
    assert "within noise" in comparison.verdict
    assert "matters little" in comparison.verdict
    assert "mixture 0.2" in comparison.table.index


def test_equal_scores_are_a_tie():
    _, A, truth = spoiled(1)
    comparison = nr.compare(nr.recover(A, A @ truth, truth, total=None), GAMMAS, truth=0 * truth)
    assert comparison.best is None
    assert set(comparison.table["status"]) == {"tied"}
    assert np.isfinite(comparison.table["true_error"]).all()


def test_a_few_held_out_rows_seldom_make_a_clear_winner():
    rng, clear = np.random.default_rng(0), []
    for _ in range(60):
        A, prior = 1.0 * (rng.random((2, 30)) < 0.5), rng.lognormal(2, 0.5, 30)
        fit = nr.recover(A, A @ rng.gamma(prior), prior, total=None)
        clear.append("clearly" in nr.compare(fit, [-0.5, 0.5]).verdict)
    assert np.mean(clear) < 0.12


def test_margins_alone_cannot_choose():
    truth = pd.DataFrame([[1.0, 5, 2], [4, 1, 1], [2, 2, 6]], list("abc"), list("abc"))
    fit = nr.balance(truth**0.3, truth.sum(axis=1), truth.sum())
    comparison = nr.compare(fit, GAMMAS, truth=truth)
    assert comparison.best is None
    assert "cannot choose" in comparison.summary()
    assert comparison.combined.unstack().sum().to_dict() == pytest.approx(truth.sum().to_dict())
    top = comparison.sensitive(1)
    assert top["spread"].iloc[0] == pytest.approx(
        np.ptp(comparison.estimates.to_numpy(), axis=1).max()
    )


class Hopeless(nr.CressieRead):
    def __str__(self):
        return "hopeless"

    def response(self, shifted):
        raise nr.ConvergenceError("it did not converge")


def test_one_failure_does_not_lose_the_rest():
    comparison = nr.compare(spoiled(20)[0], [0, Hopeless(3), 1])
    assert comparison.table["status"].tolist() == ["worse", "failed: it did not converge", "best"]
    assert comparison.estimates.shape[1] == 2
    assert "hopeless failed" in comparison.summary()


def test_moment_models():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 5)), columns=["z1", "z2", "z3", "u", "v"])
    data["x"] = data.eval("z1 + z2 + z3 + u + v")
    data["y"] = data.eval("1 + 2 * x + u")
    formula = "y ~ [x ~ z1 + z2 + z3]"
    comparison = nr.compare(nr.fit_mpd(formula, data), GAMMAS, truth={"Intercept": 1, "x": 2})
    direct = nr.fit_mpd(formula, data, divergence=1)
    assert comparison.estimates.iloc[:, 2].to_numpy() == pytest.approx(direct.params)
    assert comparison.table["fit"].iloc[2] == pytest.approx(direct.overid.stat)
    mixed = nr.combine_mpd(formula, data, gammas=GAMMAS, shrink=False)
    assert comparison.combined.to_numpy() == pytest.approx(mixed.params)
    assert "standard errors" in comparison.verdict


def test_discrete_updates():
    comparison = nr.compare(nr.Discrete([1, 2, 3]).update(f=[1, 2, 3], mean=2.3), GAMMAS)
    assert comparison.estimates.iloc[:, 1].tolist() == pytest.approx(
        [0.19478, 0.31044, 0.49478], abs=1e-5
    )
    assert comparison.table["fit"].max() < 1e-9


def test_flows_over_time():
    rng = np.random.default_rng(0)
    routing = nr.route(nx.path_graph(3))
    flows = rng.gamma(4, 5, (12, 6))
    loads = pd.DataFrame(flows @ routing.matrix.T, columns=[f"{a}->{b}" for a, b in routing.links])
    fit = nr.recover_od(routing, loads.rename_axis("time").reset_index())
    table = nr.compare(fit, [0, 1], truth=fit.flows.assign(flow=flows.ravel())).table
    assert table["true_error"].iloc[0] == pytest.approx(
        abs(fit.table - flows).sum().sum() / flows.sum()
    )


def test_a_result_with_no_divergence_is_refused():
    with pytest.raises(nr.InputError, match="no divergence"):
        nr.compare(nr.Dirichlet([1, 1]))


@pytest.mark.parametrize("job", [["od"], []])
def test_the_command(job, tmp_path, capsys):
    town = [ROOT / "data" / "town" / f"{name}.csv" for name in ("links", "counts", "prior")]
    options = ["--prior", town[2], "--routing", "shortest", "--gammas", "-1,entropy,mixture:0.5"]
    outputs = [
        "--truth",
        town[2],
        "--estimates",
        tmp_path / "e.csv",
        "-o",
        tmp_path / "t.csv",
        "--json",
    ]
    assert main([str(word) for word in ["compare", *job, *town[:2], *options, *outputs]]) == 0
    assert len(json.loads(capsys.readouterr().out)["tables"]["Divergences"]) == 3
    assert pd.read_csv(tmp_path / "t.csv")["true_error"].between(0.01, 1).all()
    assert pd.read_csv(tmp_path / "e.csv").columns[[0, -1]].tolist() == ["origin", "combined"]


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    names = runpy.run_path(str(ROOT / "examples" / "compare_gammas.py"))
    assert names["chosen"].divergence.gamma > 0
    assert len(list(tmp_path.glob("*.html"))) == 2
