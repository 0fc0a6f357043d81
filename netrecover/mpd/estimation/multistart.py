"""Finding the lowest point of a profile, which may have several minima and infinite stretches."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError, InfeasibleError, NetrecoverError
from netrecover.inverse.solver.newton import Outcome, Point, minimize
from netrecover.labels import show
from netrecover.mpd.estimation.profile import Profile, ProfilePoint, moment_growth

_TOLERANCE = 1e-6  # in standard errors
_RUNAWAY = 1e3  # the moments have grown by about this factor
_LARGE_DISTANCE = 0.15  # above this a few units carry the fit, and a lower minimum is likely


def search(profile: Profile, starts: list[Array]) -> ProfilePoint:
    """The lowest of the minima that the `starts` lead to, or in a small sample, any start."""
    found: list[ProfilePoint] = []
    errors: list[NetrecoverError] = []

    def descend_from(positions: list[Array]) -> float:
        for position in positions:
            try:
                found.append(descend(profile, position))
            except (ConvergenceError, InfeasibleError) as error:
                errors.append(error)
        return min((estimate.tilt.distance for estimate in found), default=np.inf)

    if (least := descend_from(starts)) > _LARGE_DISTANCE and profile.free.size:
        descend_from(_promising(profile, starts[0], 3 * least))
    if not found:
        raise errors[0]
    return min(found, key=lambda estimate: estimate.tilt.distance)


def _promising(profile: Profile, through: Array, ceiling: float) -> list[Array]:
    """The lowest few of the model's scattered positions."""
    scattered = profile.model.trial_positions(through, profile.free)
    values = np.array([profile.evaluate(at, ceiling=ceiling).value for at in scattered])
    return [scattered[j] for j in np.argsort(values)[:3] if values[j] < np.inf]


def descend(profile: Profile, start: Array) -> ProfilePoint:
    """The minimum that `start` leads to."""
    outcome = _run(profile, start, start)
    if outcome.point.state is None:
        outcome = _run(profile, _inside_hull(profile, start), start)
    if _has_run_off(outcome.point, start):
        # Far out the profile is the same in opposite directions, so a slope that falls
        # towards infinity goes on falling on the way back from the other side.
        away = outcome.point.position - start
        beyond = start - away * 0.9 * _RUNAWAY * moment_growth(start) / moment_growth(away)
        if profile.evaluate(beyond).value < outcome.point.value:
            outcome = _run(profile, beyond, start)
    point, prior = outcome.point, profile.units.prior
    if profile.restricted and (_has_run_off(point, start) or point.state.tilt.is_at_edge(prior)):
        # A test needs only the least value, which in these places has no level slope.
        return point.state
    if _has_run_off(point, start):
        name = profile.model.fastest(point.position - start)
        raise ConvergenceError(
            f"At {profile.divergence} the estimate of {show(name)} runs off towards infinity, "
            "so the moments do not pin it down. With weak instruments, use "
            "weak_instrument_interval or combine_mpd."
        )
    advice = "The sample may be too small for the moments: try fewer, or adjusted=True."
    return outcome.require(f"The fit at {profile.divergence}", advice).state


def _run(profile: Profile, position: Array, start: Array, tolerance: float = _TOLERANCE) -> Outcome:
    values: list[float] = []

    def should_stop(at: Point) -> bool:
        if at.state is None or _has_run_off(at, start):
            return True
        # Against the edge of the convex hull the steps shrink to nothing, each at great cost.
        values.append(at.value)
        slowed = len(values) > 2 and values[-2] - at.value < 1e-5
        if slowed and profile.restricted and at.state.tilt.is_at_edge(profile.units.prior):
            return True
        return len(values) > 5 and values[-6] - at.value < 1e-3 * at.error**2 / profile.units.size

    return minimize(profile, position, tolerance, give_up=should_stop)


def _inside_hull(profile: Profile, start: Array) -> Array:
    """A position with a finite value, by way of adjusted profiles, which are always finite."""
    position = start
    for adjustment in (1.0, 0.1, 0.01, 1e-3) if profile.free.size else ():
        eased = replace(profile, units=profile.units.adjusted(adjustment), guess=None)
        position = _run(eased, position, start, 1e-4).point.position
        if profile.evaluate(position).state is not None:
            return position
    raise InfeasibleError(
        f"No parameters were found at which probabilities on the {profile.units.kind} meet all "
        "moments. The moments conflict, or the sample is too small for so many. Use fewer, or "
        "adjusted=True."
    )


def _has_run_off(point: Point, start: Array) -> bool:
    return moment_growth(point.position - start) > _RUNAWAY * moment_growth(start)
