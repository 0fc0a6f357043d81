"""The last step of an estimate: the divergence fit, repeated while its trips change the routes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from netrecover.arrays import Array
from netrecover.divergence import Divergence
from netrecover.errors import ConvergenceError, InfeasibleError
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solve import solve
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.priors.cell_rules import Cells
from netrecover.od.problem import Study
from netrecover.od.route_set_expansion import Blend, loosened, solve_closely, widen
from netrecover.od.sensitivity import Response, respond
from netrecover.routing.routing import Routing

if TYPE_CHECKING:
    from netrecover.od.calibration.calibrate import Calibration

SETTLED = 0.01
_MAX_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class Setup:
    """All that an estimate needs but a divergence. Exact counts have no `calibration`."""

    study: Study
    evidence: Measurements
    prior: Array
    cells: Cells = Cells()  # noqa: RUF009 (it is immutable)
    calibration: Calibration | None = None
    notes: tuple[str, ...] = ()

    @property
    def dispersion(self) -> float | None:
        """The prior's variance per unit of trips, if it was learned."""
        return None if self.calibration is None else self.calibration.dispersion

    def problem(self, response: Response, divergence: Divergence) -> Problem:
        """The divergence fit, for measurements that respond in this way."""
        evidence, learned, cells = self.evidence, self.calibration, self.cells
        problem = Problem(
            response.operator,
            evidence.count - response.offset,
            self.prior,
            divergence,
            spread=cells.doubt,
            floor=cells.floor,
            ceiling=cells.ceiling,
        )
        if (evidence.lower > 0).any() or np.isfinite(evidence.upper).any():
            lower, upper = np.fmax(evidence.lower, -np.inf), np.fmin(evidence.upper, np.inf)
            problem = problem.replace(lower=lower, upper=upper)
        if learned is None:
            return problem
        spread = learned.scatter / learned.dispersion
        return problem.replace(
            target=np.where(learned.broken, np.nan, problem.target) - learned.detours,
            prior=learned.prior,
            variance=np.where(evidence.sd == 0, 0.0, learned.noise / learned.dispersion),
            spread=None if np.allclose(spread, 1) else spread,
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """A solved problem.

    Attributes
    ----------
    response
        That of the measurements, on the routes on which the problem was posed.
    assignment
        The routes that the solution's trips take.
    change
        The share by which the readings on those routes differ from what the fit foresaw.
    """

    problem: Problem
    solution: Solution
    response: Response
    assignment: Routing
    change: float = 0.0


def fit_trips(
    setup: Setup, divergence: Divergence, response: Response, start: Solution | Array | None
) -> Fit:
    """Fit, starting from this response; then re-route and refit until little moves."""
    study, evidence = setup.study, setup.evidence
    if isinstance(response.routing, Blend):
        return _fit_on_wider_routes(setup, setup.problem(response, divergence), response)
    fit = None
    for rounds in range(1, _MAX_ROUNDS + 1):
        problem = setup.problem(response, divergence)
        try:
            solution = solve(problem, start, evidence.labels)
        except (InfeasibleError, ConvergenceError):
            if fit is not None:
                break  # the new routes cannot meet the exact counts, which the last ones did
            if not (study.congested and evidence.hard[evidence.on_roads].any()):
                raise
            return _fit_on_wider_routes(setup, problem, response)
        if not study.congested:
            return Fit(problem, solution, response, response.routing)
        fit, start = _reassigned(setup, problem, solution, response), solution
        if fit.change < (SETTLED / 10 if evidence.hard[evidence.on_roads].any() else SETTLED):
            break
        assert response.trips is not None
        trips = response.trips + (solution.x - response.trips) / rounds**0.5
        response = response_at(setup, study.assign(trips, fit.assignment), trips)
    assert fit is not None
    return fit


def _fit_on_wider_routes(setup: Setup, problem: Problem, response: Response) -> Fit:
    evidence = setup.evidence
    try:
        if not isinstance(response.routing, Blend):  # as it is in a refit
            response = respond(evidence, widen(problem, evidence, response.routing))
            problem = setup.problem(response, problem.divergence)
        solution = solve_closely(problem, evidence.labels)
    except InfeasibleError as error:
        message = f"{error} This is on routes near the equilibrium, which may not be the real ones."
        raise InfeasibleError(message, error.rows, error.shortfall, error.certificate) from None
    # The last digits of the counts may conflict, which would stop the fits that score this one.
    return _reassigned(setup, loosened(problem), solution, response)


def _reassigned(setup: Setup, problem: Problem, solution: Solution, response: Response) -> Fit:
    evidence, start = setup.evidence, response.routing
    assignment = setup.study.assign(
        solution.x, start.parts[0] if isinstance(start, Blend) else start
    )
    foreseen = solution.fitted + response.offset
    moved = abs(evidence.operator(assignment).forward(solution.x) - foreseen)[evidence.on_roads]
    change = float(moved.sum() / (abs(foreseen[evidence.on_roads]).sum() or 1.0))
    return Fit(problem, solution, response, assignment, change)


def response_at(setup: Setup, routing: Routing, trips: Array) -> Response:
    """The response near `trips`. What must be met is met on the routes as they are."""
    shifting = trips if setup.study.congested else None
    return respond(setup.evidence, routing, shifting, rigid=setup.evidence.hard)
