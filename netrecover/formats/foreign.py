"""Matrix exports that are not read, known by their first lines so that they can be named."""

from __future__ import annotations

import re
from pathlib import PurePath

from netrecover.errors import InputError

_BY_START = {
    r"\A\s*\$(V|O|S|E)[A-Z]*\s*(;|$)|\A\s*\$VISION": "a matrix or list of Visum",
    r"^\s*(t +matrices|a +matrix *=)": "a matrix batch file of Emme",
    r"\A%%MatrixMarket": "a Matrix Market file",
    r"\A\s*Origin\s+\d+\s*$|\A\s*<NUMBER OF ": "a TNTP file, whose name must end in .tntp",
    r"\A\s*<\?xml": "XML",
    r"^\s*&PARAMS?\b": "a matrix of SATURN",
}
_BY_ENDING = {
    ".mtx": "a binary matrix, as TransCAD and Visum save",
    ".mat": "a binary matrix, as Cube saves",
    ".emx": "a binary matrix of Emme",
    ".ufm": "a binary matrix of SATURN",
    ".aem": "a binary matrix of AequilibraE",
    ".h5": "HDF5. If it is OMX, its name must end in .omx",
}


def refuse_foreign_matrix(lines: list[str], source: str) -> None:
    """Refuse text that another program's own format has written."""
    start = "".join(lines[:40])
    for pattern, kind in _BY_START.items():
        if re.search(pattern, start, re.MULTILINE):
            raise _foreign(source, kind)
    if "\0" in start[:100]:
        raise InputError(f"{source} is not text, or is UTF-16 without a byte-order mark.")


def refuse_binary_matrix(path: PurePath, start: bytes) -> None:
    """Refuse a file that is no text, and whose ending is that of another program's matrices."""
    if b"\0" in start and path.suffix.lower() in _BY_ENDING:
        raise _foreign(str(path), _BY_ENDING[path.suffix.lower()])


def _foreign(source: str, kind: str) -> InputError:
    return InputError(
        f"{source} is {kind}. It is not read as a table: export it as OMX, or as CSV with the "
        "columns origin, destination, flow."
    )
