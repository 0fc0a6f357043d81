"""`netrecover mpd`: estimate a linear moment model from a table."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.common import Flag, Gamma, Json, Output, Report, finish

if TYPE_CHECKING:
    import pandas as pd

_COLUMN = r"`([^`]+)`|(?<![\w.'\"])([^\W\d]\w*)(?![\w(.])"  # a formula's words, but for functions


def mpd(
    data: Path,
    formula: str,
    /,
    *,
    gamma: Gamma = "-1",
    combine: Flag = False,
    gammas: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    loss: str | None = None,
    shrink: bool = True,
    weak_interval: Flag = False,
    parameter: str | None = None,
    weights: str | None = None,
    clusters: str | None = None,
    blocks: int | None = None,
    smoothing: int | None = None,
    adjusted: Flag = False,
    sheet: str | None = None,
    decimal: Literal[".", ","] | None = None,
    probabilities: Path | None = None,
    output: Output = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Estimate a model with instruments by minimum power divergence.

    Parameters
    ----------
    data
        A table with a row per observation: CSV, xlsx, parquet or Stata.
    formula
        Such as "y ~ x + [w ~ z1 + z2]", where z1 and z2 are instruments for w. It is Python code.
    combine
        Average several gammas and 2SLS, with the weights that minimise estimated risk.
    gammas
        With --combine: the candidates, such as -1,0,1.
    loss
        With --combine: all, prediction, or names of parameters with commas between.
    shrink
        With --combine: whether 2SLS is a candidate.
    weak_interval
        Give only the 95% confidence set that stays valid with weak instruments.
    parameter
        With --weak-interval: which endogenous regressor, if there are several.
    weights
        The column of sampling weights.
    clusters
        The column that names each row's cluster.
    blocks
        For rows in time order: the length of blocks to treat as clusters.
    smoothing
        For rows in time order: the number of lags to smooth the moments over.
    adjusted
        Use adjusted empirical likelihood, for small samples.
    sheet
        The sheet of a workbook.
    decimal
        The decimal mark, if the file leaves it open.
    probabilities
        Write each row's implied probability here.
    """
    from netrecover.formats.output import check_outputs

    single = gamma != "-1" or adjusted or probabilities is not None
    if combine + weak_interval + single > 1:
        raise nr.InputError(
            "Choose one of --combine (with --gammas), --weak-interval, and a single fit "
            "(with --gamma, --adjusted or --probabilities)."
        )
    if (gammas or loss or not shrink) and not combine:
        raise nr.InputError("--gammas, --loss and --no-shrink go with --combine.")
    if parameter and not weak_interval:
        raise nr.InputError("--parameter goes with --weak-interval.")
    check_outputs([output, probabilities], protect=[data], others=[report])
    table = _read(data, formula, weights, clusters, sheet=sheet, decimal=decimal)
    options: dict[str, Any] = {
        "weights": weights,
        "clusters": clusters,
        "blocks": blocks,
        "smoothing": smoothing,
    }
    result: Any
    if weak_interval:
        result = nr.weak_instrument_interval(formula, table, parameter=parameter, **options)
    elif combine:
        options |= {"shrink": shrink} | ({"gammas": gammas.split(",")} if gammas else {})
        names = [name.strip() for name in (loss or "all").split(",")]
        result = nr.combine_mpd(formula, table, loss=names if names[1:] else names[0], **options)
    else:
        options |= {"divergence": gamma, "adjusted": adjusted}
        result = nr.fit_mpd(formula, table, **options)
    outputs = {output: result.to_frame()}
    if probabilities is not None:
        outputs[probabilities] = result.probabilities.reset_index()
    settings = {"formula": formula} | {k: v for k, v in options.items() if v is not None}
    finish(result, outputs, inputs={"data": data}, report=report, as_json=json, settings=settings)


def _read(
    path: Path,
    formula: str,
    weights: str | None,
    clusters: str | None,
    sheet: str | None,
    decimal: Literal[".", ","] | None,
) -> pd.DataFrame:
    """The table, with the clusters as ids, so that 1.1 and 1.10 stay apart."""
    from netrecover.formats.cells import NO_NUMBER
    from netrecover.formats.tables import read_table

    words = [quoted or bare for quoted, bare in re.findall(_COLUMN, formula)]
    wanted = [name for name in (*words, weights, clusters) if name is not None]
    ids = [] if clusters is None or clusters in words else [clusters]
    table = read_table(path, wanted=wanted, ids=ids, sheet=sheet, decimal=decimal)
    if ids and clusters in table:
        # Among words NA may be a region, but among numbers it is a gap.
        gaps = table[clusters].isin(NO_NUMBER)
        if table[clusters][~gaps].dropna().astype(str).str.fullmatch(r"[-\d.]+").all():
            table[clusters] = table[clusters].mask(gaps)
    return table
