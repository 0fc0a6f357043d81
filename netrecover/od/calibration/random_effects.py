"""The ways in which a prior matrix goes wrong: random effects that many pairs share."""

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
_MAX_DOUBT = 2.0  # little trust in a pair frees its own error, and not its share in the others'
_HOLE = 1.5  # in logs: a cell below a fifth of its gravity value may be a gap in the survey


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """An effect's log error is `features @ loadings[name] @ z`, for independent normal `z`."""

    features: sp.csr_array
    loadings: dict[str, sp.csr_array]

    def column(self, name: str) -> Array:
        """The log error when all the factors of an effect are 1."""
        return self.features @ self.loadings[name].sum(axis=1)

    def root(self, deviations: dict[str, float], trips: Array) -> sp.csr_array:
        """`F` such that `F F'` is the covariance that effects of these sizes give the trips."""
        loadings = sp.hstack([deviations[name] * part for name, part in self.loadings.items()])
        return sp.csr_array(self.features.multiply(trips[:, None]) @ loadings)


def find_effects(problem: OdProblem, doubt: Array) -> RandomEffects:
    """The effects on this prior. `doubt` scales each pair's log error; zero spares it.

    Classes of vehicles share every effect but the level, and have some more of their own.
    """
    demand, prior = problem.demand, problem.prior
    live = (prior > 0) & demand.routed
    between = live & ~demand.intrazonal
    districts = find_districts(problem.routes.base, demand.trip_ends(prior * between).sum(axis=0))
    classes = np.split(np.arange(prior.size), demand.class_of[-1] + 1)
    parts = [_of_class(problem, rows, between[rows], districts) for rows in classes]
    features = sp.block_diag([part.features for part in parts], "csr")

    def stacked(name: str) -> list[sp.csr_array]:
        return [part.loadings[name] for part in parts]

    loadings = {name: sp.vstack(stacked(name), "csr") for name in parts[0].loadings}
    loadings["level"] = sp.block_diag(stacked("level"), "csr")
    if len(parts) > 1:
        ends = [sp.block_diag(stacked(name)) for name in ("origins", "destinations")]
        loadings["zones by class"] = sp.hstack(ends, "csr")
        loadings["trip length by class"] = sp.block_diag(stacked("trip length"), "csr")
    features = sp.csr_array(features.multiply((np.minimum(doubt, _MAX_DOUBT) * live)[:, None]))
    features.eliminate_zeros()
    return RandomEffects(features, loadings)


def _of_class(
    problem: OdProblem, rows: Positions, between: Mask, districts: list[Positions]
) -> RandomEffects:
    demand, prior = problem.demand, problem.prior[rows]
    zones, (origin, destination) = len(demand.zones), (end[rows] for end in demand.ends)
    leaving, arriving = np.array(
        [np.bincount(end, prior * between, zones) for end in (origin, destination)], float
    )
    spline_basis, knots = _length_spline(demand.lengths[rows], prior, between)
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
    if problem.given_prior is not None:
        residuals = _gravity_residuals(sp.hstack(list(blocks.values()), "csr"), prior, between)
        blocks["residuals"] = sp.csr_array(
            _residual_features(residuals, between, origin, destination, zones)
        )
        parts["lumpiness"] = "residuals", np.array([[1.0], [1], [0], [0]])
        for column, name in enumerate(["spikes", "holes", "imbalance of pairs"], 1):
            parts[name] = "residuals", np.eye(4)[:, [column]]

    widths = [block.shape[1] for block in blocks.values()]
    starts = dict(zip(blocks, np.cumsum([0, *widths]), strict=False))
    loadings = {
        name: sp.eye_array(sum(widths), part.shape[0], k=-starts[block]) @ sp.csr_array(part)
        for name, (block, part) in parts.items()
    }
    return RandomEffects(sp.hstack(list(blocks.values()), "csr"), loadings)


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
        return sp.csr_array((lengths.size, _KNOTS)), np.zeros(_KNOTS)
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
    if not between.any():
        return residuals
    logs = np.log(prior[between] / prior[between].mean())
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


def _residual_features(
    residuals: Array, between: Mask, origin: Positions, destination: Positions, zones: int
) -> Array:
    """Of a log residual: its negative and positive parts, a fill for holes, and its asymmetry."""
    rows = np.flatnonzero(between)
    numbered = sp.csr_array((rows + 1, (origin[rows], destination[rows])), shape=(zones, zones))
    back = numbered[destination, origin] - 1
    one_way = np.where(between & (back >= 0), (residuals - residuals[back]) / 2, 0.0)
    holes = -residuals * np.clip(-residuals - _HOLE, 0, 1)
    return np.column_stack(
        [np.minimum(residuals, 0) + holes, np.maximum(residuals, 0), holes, one_way]
    )
