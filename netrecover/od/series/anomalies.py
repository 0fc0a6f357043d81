"""The times and pairs that depart most from the usual."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netrecover.arrays import Array, Positions
from netrecover.errors import InputError
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.od.series.learning import volatility_of
from netrecover.od.series.loads import distances, pieces, spread_evenly

_ALIKE = 7
_REFERENCE_TIMES = 2048
_LONGEST_EVENT = 24
_PAIRS_PER_TIME = 3
_SAMPLE = 256
_DEEPEST = 3


class Departures(NamedTuple):
    """Times and pairs, the times like each, the pair's change, and that in standard deviations."""

    times: Positions
    pairs: Positions
    alike: Positions
    sizes: Array
    scores: Array


def _alike_times(loads: Array) -> Positions:
    """For each time, the other times whose loads are most like its own."""
    rows, others = np.arange(len(loads)), spread_evenly(len(loads), _REFERENCE_TIMES)
    # Logarithms keep a burst on a few links from deciding, and times nearby may share the burst.
    logs = np.log1p(loads / (0.1 * loads.mean(axis=0) + 1e-300)) ** 2
    apart = distances(logs, logs[others])
    apart[abs(rows[:, None] - others) <= min(len(loads) // 10, _LONGEST_EVENT)] = np.inf
    return others[np.argsort(apart, axis=1)[:, : min(_ALIKE, max(len(loads) // 4, 1))]]


def find_departures(operator: BatchOperator, loads: Array, flows: Array, most: int) -> Departures:
    """The single flows that best explain how the loads depart from those of like times.

    This is matching pursuit with the flows' routes as the dictionary, after the loads are whitened
    by their own covariance. `flows` are the mean ones.
    """
    none = Departures(
        np.zeros(0, np.intp),
        np.zeros(0, np.intp),
        np.zeros((0, 1), np.intp),
        np.zeros(0),
        np.zeros(0),
    )
    if operator.matrix is None:
        raise InputError(f"{loads.shape[1]:,} measurements are too many to look for anomalies in.")
    if len(loads) < 2 or not loads.any():
        return none
    rows, unit = np.arange(len(loads)), loads.max()
    loads, flows = loads / unit, flows / unit
    alike = _alike_times(loads)
    runs = pieces(len(loads), operator.shape[1])
    like = np.vstack([np.median(loads[alike[run]], axis=1) for run in runs])
    levels = like.sum(axis=1, keepdims=True) / loads.mean(axis=0).sum() + 0.02
    scales = levels**0.75  # by Taylor's law, quiet times vary less
    residuals = (loads - like) / scales
    # The median of consistent loads need not be consistent, which the noise allows for.
    noise = 1e-2 * np.mean(np.minimum(residuals**2, np.quantile(residuals**2, 0.9, axis=0)), axis=0)
    sample = spread_evenly(len(loads), _REFERENCE_TIMES)
    differences, exact = (loads - loads[alike[:, 0]])[sample], np.zeros((noise.size, noise.size))
    volatility = volatility_of(operator, differences, flows, exact, np.ones(noise.size, bool))
    variances = np.append(flows**1.5, [0.0, 0.0]) if volatility is None else volatility.variances
    mean = operator.forward(flows)
    covariance = operator.gram(variances[:-2]) + variances[-2] * np.outer(mean, mean)
    if volatility is not None and volatility.covariance.noise_shape.any():
        noise = noise + 2 * variances[-1] * mean**2
    covariance += np.diag(noise + 1e-2 * covariance.diagonal() + 1e-30)
    precision = Cholesky(covariance).inverse()
    finite = np.sqrt(np.maximum(operator.quadratic_forms(precision), 0))
    norms = np.where((finite > 0) & (flows > 0), finite, np.inf)

    def fits(some: Array) -> Array:
        return operator.adjoint(some @ precision) / norms

    usual = np.quantile(abs(fits(residuals[spread_evenly(len(loads), _SAMPLE)])), 0.68, axis=0)
    usual = np.maximum(usual, np.average(usual, weights=flows)) + 1e-9 * norms.min()
    columns, found = operator.tosparse().T.tocsr(), []
    for run in runs:
        left = residuals[run]
        for _ in range(_PAIRS_PER_TIME):
            z = fits(left)
            # A flow cannot fall by much more than it usually is.
            step = np.maximum(z, -_DEEPEST * levels[run] / scales[run] * flows * finite)
            best = (step * (2 * z - step)).argmax(axis=1)
            top = step[np.arange(best.size), best]
            change = top / norms[best]
            found.append((rows[run], best, unit * change * scales[run, 0], top / usual[best]))
            left = left - columns[best].toarray() * change[:, None]
    times, pairs, sizes, scores = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-abs(scores), kind="stable")
    order = order[np.sort(np.unique((times * norms.size + pairs)[order], return_index=True)[1])]
    order = order[abs(scores[order]) > 1e-3][:most]
    return Departures(times[order], pairs[order], alike[times[order]], sizes[order], scores[order])
