"""How wrong the prior is, by the marginal likelihood of the measurements (empirical Bayes)."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.linalg.rank import independent_in_gram
from netrecover.inverse.operators import as_operator
from netrecover.inverse.problem import Problem

_MAX_ROWS = 1500
_GUESS_SD = 3.0  # in the logarithm: the guess decides only where the data cannot


def estimate_dispersion(problem: Problem, sd: Array, structural: int = 0) -> float:
    """The prior's variance per unit of `x` that makes the measurements most likely.

    The model is `y ~ Normal(A q, dispersion A diag(q prior_variance) A' + diag(sd^2))`, given the
    last `structural` rows. A weak guess, that a typical cell is good to about half, is added.
    """
    prior = problem.prior
    weights = problem.weighted(prior)
    if not prior.any():  # nothing can vary, so any value serves
        return 1.0
    guess = 0.25 * (prior / prior.sum()) @ prior
    measured = ~np.isnan(problem.target)
    operator, rows = problem.operator, np.flatnonzero(measured)
    if rows.size > _MAX_ROWS:  # an even sample settles one number well enough
        rows = rows[np.linspace(0, rows.size - 1, _MAX_ROWS).round().astype(int)]
    if operator.shape[0] > 3 * _MAX_ROWS:
        gram = as_operator(operator.tosparse()[rows]).gram(weights)
    else:
        gram = operator.gram(weights)[np.ix_(rows, rows)]
    miss, sd = (problem.target - operator.forward(prior))[rows], sd[rows]

    # The likelihood is that of the exact rows, times that of the noisy ones given those.
    noisy, exact = sd > 0, np.flatnonzero(sd == 0)
    exact = exact[independent_in_gram(gram[np.ix_(exact, exact)])]
    solve, cross = Cholesky(gram[np.ix_(exact, exact)]), gram[np.ix_(exact, noisy)]
    exact_misfit, exact_count = miss[exact] @ solve(miss[exact]), max(exact.size - structural, 0)
    left_open = (gram[np.ix_(noisy, noisy)] - cross.T @ solve(cross)) / np.outer(
        sd[noisy], sd[noisy]
    )
    strengths, directions = np.linalg.eigh(left_open)
    strengths[strengths < 1e-12 * (gram.diagonal()[noisy] / sd[noisy] ** 2).max(initial=0)] = 0
    squares = ((miss[noisy] - solve(miss[exact]) @ cross) / sd[noisy] @ directions) ** 2

    centre = 0.0
    for reach in (60.0, 1.0, 0.02):
        logs = centre + np.linspace(-reach, reach, 121)
        trials = guess * np.exp(logs)
        variances = 1 + trials[:, None] * strengths
        deviance = (np.log(variances) + squares / variances).sum(axis=1)
        deviance += exact_count * logs + exact_misfit / trials + (logs / _GUESS_SD) ** 2
        centre = logs[np.argmin(deviance)]
    # A prior that fits perfectly is luck, not proof that it has no error at all.
    return float(guess * np.exp(max(centre, -20.0)))
