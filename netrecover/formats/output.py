"""Output that is written whole or not at all, and never over an input."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd

from netrecover.aliases import TableLike
from netrecover.errors import InputError
from netrecover.formats.files import FilePath, as_path, files_of, split_choice, suffix
from netrecover.formats.sinks import check_sheet, sink_for
from netrecover.labels import as_pandas, show

Paths = Iterable[FilePath | None]


def check_outputs(
    tables: Paths, protect: Paths = (), others: Paths = (), matrices: Paths | None = None
) -> None:
    """Refuse now what could not be written after a long fit. None stands for no file.

    The names of `tables` must give a format; `others` are reports and the like. Only
    `matrices`, the tables by origin and destination, may be OMX or SUMO's XML.
    """
    paths = [as_path(path) for path in tables if path is not None]
    for path in paths:
        sink_for(path)
        if (
            suffix(path) in (".omx", ".xml")
            and matrices is not None
            and path not in map(as_path, filter(None, matrices))
        ):
            raise InputError(
                f"{path} cannot be written: its format holds only matrices between zones."
            )
    with _staging(protect) as (stage, _):
        for output in (*paths, *filter(None, others)):
            stage(output)


def check_rows(path: FilePath | None, rows: int, columns: int = 1) -> None:
    """Refuse now a table of this size, if its format could not hold it."""
    if path is not None and suffix(as_path(path)) == ".xlsx":
        check_sheet(as_path(path), rows + 1, columns)


@contextmanager
def staged(protect: Paths = ()) -> Iterator[Callable[[FilePath], Path]]:
    """Yield `stage(path)`, which gives a temporary path to write in place of `path`.

    All staged files move into place when the block ends, and none does if it fails.
    """
    with _staging(protect) as (stage, drafts):
        yield stage
        written = {target: draft for target, draft in drafts.items() if draft.exists()}
        for target, draft in written.items():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())  # A full disk may show only now.
            if target.exists():
                shutil.copymode(target, draft)
        for target, draft in written.items():
            os.replace(draft, target)


@contextmanager
def _staging(protect: Paths) -> Iterator[tuple[Callable[[FilePath], Path], dict[Path, Path]]]:
    inputs = [
        file for path in protect if path is not None for file in files_of(split_choice(path)[0])
    ]
    drafts: dict[Path, Path] = {}
    writing = ""

    def stage(path: FilePath) -> Path:
        nonlocal writing
        path = as_path(path)
        writing, target = str(path), Path(os.path.realpath(path))
        _check_target(path, inputs)
        if target in drafts:
            raise InputError(f"{path} is named for two outputs.")
        folder = tempfile.TemporaryDirectory(prefix=".netrecover-", dir=target.parent)
        drafts[target] = Path(cleanup.enter_context(folder), path.name)
        return drafts[target]

    with ExitStack() as cleanup:
        try:
            yield stage, drafts
        except OSError as error:
            if isinstance(error, BrokenPipeError):
                raise
            reason = os.strerror(error.errno) if error.errno else error
            name = _final_name(writing or error.filename or "The output")
            raise InputError(f"{name} cannot be written: {reason}.") from error


def _final_name(path: str) -> str:
    """A path as the user gave it, though it may itself be staged."""
    return str(Path(*(part for part in Path(path).parts if not part.startswith(".netrecover-"))))


def _check_target(path: Path, inputs: list[Path]) -> None:
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} cannot be written: it is a folder or a device.")
    for given in inputs:
        if given.exists() and path.samefile(given):
            raise InputError(f"{path} would overwrite the input {given}. Choose another name.")
    if not os.access(path, os.W_OK):
        raise InputError(f"{path} cannot be written: it is read-only.")


@contextmanager
def table_writer(path: FilePath) -> Iterator[Callable[[pd.DataFrame | pd.Series], None]]:
    """Yield `write(piece)`, for a table too long to hold. The file appears when the block ends."""
    path = as_path(path)
    sink = sink_for(path)
    with staged() as stage, sink(stage(path)) as write:
        with_index: list[bool] = []

        def write_piece(piece: pd.DataFrame | pd.Series) -> None:
            with_index.append(with_index[0] if with_index else _has_labels(piece))
            write(_flat(piece, with_index[0]))

        yield write_piece


def write_table(table: TableLike | pd.Series, path: FilePath) -> None:
    """Write a table, whole or not at all.

    Parameters
    ----------
    table
        Its index is written too, unless that merely numbers the rows.
    path
        The ending gives the format: .csv, .tsv, .txt, one of those with .gz, .json, .xlsx,
        .parquet, .omx for a table of `origin, destination` and numbers, or .xml for SUMO.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.write_table(nr.read_table("data/wages.csv"), "wages.xlsx")
    >>> len(nr.read_table("wages.xlsx"))
    600
    """
    table = as_pandas(table)
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputError(f"A DataFrame or a Series is needed, not a {type(table).__name__}.")
    with table_writer(path) as write:
        write(table)


def _has_labels(table: pd.DataFrame | pd.Series) -> bool:
    """Whether the index says more than the rows' order or the columns already do."""
    index, headings = table.index, getattr(table, "columns", [])
    if any(name is not None for name in index.names):
        return index.names != ["line"]
    if any(end in headings for end in ("origin", "source", "link")):
        return False
    numbered = isinstance(index, pd.RangeIndex) and index.start == 0
    return not numbered or not all(isinstance(heading, str | tuple) for heading in headings)


def _flat(table: pd.DataFrame | pd.Series, with_index: bool) -> pd.DataFrame:
    """A frame with one row of headings, and its labels as ordinary columns."""
    frame = table.to_frame(table.name or "value") if isinstance(table, pd.Series) else table
    frame = frame.set_axis([show(label) for label in frame.columns], axis=1)
    names = ["" if name is None else str(name) for name in frame.index.names]
    if with_index and not set(names) <= set(frame.columns):
        frame = frame.reset_index(names=names, allow_duplicates=True)
    return frame
