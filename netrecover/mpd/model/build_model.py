"""From what the user passes to a model: a formula, arrays or a moment function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Literal, TypeAlias, TypedDict

import networkx as nx
import pandas as pd

from netrecover.aliases import MatrixLike, VectorLike
from netrecover.arrays import Mask
from netrecover.errors import InputError
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.design import LinearDesign, as_table, design_from_arrays, with_columns
from netrecover.mpd.model.function import MomentFunction, Moments
from netrecover.mpd.model.glm import FAMILIES, fit_glm
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.nonlinear import FunctionModel
from netrecover.mpd.model.panel import PanelColumns, panel_names
from netrecover.mpd.model.sampling_units import Clusters, PerRow, Sampling, SamplingUnits

ModelLike: TypeAlias = str | Moments | VectorLike
Context: TypeAlias = int | Mapping[str, object]
FamilyName: TypeAlias = Literal["linear", "poisson", "logit"]


class ModelOptions(TypedDict, total=False):
    """The options of `fit_mpd` that describe the model and its sample."""

    family: FamilyName
    panel: PanelColumns | None
    weights: PerRow | None
    clusters: Clusters | None
    dependence: nx.Graph | None
    radius: int | None
    blocks: int | None
    smoothing: int | None
    instruments: MatrixLike | None
    start: VectorLike | None
    jacobian: Moments | None


def formula_context(model: object, context: Context) -> Mapping[str, object]:
    """The names that a formula's transforms may use. A number counts from the verb's caller."""
    if not isinstance(context, int | Mapping):
        raise InputError("context must map names to values, or count frames above the caller.")
    if not isinstance(model, str):
        return {}
    from formulaic.utils.context import capture_context

    return capture_context(context + 2 if isinstance(context, int) else context) or {}


def read_linear(
    model: ModelLike, data: object, context: Mapping[str, object], options: ModelOptions
) -> Instruments:
    """The variables of a formula and its data, or of an outcome, regressors and instruments."""
    if _family(options) != "linear":
        raise InputError("This needs a linear model.")
    design, units_of = _read_design(model, data, context, options)
    if design.offset is not None:
        raise InputError("In a linear model, subtract an offset on the left, as in 'y - o ~ x'.")
    return Instruments(design, units_of(design.kept))


def read_model(
    model: ModelLike, data: object, context: Mapping[str, object], options: ModelOptions
) -> MomentModel:
    """The model that the arguments of `fit_mpd` describe."""
    family = _family(options)
    if not callable(model):
        if family == "linear":
            return LinearModel(read_linear(model, data, context, options))
        design, units_of = _read_design(model, data, context, options)
        return fit_glm(design, FAMILIES[family], units_of)
    if options.get("instruments") is not None:
        raise InputError("A moment function applies its own instruments: pass them in its data.")
    if family != "linear" or options.get("panel") is not None:
        raise InputError("family and panel go with a formula, not with a moment function.")
    moments = MomentFunction(model, data, options.get("start"), options.get("jacobian"))
    return FunctionModel(moments, _sampling(options).units(data, moments.labels, moments.kept))


def _family(options: ModelOptions) -> str:
    family = str(options.get("family") or "linear").lower()
    if family not in ("linear", *FAMILIES):
        raise InputError(f"Unknown family {family!r}. Choose from linear, {', '.join(FAMILIES)}.")
    return family


def _sampling(options: ModelOptions) -> Sampling:
    if unknown := options.keys() - ModelOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}")
    return Sampling(**{field.name: options.get(field.name) for field in fields(Sampling)})  # type: ignore[arg-type]


def _read_design(
    model: ModelLike, data: object, context: Mapping[str, object], options: ModelOptions
) -> tuple[LinearDesign, Callable[[Mask], SamplingUnits]]:
    """The design, and the function that gives the units of any of its rows."""
    if data is None or callable(model):
        raise InputError("Give a formula and its data, or an outcome and its regressors.")
    if options.get("start") is not None or options.get("jacobian") is not None:
        raise InputError("start and jacobian go with a moment function, not a linear model.")
    sampling, panel, nodes = _sampling(options), options.get("panel"), None
    if isinstance(model, str):
        from netrecover.mpd.model.formula import design_from_formula

        if options.get("instruments") is not None:
            raise InputError("A formula names its own instruments, as in 'y ~ [x ~ z]'.")
        data = table = as_table(data)
        grouped = sampling.clusters is not None or sampling.dependence is not None
        design = design_from_formula(model, table, context, panel, grouped)
        nodes = _panel_nodes(table, panel, sampling.dependence)
    elif panel is not None:
        raise InputError("panel goes with a formula, whose lag() and diff() it orders.")
    else:
        design = design_from_arrays(model, data, options.get("instruments"))
    return design.checked(), partial(sampling.units, data, design.labels, nodes=nodes)


def _panel_nodes(
    table: pd.DataFrame, panel: PanelColumns | None, graph: nx.Graph | None
) -> pd.Series | None:
    """In a panel the nodes are the units, unless the graph's own nodes are pairs."""
    if not isinstance(graph, nx.Graph) or len(names := panel_names(panel, table.index)) < 2:
        return None
    return (
        None if panel is None and table.index[0] in graph else with_columns(table, names)[names[0]]
    )
