"""The intervals of the largest unknowns, where they are cheap enough for a report."""

from __future__ import annotations

import pandas as pd
from bokeh.models import Plot
from numpy.typing import ArrayLike

from netrecover.arrays import Array
from netrecover.report.charts import dot_plot

MAX_MEASUREMENTS = 2500
MAX_UNKNOWNS = 200_000

MEANING = (
    "Each bar holds the true value with 90% probability, if the prior and the measurements err "
    "as the fit assumes."
)


def too_costly(measurements: int, unknowns: int) -> str:
    """Why the intervals are left out, or nothing if they are not."""
    if measurements <= MAX_MEASUREMENTS and unknowns <= MAX_UNKNOWNS:
        return ""
    return (
        f"With {measurements:,} measurements and {unknowns:,} unknowns, intervals would take too "
        "long for this report. The result's intervals() method gives them for chosen unknowns."
    )


def reach(intervals: pd.DataFrame) -> float:
    """Half the intervals' width, as a share of the estimates."""
    width = (intervals["upper"] - intervals["lower"]).sum()
    return float(width / 2 / (intervals["estimate"].abs().sum() or 1.0))


def interval_columns(intervals: pd.DataFrame, prefix: str = "") -> dict[str, Array]:
    """The intervals' ends, as columns of a table."""
    return {f"{prefix}90% {end}": intervals[end].to_numpy() for end in ("lower", "upper")}


def interval_chart(title: str, intervals: pd.DataFrame, prior: ArrayLike, axis: str) -> Plot:
    """The estimates with their intervals, and the prior beside them."""
    estimates = intervals["estimate"].rename("Estimate")
    return dot_plot(title, estimates, axis, limits=intervals, beside=pd.Series(prior, name="Prior"))
