"""Excel workbooks, turned into CSV text so that one reader serves both."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

from netrecover.errors import InputError
from netrecover.formats.cells import guard_label
from netrecover.formats.files import reading
from netrecover.labels import listing
from netrecover.limits import check_size

SUFFIXES = (".xlsx", ".xlsm", ".xls")

_REFERENCE = re.compile(rb"""r\s*=\s*["']([A-Za-z]*)(\d{1,12})["']""")


def sheets(path: Path, sheet: str | None) -> Iterator[bytes]:
    """The named sheet, or else each sheet that is not empty, with a line per row."""
    from python_calamine import CalamineWorkbook

    with reading(path, "a workbook"):
        if zipfile.is_zipfile(path):
            _check_extent(path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
    if sheet is not None and sheet not in book.sheet_names:
        raise InputError(f"{path} has no sheet '{sheet}'; it has {listing(book.sheet_names)}.")
    for name in book.sheet_names if sheet is None else [sheet]:
        # calamine warns of a coming change to merged cells, which are not used here.
        with reading(path, "a workbook"), warnings.catch_warnings(action="ignore"):
            cells = book.get_sheet_by_name(name)
            rows = cells.to_python(skip_empty_area=False, preserve_errors=True)
        if rows:
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(map(_spell, row) for row in rows)
            yield text.getvalue().encode()


def _spell(cell: object) -> object:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 1e17 else cell
    if isinstance(cell, str):
        return guard_label(" ".join(cell.splitlines())) if cell[:1] == "'" or "\n" in cell else cell
    return getattr(cell, "value", cell)  # An error, such as #DIV/0!, reads as it does in CSV.


def _check_extent(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one far cell could take any amount of memory."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        check_size("bytes", sum(part.file_size for part in parts), f"{path}, unpacked,")
        for part in (part for part in parts if "worksheets/" in part.filename.lower()):
            height, letters, carried = 0, {b"A"}, b""
            with archive.open(part) as stream:
                while piece := stream.read(1 << 22):
                    if found := _REFERENCE.findall(carried + piece):
                        columns, rows = map(set, zip(*found, strict=True))
                        height, letters = max(height, *map(int, rows)), letters | columns
                    carried = piece[-40:]
            check_size("table cells", height * max(map(_column_number, letters)), str(path))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[:-9:-1]))
