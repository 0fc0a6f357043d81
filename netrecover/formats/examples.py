"""The example data and tutorials, for a user who has no checkout."""

from __future__ import annotations

import filecmp
import os
import shutil
from pathlib import Path

from netrecover.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the two folders in example_files. In a checkout they are beside the package.
_ROOT = _PACKAGE / "example_files" if (_PACKAGE / "example_files").is_dir() else _PACKAGE.parent
_PATTERNS = ("data/**/*.*", "examples/*.py")


def copy_examples(folder: str | os.PathLike[str]) -> Path:
    """Copy the example data and the tutorials into a folder, and return its path.

    The folder then holds `data/` and `examples/`, so the manual's examples run in it. It is made
    if need be. If it has one of the files with other content, nothing is copied.

    Examples
    --------
    >>> import netrecover as nr
    >>> folder = nr.copy_examples("first_steps")
    >>> nr.read_network(folder / "data/town/links.csv").number_of_edges()
    96
    """
    folder = Path(folder).expanduser()
    files = [file for pattern in _PATTERNS for file in sorted(_ROOT.glob(pattern))]
    copies = {folder / file.relative_to(_ROOT): file for file in files}
    try:
        for copy, file in copies.items():
            if copy.exists() and not filecmp.cmp(copy, file, shallow=False):
                raise InputError(f"{copy} exists and would be overwritten. Choose another folder.")
        for copy, file in copies.items():
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
    except OSError as error:
        raise InputError(f"The examples cannot be put in {folder}: {error.strerror}.") from error
    return folder
