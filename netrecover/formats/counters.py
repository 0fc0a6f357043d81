"""Counters as devices export them. `od/series/counters.py` does the conversion."""

from __future__ import annotations

import os
from typing import Unpack

import pandas as pd

from netrecover.columns import counts_table, remark
from netrecover.formats.files import FilePath
from netrecover.formats.tables import Options, read_table
from netrecover.od.series.counters import INTERFACES, InterfacesLike, interface_table, to_loads


def read_interfaces(path: FilePath, **options: Unpack[Options]) -> pd.DataFrame:
    """Read the link that each counter is on.

    Parameters
    ----------
    path
        A table of `interface` and either `link` or `source, target`. If a link has several
        interfaces, a column `direction` says which count what enters it and which what leaves.
    **options
        As in `read_table`.

    Examples
    --------
    >>> from pathlib import Path
    >>> import netrecover as nr
    >>> _ = Path("ports.csv").write_text("interface,link\\nr1:xe-0,a->b\\nr2:xe-3,b->a\\n")
    >>> nr.read_interfaces("ports.csv")["link"].tolist()
    ['a->b', 'b->a']
    """
    table = read_table(
        path, ["interface"], ids=list(INTERFACES), synonyms=INTERFACES, rest="drop", **options
    )
    return interface_table(table)


def counters_to_loads(
    table: pd.DataFrame,
    *,
    cumulative: bool | None,
    every: str | float | None,
    interfaces: FilePath | InterfacesLike | None,
) -> pd.DataFrame:
    """A standard table of raw counters as the loads of each interval."""
    if isinstance(interfaces, str | os.PathLike):
        interfaces = read_interfaces(interfaces)
    table = counts_table(table, keep_wide=True)
    loads, notes = to_loads(table, cumulative=cumulative, every=every, interfaces=interfaces)
    for note in notes:
        remark(loads.attrs["source"], note[0].lower() + note[1:-1])
    return loads if "time" in loads else loads.reset_index()
