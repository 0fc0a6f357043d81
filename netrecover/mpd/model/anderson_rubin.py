"""The robust Anderson-Rubin statistic, whose distribution does not rest on strong instruments."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.variables import DenseVariables


class AndersonRubin:
    """Tests that a combination of `variables` is uncorrelated with the excluded instruments.

    The controls are partialled out of both. The statistic is `g' inv(V) g`, where `g` is the mean
    moment and `V` its covariance under the hypothesis. It ignores the combination's length.

    Attributes
    ----------
    means
        Variables by instruments.
    covariances
        Of the means: variables by instruments by variables by instruments.
    """

    def __init__(self, variables: Array, instruments: Instruments) -> None:
        units, scores = instruments.units, [instruments.scores(row) for row in variables]
        shape, ones = (len(variables), len(instruments.excluded)), np.ones(len(units.shares))
        self.means = np.array([score.sums(ones) for score in scores])
        if units.correlation:
            stacked = DenseVariables(np.vstack([score.take() for score in scores]))
            covariances = units.covariance(stacked).total
        else:
            covariances = np.block([[a.products(b, ones) for b in scores] for a in scores])
        self.covariances = units.overlap * covariances.reshape(shape * 2)

    def __call__(self, combinations: Array) -> Array:
        """The statistic of one combination, or of each row of a matrix."""
        means = combinations @ self.means
        pairs = combinations[..., :, None] * combinations[..., None, :]
        covariance = np.tensordot(pairs, self.covariances, ([-2, -1], [0, 2]))
        ridge = 1e-13 * np.trace(covariance, axis1=-2, axis2=-1) + 1e-300
        covariance += ridge[..., None, None] * np.eye(means.shape[-1])
        return np.vecdot(means, np.linalg.solve(covariance, means[..., None])[..., 0])
