"""`netrecover balance`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import netrecover as nr
from netrecover.cli.common import Flag, Gamma, Json, Output, Report, finish

if TYPE_CHECKING:
    import pandas as pd

_CELLS = {"origin": ("row",), "destination": ("column", "col")}


def balance(
    prior: Path,
    row_totals: Path,
    column_totals: Path,
    *,
    gamma: Gamma = "0",
    empty_diagonal: Flag = False,
    known: Path | None = None,
    square: Flag = False,
    output: Output = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Fit a table to its row and column totals.

    Parameters
    ----------
    prior
        A matrix, a long table `origin, destination, flow`, an OMX or TNTP file, or the word
        "uniform". Cells that are zero, blank or not listed stay zero.
    row_totals
        A column of row labels and one of totals.
    column_totals
        The same for the columns.
    empty_diagonal
        Keep each cell at zero whose row and column have the same label.
    known
        Cells whose values are known, in the same forms as the prior.
    square
        Write the output as a matrix, and not as a long table.
    """
    from netrecover.formats.output import check_outputs
    from netrecover.formats.tables import read_vector

    prior_file = None if str(prior) == "uniform" else prior
    inputs = {"prior": prior_file, "rows": row_totals, "columns": column_totals, "known": known}
    check_outputs([output], protect=inputs.values(), others=[report])
    rows, columns = (read_vector(path, totals=True) for path in (row_totals, column_totals))
    result = nr.balance(
        None if prior_file is None else _read_cells(prior_file).fillna(0),
        rows,
        columns,
        gamma,
        diagonal=not empty_diagonal,
        known=None if known is None else _read_cells(known),
    )
    outputs: dict[Path | None, pd.DataFrame] = {}
    if output is not None:
        outputs[output] = result.matrix.rename_axis("origin") if square else result.table
    finish(result, outputs, inputs=inputs, report=report, as_json=json, settings={"gamma": gamma})


def _read_cells(path: Path) -> pd.DataFrame:
    """A long table or a matrix. Unlike a demand, its rows and columns need not be zones."""
    from netrecover.formats.cells import is_number
    from netrecover.formats.files import split_choice, suffix
    from netrecover.formats.tables import matrix_of, open_table
    from netrecover.synonyms import DEMAND, match

    if path.is_dir() or suffix(split_choice(path)[0]) in (".omx", ".tntp"):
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
