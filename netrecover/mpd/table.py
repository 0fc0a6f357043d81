"""Several estimates side by side, as journals print them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral

import numpy as np
import pandas as pd

from netrecover.divergence import DivergenceLike
from netrecover.errors import InputError
from netrecover.labels import as_index, show
from netrecover.mpd.coefficients import check_flags
from netrecover.mpd.fitted import ModelEstimate
from netrecover.mpd.inference.hypothesis import Names, choose
from netrecover.mpd.result import MpdFit
from netrecover.summary import Summary, format_value

_STARS = (0.1, 0.05, 0.01)
_NOT_SHOWN = ("Rows dropped", "Panel", "Moments")


def regression_table(
    fits: ModelEstimate | Iterable[ModelEstimate] | Mapping[str, ModelEstimate],
    gammas: Iterable[DivergenceLike] | None = None,
    *,
    baselines: bool = False,
    params: Names | None = None,
    digits: int = 3,
    stars: bool = True,
) -> Summary:
    """A column per fit: estimates over their standard errors, then the sample and its tests.

    It prints as text, and has `as_html()` and `as_latex()`.

    Parameters
    ----------
    fits
        Results of `fit_mpd` or `combine_mpd`, or a fit's `baseline`. A dict names the columns.
    gammas
        Show each fit of `fit_mpd` under each of these divergences.
    baselines
        Add 2SLS, LIML and two-step GMM after each fit.
    params
        The parameters to show, in order. By default, all.
    digits
        The decimals. A row gets more where its least standard error would keep under two digits.
    stars
        Mark p-values below 0.1, 0.05 and 0.01.

    Examples
    --------
    >>> import netrecover as nr
    >>> data = {"y": [4, 12, 8, 16, 8, 21], "x": [2, 5, 3, 8, 4, 9], "z": [0, 1, 0, 1, 0, 1]}
    >>> table = nr.regression_table([nr.fit_mpd("y ~ x", data), nr.fit_mpd("y ~ [x ~ z]", data)])
    >>> table.tables["Estimates"].loc["x"].tolist()
    ['2.176***', '2.231***']
    """
    check_flags(baselines=baselines, stars=stars)
    if not (isinstance(digits, Integral) and 0 <= digits <= 15):
        raise InputError(f"digits is a whole number from 0 to 15, not {digits!r}.")
    headings, columns = zip(*_columns(fits, gammas, baselines), strict=True)
    frames = [fit.to_frame() for fit in columns]
    names = as_index(dict.fromkeys(name for frame in frames for name in frame.index))
    rows: list[tuple[str, list[str]]] = []
    for name in names if params is None else names[choose(params, names)]:
        cells = pd.concat([frame.reindex(as_index([name])) for frame in frames])
        estimates, errors = _coefficient(cells, digits, stars)
        rows += [(show(name), estimates), ("", errors)]
    facts = [_facts(fit) for fit in columns]
    for label in dict.fromkeys(label for each in facts for label in each):
        rows.append((label, [format_value(each.get(label)) for each in facts]))
    table = pd.DataFrame([cells for _, cells in rows], [label for label, _ in rows], list(headings))
    notes = [
        "Standard errors are in parentheses." + " * p < 0.1, ** p < 0.05, *** p < 0.01." * stars
    ]
    return Summary("Regression table", tables={"Estimates": table}, notes=notes)


def _columns(
    fits: object, gammas: Iterable[DivergenceLike] | None, baselines: bool
) -> list[tuple[str, ModelEstimate]]:
    listed = fits if isinstance(fits, Iterable) else [fits]
    given = list(fits.items() if isinstance(fits, Mapping) else ((None, fit) for fit in listed))
    if not given or not all(isinstance(fit, ModelEstimate) for _, fit in given):
        raise InputError("A regression table takes results of fit_mpd or combine_mpd.")
    if gammas is not None:
        gammas = list(gammas) if pd.api.types.is_list_like(gammas) else [gammas]  # type: ignore[list-item]
        if not (gammas and any(isinstance(fit, MpdFit) for _, fit in given)):
            raise InputError("gammas lists divergences under which to refit a result of fit_mpd.")
    columns: list[tuple[Hashable | None, ModelEstimate]] = []
    for name, fit in given:
        assert isinstance(fit, ModelEstimate)
        shown: list[ModelEstimate] = (
            [*map(fit.refit, gammas)] if gammas and isinstance(fit, MpdFit) else [fit]
        )
        shown += fit._baselines.values() if baselines else []
        columns += [
            (f"{show(name)}, {each.estimator}" if name is not None and shown[1:] else name, each)
            for each in shown
        ]
    return [
        (f"({number})" if name is None else show(name), fit)
        for number, (name, fit) in enumerate(columns, 1)
    ]


def _coefficient(cells: pd.DataFrame, digits: int, stars: bool) -> tuple[list[str], list[str]]:
    """One parameter's estimates and standard errors, blank where a model lacks it."""
    errors = cells["std_error"]
    if 0 < (least := errors[errors > 0].min()) < np.inf:
        digits = max(digits, 1 - int(np.floor(np.log10(least))))
    style = f",.{digits}f" if digits <= 15 else ".2e"
    marks = [stars * sum(pvalue < level for level in _STARS) * "*" for pvalue in cells["pvalue"]]
    pairs = zip(cells["estimate"], marks, strict=True)
    return (
        ["" if np.isnan(estimate) else f"{estimate:{style}}{mark}" for estimate, mark in pairs],
        ["" if np.isnan(error) else f"({error:{style}})" for error in errors],
    )


def _facts(fit: ModelEstimate) -> dict[str, object]:
    facts = {"Estimator": fit.estimator} | fit._facts()
    if len(stage := fit.first_stage):
        facts["First-stage F"] = f"{stage.iloc[:, 2:].min(axis=None):,.1f}"
    if (test := fit.overid_j).df and np.isfinite(test.pvalue):
        facts["Hansen's J (df)"] = f"{test.stat:,.2f} ({test.df})"
        facts["P-value of J"] = f"{test.pvalue:.3f}"
    return {label: value for label, value in facts.items() if label not in _NOT_SHOWN}
