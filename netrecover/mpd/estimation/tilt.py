"""The inner problem: the probabilities nearest the reference under which the moments vanish."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.divergence import CressieRead, Divergence
from netrecover.errors import ConvergenceError, InfeasibleError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import DenseOperator, Operator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve
from netrecover.inverse.solver.dual import DualObjective
from netrecover.inverse.solver.newton import Point, minimize
from netrecover.mpd.model.variables import Variables


class MomentOperator(Operator):
    """The units' moments, above a row of ones that makes the probabilities sum to 1."""

    def __init__(self, moments: Variables) -> None:
        self.moments, self.shape = moments, (len(moments) + 1, moments.shape[1])

    def forward(self, x: Array) -> Array:
        result = np.empty(self.shape[0])
        result[:-1], result[-1] = self.moments.sums(x), x.sum()
        return result

    def adjoint(self, multipliers: Array) -> Array:
        return self.moments.combine(multipliers[:-1]) + multipliers[-1]

    def gram(self, weights: Array) -> Array:
        gram = np.empty((self.shape[0], self.shape[0]))
        gram[:-1, :-1] = self.moments.gram(weights)
        gram[-1] = gram[:, -1] = self.forward(weights)
        return gram

    def toarray(self) -> Array:
        return np.vstack([self.moments.take(), np.ones(self.shape[1])])

    def tosparse(self) -> sp.csr_array:
        return sp.csr_array(self.toarray())


@dataclass(frozen=True, eq=False)
class Tilt:
    """The answer at one value of the parameters.

    Attributes
    ----------
    multipliers
        One per row of `operator`.
    rates
        The derivative of each probability in its slope `operator' multipliers`.
    distance
        The divergence of the probabilities from the reference.
    """

    operator: MomentOperator
    multipliers: Array
    probabilities: Array
    rates: Array
    distance: float

    @property
    def moments(self) -> Variables:
        return self.operator.moments

    def is_at_edge(self, prior: Array, share: float = 1e-4) -> bool:
        """Whether zero is all but on the edge of the moments' convex hull.

        Some mix of the moments then keeps less than this `share` of its variance under `prior`.
        """
        tilted, plain = self.operator.gram(self.probabilities), self.operator.gram(prior)
        return bool(np.linalg.eigvalsh(tilted - share * plain)[0] < -1e-14 * plain.trace())


def tilt(
    moments: Variables,
    prior: Array,
    divergence: Divergence,
    guess: Array | None = None,
    ceiling: float = np.inf,
    edge: bool = False,
) -> Tilt | None:
    """The tilt, or None if there is none or its distance is proved to exceed `ceiling`.

    With `edge`, a tilt is sought even if zero lies on the edge of the moments' convex hull, which
    is slow.
    """
    if not (size := moments.magnitude()) < 1e100:
        return None
    operator, target = MomentOperator(moments), np.append(np.zeros(len(moments)), 1.0)
    problem = Problem(operator, target, prior, divergence)
    dual = DualObjective(
        problem,
        scale=np.where(target, 1.0, size or 1.0),
        stepper=lambda weights, _, rhs, __: Cholesky(operator.gram(weights))(rhs),
    )

    def should_stop(point: Point) -> bool:
        return -point.value > ceiling or _overhang(point, divergence) < 1e-10

    outcome = minimize(dual, dual.warm_start(guess), 1e-11, 60, should_stop)
    point = outcome.point
    overhang = _overhang(point, divergence)
    if outcome.converged and overhang >= 1e-10:
        return Tilt(operator, point.position, point.state.x, prior * point.state.rate, -point.value)
    least = -1e-9 if edge else 1e-10
    return (
        None if -point.value > ceiling or overhang < least else _safeguarded_tilt(problem, operator)
    )


def _overhang(point: Point, divergence: Divergence) -> float:
    """How far the moments reach past the plane through zero that the multipliers define.

    If it is negative, all lie on one side, so that zero is outside their convex hull.
    """
    slopes, level = point.state.shifted, point.position[-1] - divergence.origin
    most, least = slopes.max() - level, slopes.min() - level
    return most / -least if least < -1e-3 else 1.0


def _safeguarded_tilt(problem: Problem, operator: MomentOperator) -> Tilt | None:
    """By the full solver, which copes with zero on the edge of the hull and with steep gammas."""
    try:
        solution = solve(problem.replace(operator=DenseOperator(operator.toarray())))
    except (InfeasibleError, ConvergenceError):
        return None
    divergence, prior, probabilities = problem.divergence, problem.prior, solution.x
    if np.isinf(distance := divergence(probabilities, prior)):
        return None
    positive, rates = probabilities > 0, np.zeros_like(prior)
    rates[positive] = prior[positive] / divergence.curvature((probabilities / prior)[positive])
    return Tilt(operator, solution.multipliers, probabilities, rates, distance)


def gel_criterion(distance: float, divergence: Divergence) -> tuple[float, float]:
    """The distance if the probabilities need not sum to 1, and what the multipliers shrink by.

    That is the criterion of generalised empirical likelihood. Within the Cressie-Read family it
    has the same probabilities but for a factor. Any other divergence keeps its total.
    """
    distance = max(distance, 0.0)
    if not isinstance(divergence, CressieRead) or np.isinf(distance):
        return distance, 1.0
    gamma = divergence.gamma
    excess = gamma * (gamma + 1) * distance
    rate = distance * (np.log1p(excess) / excess if excess else 1.0)
    exponent = (gamma + 1) * rate
    return float(rate * (-np.expm1(-exponent) / exponent if exponent else 1.0)), 1 + excess
