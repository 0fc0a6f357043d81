import numpy as np
import pandas as pd
import pytest

import netrecover as nr

ASSETS = pd.Series([50.0, 20, 10, 5, 0, 15], list("abcdef"))
DEBTS = pd.Series([30.0, 25, 5, 20, 20, 0], list("abcdef"))


@pytest.mark.parametrize(
    ("strengths", "bipartite"), [((ASSETS, DEBTS), False), ((ASSETS, DEBTS), True), (DEBTS, False)]
)
def test_totals_and_density_are_met(strengths, bipartite):
    null = nr.fit_ensemble(strengths=strengths, density=0.3, bipartite=bipartite)
    rows, columns = strengths if isinstance(strengths, tuple) else (strengths, strengths)
    balanced = nr.balance(None, rows, columns, diagonal=bipartite).matrix.to_numpy()
    assert null.expected_weights().to_numpy() == pytest.approx(balanced)
    chances = null.probabilities().to_numpy()
    assert chances.sum() == pytest.approx(0.3 * (36 if bipartite else 30))
    z = (chances / (1 - chances))[balanced > 0] / np.outer(rows, columns)[balanced > 0]
    assert z == pytest.approx(z[0])
    assert not chances[balanced == 0].any()
    assert "density" in null.summary()


def test_entropy_of_equal_totals():
    null = nr.fit_ensemble(strengths=[3, 3, 3, 3], density=0.5)
    assert null.entropy == pytest.approx(6 * (np.log(2) + (1 + np.log(2)) / 2))


def test_totals_that_make_a_star_leave_no_other_edges():
    null = nr.fit_ensemble(strengths=[6, 1, 2, 3], density=0.25)
    assert null.expected_weights()[0].tolist() == pytest.approx([0, 1, 2, 3])
    assert null.probability(1, 2) == 0
    with pytest.raises(nr.InfeasibleError, match=r"at most 0\.5"):
        nr.fit_ensemble(strengths=[6, 1, 2, 3], density=0.6)


def test_full_density_joins_every_pair():
    assert nr.fit_ensemble(strengths=[3, 2, 2, 1], density=1).probability(2, 3) == pytest.approx(1)
