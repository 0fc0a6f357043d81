"""`netrecover compare`: another command's problem, across divergences."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.common import Json, Output, Report, Title, collecting, finish

_JOBS = ("od", "recover", "mpd", "update", "balance")


def compare(
    *job: Annotated[str, Parameter(allow_leading_hyphen=True)],
    gammas: Annotated[str, Parameter(allow_leading_hyphen=True)] = "-2,-1,-0.5,0,0.5,1,2",
    truth: Path | None = None,
    estimates: Path | None = None,
    output: Output = None,
    report: Report = None,
    title: Title = None,
    json: Json = False,
) -> None:
    """Solve a problem under several divergences, and say which is best and whether it matters.

    Parameters
    ----------
    job
        od, recover, mpd, update or balance, and then that command's inputs and options. With
        none of those words, od is meant.
    gammas
        The divergences, with commas between: numbers, names or mixture:ALPHA.
    truth
        The true flows, or a label and a true value per row, if a simulation knows them.
    estimates
        Write each divergence's estimate, and their convex combination, here.
    """
    from netrecover.cli import build_app
    from netrecover.formats.output import check_outputs
    from netrecover.formats.tables import read_vector

    if not job:
        raise nr.InputError("Name a job, as in: netrecover compare od NETWORK COUNTS")
    check_outputs([output, estimates], protect=[truth], others=[report], matrices=[])
    with collecting() as collected:
        build_app()(job if job[0] in _JOBS else ("od", *job))
    ((fit, inputs, settings),) = collected
    read = nr.read_demand if hasattr(fit, "matrix") else partial(read_vector, totals=True)
    result = nr.compare(fit, gammas.split(","), None if truth is None else read(truth))
    outputs = {output: result.table}
    if estimates is not None:
        outputs[estimates] = result.estimates.assign(combined=result.combined)
    settings = {
        name: value for name, value in settings.items() if name not in ("gamma", "divergence")
    }
    inputs, settings = {**inputs, "truth": truth}, {**settings, "gammas": gammas}
    finish(
        result, outputs, inputs=inputs, report=report, as_json=json, settings=settings, title=title
    )
