"""The classical estimators of the same model, with the robust errors that other software gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.solver.newton import Objective, Point, minimize
from netrecover.mpd.inference.uncertainty import NullDistribution, Uncertainty
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.covariance import Covariance, is_positive
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.regression import RegressionModel
from netrecover.mpd.model.variables import Variables


@dataclass(frozen=True, eq=False)
class ClassicalEstimate:
    """A position with its sandwich covariance, and for two-step GMM, Hansen's J."""

    position: Array
    covariance: Covariance
    j: float = np.nan

    def uncertainty(self, model: MomentModel) -> Uncertainty:
        law = NullDistribution()
        return Uncertainty("asymptotic", model.basis, self.covariance, law, model.confined)


def two_stage_estimate(model: MomentModel) -> ClassicalEstimate:
    """Position zero, taken as GMM with equal weights on the orthonormal moments."""
    origin = np.zeros(model.basis.shape[1])
    return _estimate(model, origin, np.linalg.pinv(model.jacobian(origin)).astype(float))


def classical_estimates(model: MomentModel) -> dict[str, ClassicalEstimate]:
    """2SLS for a regression, LIML for a linear one, and two-step GMM where it exists."""
    found, first = {}, np.zeros(model.basis.shape[1])
    if isinstance(model, RegressionModel):
        found["2SLS"] = two_stage_estimate(model)
    if isinstance(model, LinearModel):
        found["LIML"] = _liml(model)
        first = _arellano_bond(model) if model.design.differenced else first
    covariance = model.units.covariance(_scores(model, first)).total
    if not model.overid_df:
        found["GMM"] = two_stage_estimate(model)
    elif is_positive(covariance):
        weigh = Cholesky(covariance)
        point = minimize(_Gmm(model, weigh), first, 1e-7, 500).require("Two-step GMM")
        found["GMM"] = _estimate(model, point.position, point.state, 2 * point.value)
    if not found:
        raise InputError("The moments' covariance is singular, so two-step GMM does not exist.")
    return found


def _scores(model: MomentModel, position: Array) -> Variables:
    return model.units.aggregate(model.moments(position)).times(model.units.shares)


def _estimate(
    model: MomentModel, position: Array, influence: Array, j: float = np.nan
) -> ClassicalEstimate:
    covariance = model.units.covariance(_scores(model, position)).mapped(influence)
    return ClassicalEstimate(position, covariance, j)


class _Gmm(Objective):
    """Half of Hansen's J, by Gauss-Newton steps. A point's state is its influence matrix."""

    def __init__(self, model: MomentModel, weigh: Cholesky) -> None:
        self.model, self.weigh = model, weigh
        self.weights = model.units.to_rows(model.units.shares)

    def evaluate(self, position: Array) -> Point:
        mean = self.model.moments(position).sums(self.weights)
        if not np.isfinite(mean).all():
            return Point(position, np.inf, np.zeros_like(position), np.inf)
        weighted = self.weigh(jacobian := self.model.jacobian(position))
        influence, gradient = Cholesky(jacobian.T @ weighted)(weighted.T), mean @ weighted
        error = np.sqrt(abs(gradient @ influence @ mean))
        return Point(position, mean @ self.weigh(mean) / 2, gradient, error, 1.0, influence)

    def direction(self, point: Point) -> Array:
        return -point.state @ self.model.moments(point.position).sums(self.weights)


def _liml(model: LinearModel) -> ClassicalEstimate:
    """The k-class estimate whose k is the least root of the variance ratio."""
    instruments, position = model.instruments, np.zeros(len(model.x))
    split, slopes = len(instruments.free), model.first_stage_slopes
    both = np.vstack([model.residuals, model.x[split:].take()])
    explained = np.vstack(
        [instruments.excluded.sums(model.residuals * instruments.weights), slopes]
    )
    total, explained = (both * instruments.weights) @ both.T, explained @ explained.T
    root = 0.0
    if model.overid_df and is_positive(total):
        root = scipy.linalg.eigh(explained, total, eigvals_only=True)[0]
    # With k = 1 / (1 - root), this is Y'(I - k M)Y.
    products, information = (explained - root * total) / (1 - root), np.eye(len(position))
    information[split:, split:] = products[1:, 1:]
    position[split:] = np.linalg.solve(products[1:, 1:], products[1:, 0])
    jacobian = model.jacobian(position) / model.units.to_rows(model.units.shares).sum() ** 2
    return _estimate(model, position, np.linalg.solve(information, jacobian.T))


def _arellano_bond(model: LinearModel) -> Array:
    """Their one-step estimate, whose weights suit the differences of independent errors."""
    assert model.design.panel is not None
    earlier, weights = model.design.panel.earlier(1), model.units.row_shares
    z, later = model.z.times(np.sqrt(weights)), np.flatnonzero(earlier >= 0)
    adjacent = z.take(later) @ z.take(earlier[later]).T
    weighted = Cholesky(2 * np.eye(len(z)) - adjacent - adjacent.T)(
        jacobian := model.z.products(model.x, weights)
    )
    mean = model.z.sums(model.residuals * weights)
    return Cholesky(jacobian.T @ weighted)(mean @ weighted)
