"""The Newton iteration says why it stopped."""

import numpy as np
import pytest

from netrecover.inverse.solver.newton import Objective, Point, StallMonitor, minimize


class Bowl(Objective):
    """x^2 / 2, with steps that are `reach` times Newton's."""

    def __init__(self, reach):
        self.reach = reach

    def evaluate(self, position):
        return Point(position, position @ position / 2, position, abs(position).max())

    def direction(self, point):
        return -self.reach * point.gradient


@pytest.mark.parametrize(
    ("reach", "options", "status", "steps"),
    [
        (1.0, {}, "converged", 1),
        (0.5, {"max_iter": 3}, "max_iter", 3),
        (0.5, {"give_up": lambda point: point.error < 0.3}, "gave_up", 2),
        (0.01, {"stall": StallMonitor(5)}, "stalled", 5),
        (np.nan, {}, "no_descent", 1),
    ],
)
def test_status(reach, options, status, steps):
    outcome = minimize(Bowl(reach), np.ones(1), **options)
    assert (outcome.status, outcome.steps) == (status, steps)
    assert outcome.converged == (status == "converged")


def test_patience_is_short_once_the_error_is_acceptable():
    monitor = StallMonitor(10, acceptable=1e-8)
    errors = [1, 1, 1, 1, 1e-9, 1e-9, 1e-9]
    assert [monitor.stalled(error) for error in errors] == [False] * 6 + [True]
