"""TNTP: the text format of the Transportation Networks for Research collection."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from netrecover.columns import demand_table, need, refuse_rows, remark
from netrecover.columns.link_times import Units
from netrecover.columns.links import directed_links
from netrecover.columns.units import unit_of
from netrecover.errors import InputError
from netrecover.formats.cells import as_ids
from netrecover.formats.files import node_table, read_utf8
from netrecover.limits import check_size

_LINK_FIELDS = (
    "source",
    "target",
    "capacity",
    "length",
    "weight",
    "b",
    "power",
    "speed",
    "toll",
    "road_class",
)
_TAG = re.compile(r"^[ \t]*<([^>\n]*)>([^\n]*)", re.MULTILINE)
_COMMENT = re.compile(r"~[^\n]*")
_NUMBER = r"[+-]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+"
_TRIPS = re.compile(rf"(?:\s*+\d{{1,15}}+\s*+:\s*+{_NUMBER}(?:\s*+[;,]|\s|$))*+[\s;]*+", re.ASCII)
_ORIGIN = re.compile(r"[Oo](?:rigin|RIGIN)[ \t]*+(\d{1,15}+)\b", re.ASCII)


@dataclass(frozen=True)
class _File:
    """The header's tags and the comments, apart from a body that keeps its line breaks."""

    path: Path
    tags: dict[str, str]
    comments: list[str]
    body: str

    @classmethod
    def read(cls, path: Path) -> _File:
        text = read_utf8(path).decode()
        end = text.find("\n", text.rfind("<") + 1) % (len(text) + 1)
        tags = {" ".join(tag.upper().split()): value for tag, value in _TAG.findall(text, 0, end)}
        text = _TAG.sub("", text[:end]) + text[end:]
        file = cls(path, tags, _COMMENT.findall(text), _COMMENT.sub("", text))
        for kind in ("zones", "nodes", "links"):
            check_size(kind, file.size(f"NUMBER OF {kind.upper()}"), f"The header of {path}")
        return file

    def size(self, tag: str) -> float:
        """A number in the header, or 0 if it is not there."""
        value = self.tags.get(tag, "").partition("~")[0].strip(" \t;") or "0"
        if not re.fullmatch(_NUMBER, value, re.ASCII):
            raise InputError(f"{self.path}: <{tag}> must be a number, not {value[:40]!r}.")
        return float(value)

    def table(self, names: Sequence[str], least: int) -> pd.DataFrame:
        """The first fields of each row, as numbers. The `least` of them must be there."""
        lines = self.body.replace(";", " ").replace(":", " ").split("\n")
        sizes = np.array([len(line.split()) for line in lines])
        rows = np.flatnonzero(sizes)
        rows = rows[1:] if rows.size and lines[rows[0]].lstrip()[0].isalpha() else rows
        if not rows.size:
            raise InputError(f"{self.path} has no rows of data.")
        longest = sizes[rows].max()
        for row in rows[sizes[rows] < longest]:
            # Splitting at runs of blanks would close up an empty field and shift the rest.
            cells = [cell.strip() or "nan" for cell in lines[row].strip().split("\t")]
            if sizes[row] < len(cells) <= longest:
                lines[row], sizes[row] = " ".join(cells), len(cells)
        width = int(np.clip(np.median(sizes[rows]), least, len(names)))
        if (short := rows[sizes[rows] < width]).size:
            problem = f"{width} fields are needed ({', '.join(names[:width])})"
            raise InputError(f"{self.path}, line {short[0] + 1}: {problem}.")
        values = self._numbers(lines, rows, width)
        table = pd.DataFrame(values, pd.Index(rows + 1, name="line"), list(names[:width]))
        table.attrs["source"] = str(self.path)
        for name in table.columns.intersection(["source", "target", "node"]):
            whole = (table[name] == table[name].round()) & (table[name].abs() < 2**53)
            refuse_rows(table, ~whole, f"a node's id must be a whole number, not {{{name}}}")
            table[name] = table[name].astype(np.int64)
        return table

    def _numbers(self, lines: list[str], rows: np.ndarray, width: int) -> np.ndarray:
        try:
            return np.loadtxt(
                [lines[row] for row in rows], usecols=range(width), comments=None, ndmin=2
            )
        except ValueError as error:
            found = re.search(r"string (.*) to \w+ at row (\d+)", str(error))
            if found is None:
                raise InputError(f"{self.path} is not a TNTP file: {error}") from None
            place = f"{self.path}, line {rows[int(found[2])] + 1}"
            raise InputError(f"{place}: {found[1][:60]} is not a number.") from None


def read_links_and_nodes(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The links of a network file, and its nodes with coordinates from the file beside it."""
    file = _File.read(path)
    if _ORIGIN.search(file.body, 0, 10_000):
        raise InputError(f"{path} holds trips, not a network.")
    links = file.table(_LINK_FIELDS, least=5)
    if len(links) < (stated := file.size("NUMBER OF LINKS")):
        raise InputError(
            f"{path} ends at line {links.index[-1]} after {len(links):,} links, but "
            f"<NUMBER OF LINKS> is {stated:,.0f}. It may have been cut short."
        )
    headings = [text.lower() for text in file.comments if "capacity" in text.lower()]
    if headings and not any("toll" in text for text in headings):
        last = {"road_class": "lanes"} if re.search(r"lanes\W*$", headings[-1]) else {}
        links = links.rename(columns=last).drop(columns="toll", errors="ignore")
    if "road_class" in links:
        links["road_class"] = as_ids([links["road_class"]])[0]
    timed = re.search(
        r"time\s*(\(.*?\))", " ".join([*headings, *file.tags.values()]), re.IGNORECASE
    )
    units = Units(weight=unit_of(timed[1], "weight") if timed else None)
    # A time worked out as 0 / 0 comes as inf or as nothing, but a link of no length takes none.
    links.loc[(links["length"] == 0) & ~(links["weight"] < np.inf), "weight"] = 0.0
    need(links, ["weight"])
    return directed_links(links, units=units), _nodes(
        file, np.union1d(links["source"], links["target"])
    )


def _nodes(file: _File, ids: np.ndarray) -> pd.DataFrame:
    zones = np.arange(1, int(max(0, file.size("NUMBER OF ZONES"))) + 1)
    # Zones are the first nodes only where ids start from 1. Otherwise the demand names them.
    zones = zones if np.isin(zones, ids).any() else zones[:0]
    nodes = pd.DataFrame(index=np.union1d(ids, zones))
    if zones.size:
        nodes["zone"] = nodes.index.isin(zones)
    nodes["through"] = (nodes.index >= file.size("FIRST THRU NODE")) | (nodes.index < 1)
    if (sibling := node_table(file.path)) is not None:
        places = _File.read(sibling).table(("node", "x", "y"), least=3)
        nodes = nodes.join(places.drop_duplicates("node").set_index("node"))
    return nodes


def read_trips(path: Path) -> pd.DataFrame:
    """The blocks of `destination : flow;` under each `Origin`, as a demand table."""
    body = _File.read(path).body
    heads = list(_ORIGIN.finditer(body))
    if not heads:
        raise InputError(f"{path} has no line that starts with 'Origin', so it holds no trips.")
    starts, ends = (
        [0, *(head.end() for head in heads)],
        [*(head.start() for head in heads), len(body)],
    )
    for start, end in zip(starts, ends, strict=True):
        found = _TRIPS.match(body, start, end) if start else re.compile(r"\s*").match(body)
        if found and found.end() < end:
            line, rest = body.count("\n", 0, found.end()) + 1, body[found.end() : end]
            raise InputError(
                f"{path}, line {line}: 'Origin N' or 'destination : trips;' is needed, "
                f"not {rest.splitlines()[0][:40]!r}."
            )
    blocks = [body[start:end] for start, end in zip(starts[1:], ends[1:], strict=True)]
    numbers = " ".join(blocks).translate(str.maketrans(":;,", "   ")).split()
    values = np.array(list(map(float, numbers))).reshape(-1, 2)
    characters = np.frombuffer(body.encode(), np.uint8)
    breaks, colons = (np.flatnonzero(characters == ord(mark)) for mark in "\n:")
    lines = np.searchsorted(breaks, colons) + 1
    origins = np.repeat([int(head[1]) for head in heads], [block.count(":") for block in blocks])
    columns = {
        "origin": origins,
        "destination": values[:, 0].astype(np.int64),
        "flow": values[:, 1],
    }
    table = pd.DataFrame(columns, pd.Index(lines, name="line"))
    remark(str(path), "TNTP trips")
    return demand_table(table, str(path))


def read_flows(path: Path) -> pd.DataFrame:
    """The volumes of a flow file, as counts."""
    file = _File.read(path)
    if file.size("NUMBER OF LINKS") > 0 and any("power" in text.lower() for text in file.comments):
        raise InputError(f"{path} holds a network, not flows.")
    if _ORIGIN.search(file.body, 0, 10_000):
        raise InputError(f"{path} holds trips, not flows.")
    return file.table(("source", "target", "count"), least=3)
