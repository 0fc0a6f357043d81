"""`netrecover mpd`: estimate a moment model from a table."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.common import Flag, Gamma, Json, Output, Report, Title, finish, inputs_are_read

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from netrecover.mpd.fitted import ModelEstimate

_COLUMN = r"`([^`]+)`|(?<![\w.'\"])([^\W\d]\w*)(?![\w(.])"  # a formula's words, but for functions
_TABLE_FORMATS = {".tex": "as_latex", ".html": "as_html", ".txt": "as_text"}

Expressions = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, negative="")]


def mpd(
    data: Path,
    formula: str,
    /,
    *more: str,
    gamma: Gamma = "-1",
    gammas: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    family: Literal["linear", "poisson", "logit"] = "linear",
    panel: str | None = None,
    weights: str | None = None,
    clusters: str | None = None,
    dependence: Path | None = None,
    node: str | None = None,
    radius: int | None = None,
    blocks: int | None = None,
    smoothing: int | None = None,
    cov_type: Literal["jackknife", "asymptotic"] | None = None,
    adjusted: Flag = False,
    combine: Flag = False,
    loss: str | None = None,
    shrink: bool = True,
    weak_interval: Flag = False,
    parameter: str | None = None,
    baselines: Flag = False,
    test: Expressions = None,
    function: Expressions = None,
    sheet: str | None = None,
    decimal: Literal[".", ","] | None = None,
    probabilities: Path | None = None,
    residuals: Path | None = None,
    table: Path | None = None,
    output: Output = None,
    report: Report = None,
    title: Title = None,
    json: Json = False,
) -> None:
    """Estimate a model with instruments and fixed effects by minimum power divergence.

    Parameters
    ----------
    data
        A table with a row per observation: CSV, xlsx, parquet or Stata.
    formula
        Such as "y ~ x + [w ~ z1 + z2] | firm", where z1 and z2 are instruments for w, and firm is
        a fixed effect. It is Python code.
    more
        Further formulas, to show side by side.
    gammas
        Such as -1,0,1: the divergences to show side by side, or with --combine, the candidates.
    family
        The form of the outcome's mean.
    panel
        The columns of unit and time for lag() and diff(), such as firm,year.
    weights
        The column of sampling weights.
    clusters
        The column that names each row's cluster, or several with commas between.
    dependence
        A network in which the rows of nearby nodes are correlated.
    node
        With --dependence: the column of each row's node. By default, the panel's unit.
    radius
        With --dependence: the number of links that correlation reaches over.
    blocks
        For rows in time order: the length of blocks to treat as clusters.
    smoothing
        For rows in time order: the number of lags to smooth the moments over.
    cov_type
        The standard errors. By default, the jackknife's.
    adjusted
        Use adjusted empirical likelihood, for small samples.
    combine
        Average several gammas and 2SLS, with the weights that minimise estimated risk.
    loss
        With --combine: all, prediction, or names of parameters with commas between.
    shrink
        With --combine: whether 2SLS is a candidate.
    weak_interval
        Give only the 95% confidence set that stays valid with weak instruments.
    parameter
        With --weak-interval: which endogenous regressor, if there are several.
    baselines
        Show 2SLS, LIML and two-step GMM too, with Hansen's J.
    test
        A hypothesis, such as "a = b" or "a / b = 1". It may be repeated.
    function
        A function of the parameters to estimate, such as "exp(a) - 1". It may be repeated.
    sheet
        The sheet of a workbook.
    decimal
        The decimal mark, if the file leaves it open.
    probabilities
        Write each row's implied probability here.
    residuals
        Write each row's prediction and residual here.
    table
        Write the regression table here, as .tex, .html or .txt.
    """
    from netrecover.columns import remark
    from netrecover.formats.output import check_outputs, staged

    formulas, refits = [formula, *more], gammas.split(",") if gammas and not combine else None
    of_one_fit = bool(test or function or probabilities or residuals or report)
    if combine + weak_interval + (gamma != "-1" or adjusted) > 1 or (refits and gamma != "-1"):
        raise nr.InputError(
            "Choose one of --combine, --weak-interval, --gammas, and a single fit (with --gamma "
            "or --adjusted)."
        )
    if (loss or not shrink) and not combine:
        raise nr.InputError("--loss and --no-shrink go with --combine.")
    if parameter and not weak_interval:
        raise nr.InputError("--parameter goes with --weak-interval.")
    extras = (more, refits, cov_type, baselines, test, function, probabilities, residuals, table)
    if weak_interval and any(extras):
        raise nr.InputError(
            "--weak-interval gives one formula's set, with no fit to go further on."
        )
    if (more or refits) and of_one_fit:
        raise nr.InputError(
            "--test, --function, --probabilities, --residuals and --report go with one fit, not "
            "with several formulas or --gammas."
        )
    if (node and not dependence) or (dependence and not (node or "," in (panel or ""))):
        raise nr.InputError("--dependence and --node, the column of each row's node, go together.")
    if table is not None and table.suffix.lower() not in _TABLE_FORMATS:
        raise nr.InputError(f"--table writes {', '.join(_TABLE_FORMATS)}, not {table.name}.")
    inputs = {"data": data, "dependence": dependence}
    check_outputs([output, probabilities, residuals], inputs.values(), [report, table], [])

    ways, order = _names(clusters), _names(panel)
    ids = [*ways, *order[:-1], *filter(None, [clusters, node])]
    rows = _read(data, formulas, [*order[-1:], *filter(None, [weights])], ids, sheet, decimal)
    options: dict[str, Any] = {"family": family, "panel": order or None, "weights": weights}
    options["clusters"] = clusters if clusters in rows or not ways[1:] else ways
    options |= {"radius": radius, "blocks": blocks, "smoothing": smoothing}
    options |= {"cov_type": cov_type} if cov_type else {}
    roles = {"weights": weights, "clusters": clusters, "panel": panel, "nodes": node}
    for role, columns in roles.items():
        remark(rows.attrs["source"], f"{role} from '{columns}'" if columns else "")
    graph = None
    if dependence is not None:
        rows, graph = _on_network(rows, dependence, node, order)
    inputs_are_read()

    verb: Any = nr.fit_mpd
    if weak_interval:
        verb, options["parameter"] = nr.weak_instrument_interval, parameter
    elif combine:
        verb, names = nr.combine_mpd, _names(loss or "all")
        options |= {"shrink": shrink, "loss": names if names[1:] else names[0]}
        options |= {"gammas": gammas.split(",")} if gammas else {}
    else:
        options |= {"divergence": refits[0] if refits else gamma, "adjusted": adjusted}
    fits = [verb(text, rows, dependence=graph, context={}, **options) for text in formulas]
    fit, outputs = fits[0], {output: _estimates(fits, refits)}
    if probabilities is not None:
        outputs[probabilities] = fit.probabilities.reset_index()
    if residuals is not None:
        predictions = fit.predict().to_frame("prediction")
        outputs[residuals] = predictions.assign(residual=fit.residuals.to_numpy()).reset_index()
    side_by_side = None
    if more or refits or baselines or table:
        side_by_side = nr.regression_table(fits, refits, baselines=baselines)
    summary = side_by_side
    if not (more or refits):
        summary = _summary(fit, test or [], function or [], side_by_side if baselines else None)
    settings = {"formula": formula} | {k: v for k, v in options.items() if v is not None}
    with staged(protect=inputs.values()) as stage:
        if table is not None:
            text = getattr(side_by_side, _TABLE_FORMATS[table.suffix.lower()])()
            stage(table).write_text(text + "\n", encoding="utf-8")
        finish(
            fit,
            outputs,
            inputs=inputs,
            report=report,
            as_json=json,
            settings=settings,
            title=title,
            summary=summary,
        )


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _read(
    path: Path,
    formulas: list[str],
    others: list[str],
    ids: list[str],
    sheet: str | None,
    decimal: Literal[".", ","] | None,
) -> pd.DataFrame:
    """The table. Clusters, units and effects are read as ids, so that 1.1 and 1.10 stay apart."""
    from netrecover.formats.cells import NO_NUMBER
    from netrecover.formats.tables import read_table

    def words(texts: list[str]) -> list[str]:
        return [quoted or bare for quoted, bare in re.findall(_COLUMN, " ".join(texts))]

    parts = [re.split(r"\|(?=[^\]~]*$)", formula) for formula in formulas]
    values = words([part[0] for part in parts]) + others
    ids = [*ids, *words([effects for part in parts for effects in part[1:]])]
    wanted, ids = [*values, *ids], [name for name in ids if name not in values]
    table = read_table(path, wanted=wanted, ids=ids, sheet=sheet, decimal=decimal)
    for name in set(ids) & set(table):
        # Among words NA may be a region, but among numbers it is a gap.
        gaps = table[name].isin(NO_NUMBER)
        if gaps.any() and table[name][~gaps].dropna().astype(str).str.fullmatch(r"[-\d.]+").all():
            table[name] = table[name].mask(gaps)
    return table


def _on_network(
    rows: pd.DataFrame, path: Path, node: str | None, panel: list[str]
) -> tuple[pd.DataFrame, nx.Graph]:
    """The rows indexed by node, and the graph. A list of links cannot name nodes that have none."""
    from netrecover.columns import remark
    from netrecover.labels import as_index, listing, locate

    if node and panel[1:] and node != panel[0]:
        raise nr.InputError(f"In a panel the nodes are the units, {panel[0]}: leave out --node.")
    if (name := node or panel[0]) not in rows:
        raise nr.InputError(f"The data have no column {name!r} to take the nodes from.")
    if (missing := rows[name].isna()).any():
        raise nr.InputError(f"The node is missing in line {listing(rows.index[missing])}.")
    graph, nodes = nr.read_network(path), as_index(rows[name].unique())
    if 2 * len(alone := nodes[locate(nodes, as_index(graph)) < 0]) > len(nodes):
        raise nr.InputError(f"{path} lacks most values of {name}, such as {listing(alone)}.")
    if len(alone):
        graph.add_nodes_from(alone)
        remark(str(path), f"no link at {listing(alone)}")
    return rows if panel[1:] else rows.set_index(name, drop=False), graph


def _estimates(fits: list[nr.MpdFit], gammas: list[str] | None) -> pd.DataFrame:
    """One fit's table, or those of several, numbered in turn."""
    import pandas as pd

    fits = [fit.refit(gamma) for fit in fits for gamma in gammas] if gammas else fits
    if not fits[1:]:
        return fits[0].to_frame()
    tables = {(j, fit.estimator): fit.to_frame() for j, fit in enumerate(fits, 1)}
    return pd.concat(tables, names=["fit", "estimator"]).reset_index()


def _summary(
    fit: ModelEstimate, tests: list[str], functions: list[str], baselines: nr.Summary | None
) -> nr.Summary:
    """The fit's summary, with what else was asked for."""
    import pandas as pd

    summary = fit.summary()
    tables, notes = dict(summary.tables), list(summary.notes)
    if functions:
        derived = fit.delta_method(functions).summary().tables["Parameters"]
        tables["Functions of the parameters"] = derived.rename_axis("Function")
    if tests:
        rows = [(t.hypothesis, t.name, t.stat, t.df, t.pvalue) for t in map(fit.test, tests)]
        headings = ["Hypothesis", "Test", "Statistic", "df", "P-value"]
        tables["Tests"] = pd.DataFrame(rows, columns=headings).set_index("Hypothesis")
    if baselines is not None:
        tables["Baselines"] = baselines.tables["Estimates"]
        notes += baselines.notes
    return nr.Summary(summary.title, summary.facts, tables, notes)
