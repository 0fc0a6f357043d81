"""The elements of a SUMO file, as a table for each tag."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.columns import refuse_rows
from netrecover.formats.files import read_bytes, reading, xml_parser


def read_elements(path: Path, wanted: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """For each tag, the attributes that `wanted` lists with spaces between, indexed by line.

    The column `parent` is the position of the enclosing element among those of its own tag, or
    -1 if that is not kept. What lies within junctions, whose ids start with a colon, is not.
    """
    names = {tag: attributes.split() for tag, attributes in wanted.items()}
    rows: dict[str, list[tuple]] = {tag: [] for tag in wanted}
    parser, open_elements = xml_parser(path), [-1]

    def start(tag: str, attributes: dict[str, str]) -> None:
        found = rows.get(tag)
        if found is None or (attributes.get("id") or attributes.get("from", ""))[:1] == ":":
            open_elements.append(-1)
        else:
            found.append(
                (parser.CurrentLineNumber, open_elements[-1], *map(attributes.get, names[tag]))
            )
            open_elements.append(len(found) - 1)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    with reading(path, "XML"):
        parser.Parse(read_bytes(path), True)
    tables = {}
    for tag, found in rows.items():
        table = pd.DataFrame(found, columns=["line", "parent", *names[tag]], dtype=object)
        tables[tag] = table.astype({"line": int, "parent": int}).set_index("line")
        tables[tag].attrs["source"] = str(path)
    return tables


def numbers(table: pd.DataFrame, name: str) -> Array:
    """An attribute that must be a finite number."""
    values = pd.to_numeric(table[name], errors="coerce").to_numpy(float)
    refuse_rows(table, ~np.isfinite(values), f"{name} must be a number, not {{{name}}}")
    return values
