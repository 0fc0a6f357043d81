"""What a report was made from, so that it can be checked and made again."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import pandas as pd

from netrecover.errors import InputError
from netrecover.formats.files import FilePath, files_of, reading, split_choice
from netrecover.labels import listing
from netrecover.summary import format_value


def input_table(inputs: Mapping[str, FilePath]) -> pd.DataFrame:
    """Each file's name, size and checksum. The folders, which may be private, are left out."""
    rows = []
    for role, given in inputs.items():
        path, choice = split_choice(given)
        if not path.exists():
            raise InputError(f"The report cannot record {path}: there is no such file.")
        for file in filter(lambda file: file.is_file(), files_of(path)):
            with reading(file, "an input"), file.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            name = file.name + (f":{choice}" if choice and file == path else "")
            rows.append((role, name, file.stat().st_size, digest))
    return pd.DataFrame(rows, columns=["Input", "File", "Bytes", "SHA-256"])


def default_title(kind: str, inputs: Mapping[str, FilePath]) -> str:
    """The kind of result and the names of its inputs, without the folders that hold them."""
    given = dict.fromkeys(split_choice(file)[0].absolute().name for file in inputs.values())
    return f"{kind} from {listing(given, 3)}" if given else kind


def spell_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that were given, as text."""
    return {str(name): _spell(value) for name, value in settings.items() if value is not None}


def _spell(value: object) -> str:
    if isinstance(value, PurePath):
        return value.name
    if isinstance(value, list | tuple):
        return ", ".join(map(_spell, value))
    return format_value(value) if isinstance(value, bool) else str(value)
