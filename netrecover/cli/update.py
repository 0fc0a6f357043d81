"""`netrecover update`: beliefs about a table of outcomes, updated on data and moments."""

from __future__ import annotations

import operator
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.common import Flag, Gamma, Json, Output, Report, Title, finish, inputs_are_read
from netrecover.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Repeated = Annotated[list[str] | None, Parameter(negative="")]

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_EVENT = re.compile(rf"\s*(.+?)\s*({'|'.join(_COMPARISONS)})\s*(.+?)\s*:([^:]+)")


def update(
    table: Path,
    /,
    *,
    mean: Repeated = None,
    lower: Repeated = None,
    upper: Repeated = None,
    event: Repeated = None,
    prior: str | None = None,
    counts: str | None = None,
    likelihood: str | None = None,
    log_likelihood: str | None = None,
    label: str | None = None,
    dirichlet: Flag = False,
    gamma: Gamma = "0",
    output: Output = None,
    report: Report = None,
    title: Title = None,
    as_json: Json = False,
) -> None:
    """Update beliefs on data and known means together.

    With counts, the beliefs are a Dirichlet over the outcomes' shares. Otherwise they are a
    probability per row, so the rows may be draws or survey records to reweight. Columns named
    prior, count, likelihood or log_likelihood serve as such without being asked for.

    Parameters
    ----------
    table
        A row per outcome.
    mean
        COLUMN=VALUE: the posterior mean of a column. Repeat it for several.
    lower
        COLUMN=VALUE: the least that a column's mean may be.
    upper
        COLUMN=VALUE: the most that a column's mean may be.
    event
        A comparison and its posterior probability, such as "age>=65:0.2" or "town=Ayr:0.1".
    prior
        The column of prior weights, or of the Dirichlet's concentrations. The default is flat.
    counts
        The column of how often each outcome was seen.
    likelihood
        The column of the data's probability under each outcome.
    log_likelihood
        The column of its log.
    label
        The column that names the outcomes. The default is the first that can.
    dirichlet
        Hold beliefs about the shares even though there are no counts.
    """
    from netrecover.formats.output import check_outputs

    check_outputs([output], protect=[table], others=[report], matrices=[])
    means, least, most = (_values(texts) for texts in (mean, lower, upper))
    events = {text.rpartition(":")[0].strip(): _event(text) for text in event or ()}
    roles = {
        "prior": prior,
        "count": counts,
        "likelihood": likelihood,
        "log_likelihood": log_likelihood,
    }
    measured = list(means | least | most)
    rows, given = _read(table, measured, [parts[0] for parts in events.values()], roles, label)
    inputs_are_read()
    f = {name: rows[name] for name in measured}
    f |= {name: _holds(rows, *parts[:3]) for name, parts in events.items()}
    means |= {name: parts[3] for name, parts in events.items()}
    moments: dict[str, Any] = {"f": f, "mean": means} if f else {}
    if not f and not given.keys() - {"prior"}:
        raise InputError(
            f"There is nothing to update on: {table.name} has no counts or likelihood, "
            "and no --mean is given."
        )

    post: nr.Dirichlet | nr.Discrete
    if dirichlet or "count" in given:
        if least or most or given.keys() - {"prior", "count"} or gamma not in ("0", "entropy"):
            raise InputError(
                "A Dirichlet takes counts, --mean and --event, "
                "but no likelihood, --lower, --upper or --gamma."
            )
        post = nr.Dirichlet(given.get("prior", 1), rows.index).update(given.get("count"), **moments)
        result = post.describe() if output else rows
    else:
        taken = [column.name for column in given.values()]
        variables = rows.drop(columns=taken) if len(taken) < rows.shape[1] else rows
        post = nr.Discrete(variables, given.get("prior")).update(
            given.get("likelihood"),
            log_likelihood=given.get("log_likelihood"),
            lower=least or None,
            upper=most or None,
            divergence=gamma,
            **moments,
        )
        name = "probability"
        while name in rows:
            name = f"updated_{name}"
        result = rows.assign(**{name: post.probabilities}).reset_index(drop=True)
    settings = {"mean": mean, "lower": lower, "upper": upper, "event": event, "gamma": gamma}
    finish(
        post,
        {output: result},
        inputs={"table": table},
        report=report,
        as_json=as_json,
        title=title,
        settings={name: value for name, value in settings.items() if value},
    )


def _read(
    path: Path,
    measured: list[str],
    compared: list[str],
    roles: dict[str, str | None],
    label: str | None,
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The table, indexed by its outcomes, and the column that plays each role."""
    from netrecover.formats.tables import read_table
    from netrecover.labels import check_unique

    asked = [*measured, *compared, *filter(None, [*roles.values(), label])]
    taken = {name.lower() for name in asked}
    names = {role: name or role for role, name in roles.items() if name or role not in taken}
    numbers = list(dict.fromkeys([*measured, *names.values()]))
    rows = read_table(
        path,
        list(dict.fromkeys(asked)),
        ids=[label] if label and label not in numbers else [],
        numbers=numbers,
        synonyms={"count": ("counts",)}
        if names.get("count") == "count" and "counts" not in taken
        else None,
    )
    if lost := [name for name in asked if name not in rows]:
        raise InputError(f"The column {lost[0]} is spelled in two ways. Keep to one.")
    for name in rows.columns.intersection(numbers):
        if ((rows[name] % 1 == 0) & (rows[name].abs() < 2**53)).all():
            rows[name] = rows[name].astype("int64")  # to be written back as it was read
    first, texts = rows.iloc[:, 0], rows.select_dtypes(exclude=["number", "bool"])
    naming = [column for _, column in texts.items()]
    naming += [first] if first.dtype.kind == "i" and first.name not in names.values() else []
    naming = [column for column in naming if column.is_unique and column.notna().all()]
    if label:
        rows = rows.set_index(label, drop=False)
        check_unique(rows.index, f"{path.name}, column {label},")
    elif naming:
        rows = rows.set_index(naming[0])
    else:
        rows = rows.set_axis("on line " + rows.index.astype(str)).rename_axis(None)
    return rows, {role: rows[name] for role, name in names.items() if name in rows}


def _values(texts: list[str] | None) -> dict[str, float]:
    values = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name:
            raise InputError(f"Expected COLUMN=VALUE, such as age=40, not {text!r}.")
        if name in values:
            raise InputError(f"{name} is given two values.")
        values[name] = _number(value, text)
    return values


def _event(text: str) -> tuple[str, str, str, float]:
    """The column, the comparison, the value compared with, and the probability."""
    if not (match := _EVENT.fullmatch(text)):
        raise InputError(
            f"Expected an event and its probability, such as age>=65:0.2, not {text!r}."
        )
    if not 0 <= (probability := _number(match[4], text)) <= 1:
        raise InputError(f"The probability in {text!r} must lie from 0 to 1.")
    return match[1], match[2], match[3], probability


def _holds(rows: pd.DataFrame, name: str, comparison: str, text: str) -> pd.Series:
    column = rows[name]
    if column.isna().any():
        raise InputError(f"{name} is empty for outcome {column.isna().idxmax()}.")
    value: Any = text
    if column.dtype.kind == "b" and text.lower() in ("true", "false"):
        value = text.lower() == "true"
    elif column.dtype.kind in "biuf":
        value = _number(text, name + comparison + text)
    return _COMPARISONS[comparison](column, value)


def _number(text: str, whole: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{text!r} in {whole!r} is not a number.") from None
