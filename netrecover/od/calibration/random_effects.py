"""The ways in which a prior matrix goes wrong, as patterns of log error that many pairs share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.positive_definite import conjugate_gradients
from netrecover.od.measurements.places import picker
from netrecover.od.priors.districts import find_districts
from netrecover.od.problem import OdProblem

_KNOTS = 7
_HOLE = 1.5  # in logs: a cell below a fifth of its gravity value may be a gap in the survey

# The size of each pattern, as a standard deviation of log error, before any count is seen: that
# expected in a user's prior; that in a gravity prior of our own; and the most that is credible.
# The last keeps a pattern from running away on pairs that the counts hardly see.
EXPECTED = {
    "level": (0.2, 1.0, np.inf),
    "origins": (0.1, 0.2, 1.5),
    "destinations": (0.1, 0.2, 1.5),
    "zones": (0.05, 0.6, 1.5),
    "districts": (0.04, 0.2, 1.0),
    "movements between districts": (0.04, 0.15, 1.0),
    "trip length": (0.08, 0.2, 0.3),
    "zone sizes": (0.04, 0.1, 0.5),
    "imbalance of zones": (0.15, 0.15, 0.5),
    "lumpiness": (0.2, 0.0, 1.0),
    "spikes": (0.1, 0.0, 1.0),
    "holes": (0.2, 0.0, 1.0),
    "imbalance of pairs": (0.1, 0.0, 1.0),
}


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """A pattern's log error is `features @ loadings[name] @ z`, for independent normal `z`."""

    features: sp.csr_array
    loadings: dict[str, sp.csr_array]

    @classmethod
    def none(cls, pairs: int) -> RandomEffects:
        return cls(sp.csr_array((pairs, 0)), {})

    def column(self, name: str) -> Array:
        """The log error per unit of a pattern that has a single factor."""
        return self.features @ self.loadings[name].toarray()[:, 0]

    def root(self, deviations: dict[str, float], trips: Array) -> sp.csr_array | None:
        """`F` such that `F F'` is the covariance that patterns of these sizes give the trips."""
        if not self.loadings:
            return None
        loadings = sp.hstack([deviations[name] * part for name, part in self.loadings.items()])
        return sp.csr_array(self.features.multiply(trips[:, None]) @ loadings)


def find_patterns(problem: OdProblem, prior: Array, doubt: Array) -> RandomEffects:
    """The patterns of this prior. `doubt` scales each pair's log error; zero spares it."""
    zones, (origin, destination) = len(problem.demand.zones), problem.demand.ends
    live = (prior > 0) & problem.demand.routed
    between = live & ~problem.demand.intrazonal
    leaving, arriving = problem.demand.trip_ends(prior * between)
    districts = find_districts(problem.routes.base, leaving + arriving)
    spline_basis, knots = _length_spline(problem.demand.lengths, prior, between)
    blocks = {
        "ends": sp.hstack([picker(origin, zones), picker(destination, zones)], format="csr"),
        "spline_basis": spline_basis,
    }
    parts = {name: ("ends", loading) for name, loading in _of_zones(leaving, arriving).items()}
    parts["trip length"] = "spline_basis", _length_loadings(knots)
    if districts:
        blocks["movements"], movements = _movements(districts[:3], origin, destination)
        members = sp.hstack([picker(level, level.max() + 1) for level in districts])
        ends = sp.kron(np.array([[1.0, 1, 0], [1, 0, 1]]), members) / np.sqrt(2 * len(districts))
        parts["districts"] = "ends", ends
        parts["movements between districts"] = "movements", movements
    if problem.given_prior is not None and not len(problem.demand.classes):
        residuals = _gravity_residuals(
            sp.hstack(list(blocks.values()), format="csr"), prior, between
        )
        blocks["residuals"] = sp.csr_array(_residual_features(residuals, prior, between, problem))
        parts["lumpiness"] = "residuals", np.array([[1.0], [1], [0], [0]])
        for column, name in enumerate(["spikes", "holes", "imbalance of pairs"], 1):
            parts[name] = "residuals", np.eye(4)[:, [column]]

    features = sp.hstack(list(blocks.values()), format="csr").multiply((doubt * live)[:, None])
    widths = [block.shape[1] for block in blocks.values()]
    starts = dict(zip(blocks, np.cumsum([0, *widths]), strict=False))
    loadings = {
        name: sp.eye_array(sum(widths), part.shape[0], k=-starts[block]) @ sp.csr_array(part)
        for name, (block, part) in parts.items()
    }
    return RandomEffects(sp.csr_array(features), loadings)


def _of_zones(leaving: Array, arriving: Array) -> dict[str, sp.csr_array | Array]:
    """Loadings on the origins and then the destinations."""
    same, nothing = sp.eye_array(leaving.size), sp.csr_array((leaving.size,) * 2)
    sizes = [_centred(np.log(np.where(e > 0, e, 1.0)), e) for e in (leaving, arriving)]
    imbalance = (arriving - leaving) / np.where(leaving + arriving > 0, leaving + arriving, 1.0)
    return {
        "level": np.full((2 * leaving.size, 1), 0.5),
        "origins": sp.vstack([same, nothing]),
        "destinations": sp.vstack([nothing, same]),
        "zones": sp.vstack([same, same]),
        "zone sizes": np.concatenate(sizes)[:, None],
        "imbalance of zones": np.append(imbalance, -imbalance)[:, None],
    }


def _centred(values: Array, weights: Array) -> Array:
    """Values less their weighted mean, and zero where they have no weight."""
    mean = values @ weights / weights.sum() if weights.any() else 0.0
    return np.where(weights > 0, values - mean, 0.0)


def _length_spline(lengths: Array, prior: Array, between: Mask) -> tuple[sp.csr_array, Array]:
    """Each pair's weights on the two nearest of some log lengths, and those, from their median."""
    usable = between & (lengths > 0)
    if not usable.any():
        return sp.csr_array((lengths.size, 1)), np.zeros(1)
    logs = np.log(lengths[usable])
    low, middle, high = np.quantile(
        logs, [0.005, 0.5, 0.998], weights=prior[usable], method="inverted_cdf"
    )
    knots = np.linspace(low, max(high, low + 0.01), _KNOTS)
    place = np.interp(np.log(np.maximum(lengths, np.exp(low))), knots, np.arange(_KNOTS))
    below = np.minimum(place.astype(int), _KNOTS - 2)
    rest = (place - below)[:, None]
    spline_basis = picker(below, _KNOTS).multiply(1 - rest) + picker(below + 1, _KNOTS).multiply(
        rest
    )
    return sp.csr_array(spline_basis), knots - middle


def _length_loadings(knots: Array) -> Array:
    """A power of the length, an exponential in it, and some freedom to bend."""
    bends = np.exp(-np.square(knots[:, None] - knots) / 0.5)
    return np.column_stack([knots, np.minimum(np.expm1(knots), 5.0), 0.3 * bends])


def _movements(
    districts: list[Positions], origin: Positions, destination: Positions
) -> tuple[sp.csr_array, sp.csr_array]:
    """Each pair's movement between the finest districts, and the coarser ones that hold those."""
    finest = districts[-1]
    count = finest.max() + 1
    examples = np.unique(finest, return_index=True)[1]
    members = [picker(level[examples], level.max() + 1) for level in districts]
    loadings = sp.hstack([sp.kron(each, each) for each in members]) / np.sqrt(len(members))
    return picker(finest[origin] * count + finest[destination], count**2), loadings


def _gravity_residuals(design: sp.csr_array, prior: Array, between: Mask) -> Array:
    """How far each cell's log stands from a gravity model that is fitted to the prior itself."""
    residuals, design = np.zeros(prior.size), design[between]
    logs = np.log(prior[between] / prior.mean())
    weights = np.ones(logs.size)
    for _ in range(4):
        fitted = _regression(design, logs, weights)
        # Large cells matter most, but their own values would favour those that err upwards.
        weights = np.exp((fitted - fitted.max()) / 2)
        weights /= 1 + np.square((logs - fitted) / _HOLE) ** 2
    residuals[between] = np.clip(logs - fitted, -5, 5)
    return residuals


def _regression(design: sp.csr_array, values: Array, weights: Array) -> Array:
    normal = design.T @ design.multiply(weights[:, None])
    ridge = 1e-6 * normal.diagonal() + 1e-12
    coefficients, *_ = conjugate_gradients(
        lambda v: normal @ v + ridge * v,
        design.T @ (weights * values),
        lambda v: v / (1e6 * ridge),
        1e-10,
        500,
    )
    return design @ coefficients


def _residual_features(residuals: Array, prior: Array, between: Mask, problem: OdProblem) -> Array:
    """Of a log residual: its negative and positive parts, a fill for holes, and its asymmetry."""
    zones, (origin, destination) = len(problem.demand.zones), problem.demand.ends
    rows = np.flatnonzero(between)
    numbered = sp.csr_array((rows + 1, (origin[rows], destination[rows])), shape=(zones, zones))
    back = numbered[destination, origin] - 1
    one_way = np.where(between & (back >= 0), (residuals - residuals[back]) / 2, 0.0)
    holes = -residuals * np.clip(-residuals - _HOLE, 0, 1)
    return np.column_stack(
        [np.minimum(residuals, 0) + holes, np.maximum(residuals, 0), holes, one_way]
    )
