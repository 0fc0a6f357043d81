"""`netrecover recover`: a plain `A` and `y`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import netrecover as nr
from netrecover.cli.common import (
    Flag,
    Gamma,
    Json,
    Output,
    Report,
    Title,
    finish,
    inputs_are_read,
)
from netrecover.cli.terminal import say


def recover(
    matrix: Path,
    measurements: Path,
    *,
    prior: Path | None = None,
    gamma: Gamma = "0",
    total: str = "1",
    dispersion: float | None = None,
    solver: Literal["newton", "cvxpy"] = "newton",
    bounds: Flag = False,
    intervals: float | None = None,
    output: Output = None,
    rows_output: Path | None = None,
    report: Report = None,
    title: Title = None,
    json: Json = False,
) -> None:
    """Recover non-negative unknowns x from linear measurements y = A x.

    Parameters
    ----------
    matrix
        A, with a row per measurement and a column per unknown.
    measurements
        A label and y on each row; optionally sd, lower and upper.
    prior
        A label and a prior value per unknown; optionally confidence, minimum, maximum and frozen.
    total
        The sum of x, or "none" to leave it free.
    dispersion
        The prior's variance per unit of x. It is estimated unless given.
    solver
        Dual Newton, or cvxpy for an independent answer.
    bounds
        Add the least and greatest value that the data allow to the output.
    intervals
        Add intervals at this level, such as 0.9, to the output.
    rows_output
        Write each measurement's fit, leave-one-out residual and influence here.
    """
    import pandas as pd

    from netrecover.formats.linear import read_problem
    from netrecover.formats.output import check_outputs

    inputs = {"matrix": matrix, "measurements": measurements, "prior": prior}
    check_outputs([output, rows_output], protect=inputs.values(), others=[report], matrices=[])
    arguments: dict[str, Any] = read_problem(matrix, measurements, prior)
    inputs_are_read()
    try:
        fit = nr.recover(
            **arguments,
            divergence=gamma,
            total=_total(total),
            dispersion=dispersion,
            solver=solver,
        )
    except nr.InfeasibleError as error:
        error.args = (str(error).replace("total=None", "--total none"),)
        raise
    unknowns: list[pd.Series | pd.DataFrame] = [fit.x, fit.prior]
    if bounds:
        unknowns.append(fit.bounds().set_axis(["least", "greatest"], axis=1))
    if intervals is not None:
        unknowns.append(fit.intervals(intervals)[["lower", "upper"]])
    outputs = {output: pd.concat(unknowns, axis=1).rename_axis("unknown")}
    if rows_output is not None:
        left_out = fit.leave_one_out().rename(columns={"residual": "left_out_residual"})
        rows = pd.concat([fit.fitted, fit.residuals, fit.multipliers, left_out], axis=1)
        outputs[rows_output] = rows.rename_axis("measurement")
    settings = {"gamma": gamma, "total": total, "dispersion": dispersion, "solver": solver}
    finish(fit, outputs, inputs=inputs, report=report, as_json=json, settings=settings, title=title)
    if output is None and not json and len(unknowns) > 2:
        say(f"\n{nr.Summary('Ranges', tables={'Unknowns': outputs[None]})}")


def _total(text: str) -> float | None:
    try:
        return None if text.lower() in ("none", "free") else float(text)
    except ValueError:
        raise nr.InputError(f'--total must be a number or "none", not {text!r}.') from None
