"""One writer per table format. Each takes flat frames, piece by piece."""

from __future__ import annotations

import gzip
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from netrecover.errors import InputError, require
from netrecover.formats.cells import guard_label
from netrecover.formats.files import suffix
from netrecover.labels import check_unique, show

Write = Callable[[pd.DataFrame], None]
Sink = Callable[[Path], AbstractContextManager[Write]]

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_PIECE_CELLS = 500_000


def sink_for(path: Path) -> Sink:
    """The writer for a file of this name."""
    text = {".csv": _delimited, ".tsv": _delimited, ".txt": _delimited, ".json": _json}
    binary = {".xlsx": _workbook, ".parquet": _parquet, ".omx": _omx, ".xml": _taz_relations}
    sinks = text if _is_packed(path) else text | binary
    if suffix(path) not in sinks:
        raise InputError(
            f"{path.name} does not name a table format. End it in one of "
            f"{', '.join(text | binary)} or .csv.gz."
        )
    if suffix(path) == ".parquet":
        require("pyarrow", "parquet", "Writing parquet")
    if suffix(path) == ".omx":
        require("h5py", "omx", "Writing OMX")
    return sinks[suffix(path)]


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open_text(path: Path) -> IO[str]:
    if _is_packed(path):
        return gzip.open(path, "wt", compresslevel=3, encoding="utf-8", newline="")
    return path.open("w", encoding="utf-8", newline="")


def _pieces(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    step = max(1000, _PIECE_CELLS // max(1, frame.shape[1]))
    return (frame.iloc[start : start + step] for start in range(0, len(frame), step))


def _by_value(column: pd.Series, spell: Callable[[Any], Any], missing: object) -> list[Any]:
    """Each cell as `spell` has it. Labels repeat, so each distinct one is spelled once."""
    codes, unique = pd.factorize(column)
    return np.array([*map(spell, unique.tolist()), missing], dtype=object)[codes].tolist()


def plain_cells(column: pd.Series) -> list[Any]:
    """Cells as numbers, truth values, text or None, which JSON and spreadsheets can hold."""

    def spell(cell: object) -> object:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        finite = isinstance(cell, float) and math.isfinite(cell)
        return cell if finite or isinstance(cell, int) else show(cell)

    return _by_value(column, spell, None)


@contextmanager
def _delimited(path: Path) -> Iterator[Write]:
    separator = "\t" if suffix(path) == ".tsv" else ","

    def spell(cell: object) -> str:
        text = guard_label(show(cell))
        quote = any(mark in text for mark in '"\n\r\t,;')
        return '"' + text.replace('"', '""') + '"' if quote else text

    def spell_column(column: pd.Series) -> list[str]:
        if column.dtype != np.float64:
            return _by_value(column, str if column.dtype.kind in "iufbM" else spell, "")
        texts = list(map(repr, column.tolist()))
        for row in np.flatnonzero(np.isnan(column.to_numpy())).tolist():
            texts[row] = ""
        return texts

    with _open_text(path) as file:
        started = False

        def write(frame: pd.DataFrame) -> None:
            nonlocal started
            if not started:
                file.write(separator.join(map(spell, frame.columns)) + "\n")
                started = True
            for piece in _pieces(frame):
                rows = zip(*(spell_column(column) for _, column in piece.items()), strict=True)
                file.write("\n".join(map(separator.join, rows)) + "\n")

        yield write


def _plain_rows(frame: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    for piece in _pieces(frame):
        yield from zip(*(plain_cells(column) for _, column in piece.items()), strict=True)


@contextmanager
def _json(path: Path) -> Iterator[Write]:
    with _open_text(path) as file:
        lead = "\n"

        def write(frame: pd.DataFrame) -> None:
            nonlocal lead
            names = [name or "label" for name in frame.columns]
            for row in _plain_rows(frame):
                file.write(lead + json.dumps(dict(zip(names, row, strict=True))))
                lead = ",\n"

        file.write("[")
        yield write
        file.write("\n]\n")


def check_sheet(path: Path, rows: int, columns: int) -> None:
    """Refuse more rows or columns than a workbook's sheet has."""
    if rows > _SHEET_ROWS or columns > _SHEET_COLUMNS:
        raise InputError(
            f"{path.name} would pass a sheet's {_SHEET_ROWS:,} rows or {_SHEET_COLUMNS:,} "
            "columns. Write .csv, .parquet or .omx instead."
        )


@contextmanager
def _workbook(path: Path) -> Iterator[Write]:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    book = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
    sheet, written = book.add_worksheet(), 0

    def write_row(cells: Iterable[object]) -> None:
        nonlocal written
        for column, cell in enumerate(cells):
            # A spreadsheet keeps 15 digits, which would change a longer id.
            if isinstance(cell, str) or (isinstance(cell, int) and abs(cell) >= 1e15):
                sheet.write_string(written, column, str(cell))
            elif cell is not None:
                sheet.write(written, column, cell)
        written += 1

    def write(frame: pd.DataFrame) -> None:
        check_sheet(path, max(written, 1) + len(frame), frame.shape[1])
        if not written:
            write_row(frame.columns)
        for row in _plain_rows(frame):
            write_row(row)

    yield write
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None


@contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    import pyarrow
    from pyarrow import parquet

    writer = None

    def write(frame: pd.DataFrame) -> None:
        nonlocal writer
        check_unique(frame.columns, f"The table for {path.name}")
        mixed = {
            name: _by_value(column, show, None)
            for name, column in frame.items()
            if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")
        }
        frame = frame.assign(**mixed)
        frame.attrs = {}
        schema = writer.schema if writer else None
        table = pyarrow.Table.from_pandas(frame, schema, preserve_index=False)
        writer = writer or parquet.ParquetWriter(path, table.schema)
        writer.write_table(table)

    try:
        yield write
    finally:
        if writer:
            writer.close()


@contextmanager
def _omx(path: Path) -> Iterator[Write]:
    from netrecover.formats.omx import write_omx

    pieces: list[pd.DataFrame] = []
    yield pieces.append
    if pieces:
        write_omx(pd.concat(pieces, ignore_index=True), path)


@contextmanager
def _taz_relations(path: Path) -> Iterator[Write]:
    from netrecover.formats.sumo.relations import taz_relations

    pieces: list[pd.DataFrame] = []
    yield pieces.append
    if pieces:
        path.write_text(taz_relations(pd.concat(pieces, ignore_index=True)), encoding="utf-8")
