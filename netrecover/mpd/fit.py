"""Minimum power divergence estimation."""

from __future__ import annotations

import networkx as nx
import numpy as np
import pandas as pd

from netrecover.aliases import MatrixLike, VectorLike
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import fit_or_choose
from netrecover.mpd.coefficients import check_flags, one_of
from netrecover.mpd.estimation.profile import Profile
from netrecover.mpd.fitted import COV_TYPES, CovType
from netrecover.mpd.model.build_model import (
    Context,
    FamilyName,
    ModelLike,
    ModelOptions,
    formula_context,
    read_model,
)
from netrecover.mpd.model.function import Moments
from netrecover.mpd.model.panel import PanelColumns
from netrecover.mpd.model.sampling_units import Clusters, PerRow
from netrecover.mpd.result import MpdFit, solve_profile

GAMMAS = (-1.0, -0.5, 0.0, 1.0)


def fit_mpd(
    model: ModelLike,
    data: object = None,
    divergence: DivergenceLike = -1,
    weights: PerRow | None = None,
    clusters: Clusters | None = None,
    *,
    family: FamilyName = "linear",
    panel: PanelColumns | None = None,
    dependence: nx.Graph | None = None,
    radius: int | None = None,
    cov_type: CovType = "jackknife",
    adjusted: bool = False,
    context: Context = 0,
    instruments: MatrixLike | None = None,
    start: VectorLike | None = None,
    jacobian: Moments | None = None,
    blocks: int | None = None,
    smoothing: int | None = None,
) -> MpdFit:
    """Find the parameters whose moments hold under the least change in the rows' probabilities.

    Parameters
    ----------
    model
        A formula such as `"y ~ x + [w ~ z1 + z2] | firm + year"`, which is Python code; or an array
        of outcomes; or a function `moments(params, data)` that returns rows by moments.
    data
        The formula's table; or the array of regressors, to which no intercept is added; or
        whatever the function takes. Rows with a missing value are dropped and reported.
    divergence
        A gamma, a name or a divergence. "auto" takes the gamma with the least estimated risk.
    weights
        The rows' reference probabilities, up to a factor: a column's name or a value per row.
        Inference treats them as sampling weights.
    clusters
        A column's name or a label per row, or a list of these to cluster in several ways. Rows
        that share a cluster may depend on each other.
    family
        "poisson" has the mean `exp(x b)`, and "logit" the mean `1 / (1 + exp(-x b))`.
    panel
        The columns of unit and time, along which a formula's `lag`, `diff` and `gmm_lags` run. By
        default, the levels of a two-level index. One name is the time of a single series.
    dependence
        A graph whose nodes are the rows' labels, or a panel's units. Rows within `radius` links of
        each other may depend on each other.
    radius
        By default 2; more where neighbourhoods stay small, and 1 where they are very large.
    cov_type
        "jackknife" leaves out each row or cluster in turn. "asymptotic" is the sandwich with no
        small-sample factor, which is too small under leverage or with many moments.
    instruments
        With arrays, all the instruments, exogenous regressors included. By default, the regressors.
    start
        With a function, a first guess of the parameters. A dict or a Series names them.
    jacobian
        With a function, `jacobian(params, data)` as rows by moments by parameters. By default,
        central differences.
    blocks
        For rows in time order: the length of the consecutive blocks to treat as clusters.
    smoothing
        For rows in time order: the number of lags over which each moment is summed.
    adjusted
        Add the artificial observation of adjusted empirical likelihood, so that a fit exists even
        where no probabilities on the real rows meet the moments.
    context
        The variables and functions that a formula may use besides the data, as in formulaic: a
        mapping, or how many frames above the caller to look.

    Raises
    ------
    InputError
        If the input is malformed or the model is not identified.
    InfeasibleError
        If no probabilities meet the moments.
    ConvergenceError
        If the estimate runs off towards infinity.

    Examples
    --------
    >>> import netrecover as nr
    >>> data = {"y": [4, 12, 8, 16, 8, 21], "x": [2, 5, 3, 8, 4, 9], "z": [0, 1, 0, 1, 0, 1]}
    >>> nr.fit_mpd("y ~ [x ~ z]", data).params.round(2).to_dict()
    {'Intercept': -0.03, 'x': 2.23}
    """
    if pd.api.types.is_list_like(divergence):
        raise InputError("The third argument is the divergence. Pass instruments as instruments=.")
    options = ModelOptions(weights=weights, clusters=clusters, blocks=blocks, smoothing=smoothing)
    options |= ModelOptions(instruments=instruments, start=start, jacobian=jacobian)
    options |= ModelOptions(family=family, panel=panel, dependence=dependence, radius=radius)
    cov_type = one_of(cov_type, "cov_type", *COV_TYPES)
    check_flags(adjusted=adjusted)
    with one_blas_thread:
        read = read_model(model, data, formula_context(model, context), options)
        units = read.units.adjusted() if adjusted else read.units

        def fit(divergence: Divergence) -> MpdFit:
            return solve_profile(
                Profile(read, units, divergence, np.eye(read.basis.shape[1])), cov_type
            )

        return fit_or_choose(fit, divergence, default=-1.0, gammas=GAMMAS)
