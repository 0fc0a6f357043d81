"""From what the user passes to a model: a formula, arrays or a moment function."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from netrecover.errors import InputError
from netrecover.mpd.model.base import Model
from netrecover.mpd.model.design import design_from_arrays
from netrecover.mpd.model.function import MomentFunction
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.nonlinear import FunctionModel
from netrecover.mpd.model.sampling_units import Sampling


def callers_scope() -> Mapping[str, Any]:
    """The names in reach of whoever called the calling function, for a formula's transforms."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") == "contextlib":  # a verb's decorator
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


def read_linear(
    model: Any, data: Any, instruments: Any, sampling: Sampling, scope: Mapping[str, Any]
) -> Instruments:
    """The variables of a formula and its data, or of an outcome, regressors and instruments."""
    if data is None or callable(model):
        raise InputError("Give a formula and its data, or an outcome and its regressors.")
    if isinstance(model, str):
        from netrecover.mpd.model.formula import as_table, design_from_formula

        if instruments is not None:
            raise InputError("A formula names its own instruments, as in 'y ~ [x ~ z]'.")
        data = as_table(data)
        design = design_from_formula(model, data, scope)
    else:
        design = design_from_arrays(model, data, instruments)
    return Instruments(design, sampling.units(data, design.labels, design.kept))


def read_model(
    model: Any,
    data: Any,
    instruments: Any,
    start: Any,
    jacobian: Callable[..., Any] | None,
    sampling: Sampling,
    scope: Mapping[str, Any],
) -> Model:
    """The model that the arguments of `fit_mpd` describe."""
    if not callable(model):
        if start is not None or jacobian is not None:
            raise InputError("start and jacobian go with a moment function, not a linear model.")
        return LinearModel(read_linear(model, data, instruments, sampling, scope))
    if instruments is not None:
        raise InputError("A moment function applies its own instruments: pass them in its data.")
    function = MomentFunction(model, data, start, jacobian)
    return FunctionModel(function, sampling.units(data, function.labels, function.kept))
