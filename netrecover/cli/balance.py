"""`netrecover balance`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    import pandas as pd

_CELLS = {"origin": ("row",), "destination": ("column", "col")}


def balance(
    prior: Path,
    *margins: Path,
    gamma: Gamma = "0",
    empty_diagonal: Flag = False,
    known: Path | None = None,
    square: Flag = False,
    value: str | None = None,
    ratio: tuple[float, float] | None = None,
    bounds: Flag = False,
    intervals: float | None = None,
    output: Output = None,
    report: Report = None,
    title: Title = None,
    json: Json = False,
) -> None:
    """Fit a table, or a survey's weights, to its totals.

    Parameters
    ----------
    prior
        A matrix, a long table, a survey, an OMX or TNTP file, or the word "uniform". Cells that
        are zero, blank or not listed stay zero.
    margins
        For a matrix: the row totals and the column totals, each as labels and totals. Otherwise any
        number of files, each with some of the prior's columns, a total, and perhaps an sd.
    empty_diagonal
        For a matrix: keep each cell at zero whose row and column have the same label.
    known
        For a matrix: cells whose values are known, in the same forms as the prior.
    square
        For a matrix: write the output as one, and not as a long table.
    value
        The prior's column of values or base weights, where that is not plain; 1 for equal ones.
    ratio
        The least and greatest ratio of a cell, or a weight, to its prior, such as 0.5 2.
    bounds
        Add the least and greatest value that the totals allow to the output.
    intervals
        Add intervals at this level, such as 0.9, to the output.
    """
    from netrecover.formats.output import check_outputs

    if not margins:
        raise nr.InputError("Name the totals' files, as in: netrecover balance PRIOR ROWS COLUMNS")
    if (bounds or intervals is not None) and (square or output is None):
        raise nr.InputError("--bounds and --intervals need a long table: give -o, and no --square.")
    prior_file = None if str(prior) == "uniform" else prior
    two_way = value is None and ratio is None and _is_matrix(prior_file, margins)
    if not two_way and (empty_diagonal or known or square):
        raise nr.InputError(
            "--empty-diagonal, --known and --square are for a matrix and two sides."
        )
    names = ("rows", "columns") if two_way else [f"margin {i + 1}" for i in range(len(margins))]
    inputs = {"prior": prior_file, **dict(zip(names, margins, strict=True)), "known": known}
    check_outputs([output], inputs.values(), [report], matrices=[output] * two_way)
    result: nr.BalancedTable | nr.RakedTable
    if two_way:
        result = _two_way(prior_file, margins, known, gamma, diagonal=not empty_diagonal)
        table: Any = output and (result.matrix.rename_axis("origin") if square else result.table)
    else:
        result, table = _by_margins(prior_file, margins, gamma, value, ratio)
    if bounds:
        table[["least", "greatest"]] = result.bounds().loc[result.x.index].to_numpy()
    if intervals is not None:
        ends = result.intervals(intervals).loc[result.x.index, ["lower", "upper"]]
        table[["lower", "upper"]] = ends.to_numpy()
    outputs: dict[Path | None, pd.DataFrame] = {} if output is None else {output: table}
    settings = {"gamma": gamma, "value": value, "ratio": ratio}
    settings = {name: given for name, given in settings.items() if given is not None}
    finish(
        result, outputs, inputs=inputs, report=report, as_json=json, settings=settings, title=title
    )


def _two_way(
    prior: Path | None, sides: tuple[Path, ...], known: Path | None, gamma: str, diagonal: bool
) -> nr.BalancedTable:
    from netrecover.formats.tables import read_vector

    rows, columns = (read_vector(path, totals=True) for path in sides)
    cells = None if prior is None else _read_cells(prior).fillna(0)
    fixed = None if known is None else _read_cells(known)
    inputs_are_read()
    return nr.balance(cells, rows, columns, gamma, diagonal=diagonal, known=fixed)


def _by_margins(
    prior: Path | None,
    paths: tuple[Path, ...],
    gamma: str,
    value: str | None,
    ratio: tuple[float, float] | None,
) -> tuple[nr.RakedTable, pd.DataFrame]:
    """The result, and the prior's rows with their balanced values."""
    rows = None if prior is None else nr.read_table(prior)
    margins = {str(path): nr.read_table(path) for path in paths}
    inputs_are_read()
    column = 1 if value == "1" else value
    result = nr.balance(rows, margins=margins, divergence=gamma, value=column, ratio=ratio)
    table = result.x.index.to_frame() if rows is None else rows
    return result, table.reset_index(drop=True).assign(balanced=result.x.to_numpy())


def _is_matrix(prior: Path | None, margins: tuple[Path, ...]) -> bool:
    """Whether the files are a matrix and its two sides, and not margins named by their columns."""
    from netrecover.formats.cells import is_number
    from netrecover.formats.tables import open_table
    from netrecover.inverse.balancing.margins import SD_NAMES

    def header(path: Path) -> list[str]:
        return [name.casefold() for name in open_table(path, None, {}).header if name]

    if len(margins) != 2 or (prior is not None and _is_demand_file(prior)):
        return len(margins) == 2
    sides = [header(path) for path in margins]
    if any(not side or is_number(side[-1]) for side in sides):  # no header names an axis
        return True
    if any(name in SD_NAMES for side in sides for name in side):
        return False
    if prior is None:
        return max(map(len, sides)) <= 2
    names = header(prior)
    axes = [[name for name in side[:-1] if name in names] for side in sides]
    if len(names) == 3 and axes == [names[:1], names[1:2]]:
        return not nr.read_table(prior).iloc[:, :2].duplicated().any()
    return not all(axes) or axes[0] == axes[1]


def _is_demand_file(path: Path) -> bool:
    from netrecover.formats.files import split_choice, suffix

    return path.is_dir() or suffix(split_choice(path)[0]) in (".omx", ".tntp")


def _read_cells(path: Path) -> pd.DataFrame:
    """A long table or a matrix. Unlike a demand, its rows and columns need not be zones."""
    from netrecover.formats.cells import is_number
    from netrecover.formats.tables import matrix_of, open_table
    from netrecover.synonyms import DEMAND, match

    if _is_demand_file(path):
        return nr.read_demand(path)
    names = {
        name: (*DEMAND[name], *_CELLS.get(name, ())) for name in ("origin", "destination", "flow")
    }

    def is_long(header: list[str]) -> bool:
        return len(match(header, names)) == 3

    table = open_table(path, is_long, {})
    roles = {"origin": "id", "destination": "id", "flow": "number"}
    if is_long(table.header):
        return table.read(table.plan(names, roles))
    # Whatever three columns are called, a matrix would not repeat its row labels.
    named = len(table.header) == 3 and not any(map(is_number, table.header))
    if named and not table.read({0: ("origin", "id")})["origin"].is_unique:
        return table.read(dict(enumerate(roles.items())))
    return matrix_of(table, totals=True)
