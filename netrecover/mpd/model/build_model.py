"""From what the user passes to a model: a formula, arrays or a moment function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias, TypedDict, Unpack

from netrecover.aliases import MatrixLike, VectorLike
from netrecover.errors import InputError
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.design import design_from_arrays
from netrecover.mpd.model.function import MomentFunction, Moments
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.nonlinear import FunctionModel
from netrecover.mpd.model.sampling_units import PerRow, Sampling

ModelLike: TypeAlias = str | Moments | VectorLike
Context: TypeAlias = int | Mapping[str, object]


class ModelOptions(TypedDict, total=False):
    """The options of `fit_mpd` that describe the model and its sample."""

    weights: PerRow | None
    clusters: PerRow | None
    instruments: MatrixLike | None
    start: VectorLike | None
    jacobian: Moments | None
    blocks: int | None
    smoothing: int | None


def formula_context(model: object, context: Context) -> Mapping[str, object]:
    """The names that a formula's transforms may use. A number counts from the verb's caller."""
    if not isinstance(model, str):
        return {}
    from formulaic.utils.context import capture_context

    return capture_context(context + 2 if isinstance(context, int) else context) or {}


def read_linear(
    model: ModelLike, data: object, context: Mapping[str, object], **options: Unpack[ModelOptions]
) -> Instruments:
    """The variables of a formula and its data, or of an outcome, regressors and instruments."""
    if data is None or callable(model):
        raise InputError("Give a formula and its data, or an outcome and its regressors.")
    if options.pop("start", None) is not None or options.pop("jacobian", None) is not None:
        raise InputError("start and jacobian go with a moment function, not a linear model.")
    instruments = options.pop("instruments", None)
    if isinstance(model, str):
        from netrecover.mpd.model.formula import as_table, design_from_formula

        if instruments is not None:
            raise InputError("A formula names its own instruments, as in 'y ~ [x ~ z]'.")
        data = as_table(data)
        design = design_from_formula(model, data, context)
    else:
        design = design_from_arrays(model, data, instruments)
    return Instruments(design, Sampling(**options).units(data, design.labels, design.kept))  # type: ignore[misc]


def read_model(
    model: ModelLike, data: object, context: Mapping[str, object], **options: Unpack[ModelOptions]
) -> MomentModel:
    """The model that the arguments of `fit_mpd` describe."""
    if not callable(model):
        return LinearModel(read_linear(model, data, context, **options))
    if options.pop("instruments", None) is not None:
        raise InputError("A moment function applies its own instruments: pass them in its data.")
    moments = MomentFunction(model, data, options.pop("start", None), options.pop("jacobian", None))
    return FunctionModel(moments, Sampling(**options).units(data, moments.labels, moments.kept))  # type: ignore[misc]
