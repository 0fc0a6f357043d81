"""What the command `snap` says of its matches."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from netrecover.summary import Result, Summary

_SHOWN = 20


@dataclass(frozen=True, eq=False)
class SnappedCounts(Result):
    """The counts before and after snapping. Both are indexed by their line in the file."""

    given: pd.DataFrame
    snapped: pd.DataFrame

    def summary(self) -> Summary:
        """The distances, and the first doubtful sites."""
        rows = self.snapped[~self.snapped.index.duplicated()]
        rows = rows.reindex(columns=["site", "x", "y", "snap_distance", "doubt"])
        doubtful = rows.dropna(subset="doubt").drop(columns="snap_distance")
        facts = {
            "Rows snapped": rows["snap_distance"].count(),
            "Rows left out": self.given.index.nunique() - len(rows),
            "Rows in doubt": len(doubtful),
            "Median distance": rows["snap_distance"].median(),
            "Greatest distance": rows["snap_distance"].max(),
        }
        listed = doubtful.dropna(axis=1, how="all").drop_duplicates().head(_SHOWN)
        return Summary("Counts on links", facts, {"First doubts": listed} if len(listed) else {})
