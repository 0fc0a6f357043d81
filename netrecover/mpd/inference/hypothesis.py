"""Hypotheses and functions of the parameters, read from text such as "a = 0, b / c = 1"."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from netrecover.aliases import MatrixLike, VectorLike
from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import as_index, as_numbers, listing, locate, show

Names: TypeAlias = Hashable | Iterable[Hashable]
ParameterFunction: TypeAlias = Callable[[pd.Series], VectorLike]
Functions: TypeAlias = str | Sequence[str] | Mapping[str, str] | ParameterFunction
Hypothesis: TypeAlias = (
    str | Sequence[str] | ParameterFunction | VectorLike | tuple[MatrixLike, VectorLike]
)

# Each function, and its derivative.
_FUNCTIONS: dict[str, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "sqrt": (np.sqrt, lambda value: 0.5 / np.sqrt(value)),
}


@dataclass(frozen=True, eq=False)
class Expansion:
    """Functions of the parameters at the estimate: their `values` and `jacobian`."""

    names: pd.Index
    values: Array
    jacobian: Array
    linear: bool

    def __post_init__(self) -> None:
        if not (self.values.size and np.isfinite([*self.values, *self.jacobian.flat]).all()):
            raise InputError(
                f"Need finite numbers and derivatives at the estimate, unlike those of "
                f"{listing(self.names) or 'nothing'}."
            )


def read_hypothesis(
    hypothesis: Hypothesis, params: pd.Series, errors: Callable[[], Array]
) -> Expansion:
    """The functions that the hypothesis sets to zero."""
    names = params.index
    texts = isinstance(hypothesis, list | tuple) and all(isinstance(h, str) for h in hypothesis)
    if texts or isinstance(hypothesis, str) or callable(hypothesis):
        return read_functions(hypothesis, params, errors)  # type: ignore[arg-type]
    if isinstance(hypothesis, Mapping | pd.Series):
        matrix = np.eye(len(names))[choose(list(hypothesis.keys()), names)]
        values = as_numbers([value for _, value in hypothesis.items()], "The hypothesis")
        labels = [f"{show(name)} = {value}" for name, value in hypothesis.items()]
    else:
        given = hypothesis if isinstance(hypothesis, tuple) and len(hypothesis) == 2 else None
        matrix = np.atleast_2d(as_numbers(given[0] if given else hypothesis, "The hypothesis"))
        values = as_numbers(given[1], "The hypothesis").ravel() if given else np.zeros(len(matrix))
        labels = ["linear restrictions"]
    if matrix.shape != (values.size, len(names)):
        raise InputError(
            "A hypothesis needs, for each restriction, a value and a weight on each of the "
            f"{len(names)} parameters."
        )
    return Expansion(as_index(labels), matrix @ params.to_numpy() - values, matrix, True)


def read_functions(
    functions: Functions, params: pd.Series, errors: Callable[[], Array]
) -> Expansion:
    """Expressions in the parameters' names, or a Python function of their Series."""
    if callable(functions):
        return _differentiate(functions, params, errors())
    texts = [functions] if isinstance(functions, str) else functions
    texts = list(texts.values() if isinstance(texts, Mapping) else texts)
    found = [pair for text in texts for pair in _read_text(str(text), params)]
    names = [name for name, _ in found]
    if isinstance(functions, Mapping):
        if len(found) != len(functions):
            raise InputError("Give each name one expression.")
        names = list(functions)
    values, slopes, linear = zip(*(dual for _, dual in found), strict=True) if found else [()] * 3
    return Expansion(as_index(names), np.array(values), np.array(slopes), all(linear))


def choose(wanted: Names, names: pd.Index) -> list[int]:
    """The positions of one parameter's name, or of several."""
    one = isinstance(wanted, str) or not isinstance(wanted, Iterable)
    listed: list[Hashable] = [wanted] if one else list(wanted)  # type: ignore[arg-type, list-item]
    positions = locate(listed, names)
    if unknown := [name for name, at in zip(listed, positions, strict=True) if at < 0]:
        raise InputError(
            f"There is no parameter {listing(unknown)}. There are {listing(names, 12)}."
        )
    return positions.tolist()


def _differentiate(function: ParameterFunction, params: pd.Series, errors: Array) -> Expansion:
    """By central differences, each a small part of its parameter's standard error."""

    def call(values: Array) -> pd.Series:
        result = function(pd.Series(values, params.index))
        if isinstance(result, Mapping | pd.Series):
            return pd.Series(result, dtype=float)
        numbers = as_numbers(result, "The function's value").ravel()
        return pd.Series(numbers, [f"f{j}" for j in range(len(numbers))])

    centre = params.to_numpy()
    sizes = np.where((errors > 0) & (errors < np.inf), errors, abs(centre) + (centre == 0))
    steps = np.diag(np.maximum(1e-5 * sizes, 1e-9 * abs(centre)))
    slopes = [(call(centre + step) - call(centre - step)) / (2 * step.sum()) for step in steps]
    values = call(centre)
    return Expansion(values.index, values.to_numpy(), np.transpose(slopes), False)


class _Dual(NamedTuple):
    """A value with its gradient, for differentiation in forward mode."""

    value: float
    slopes: Array
    linear: bool


def _read_text(text: str, params: pd.Series) -> list[tuple[str, _Dual]]:
    """Each expression between commas. An equation stands for the difference of its sides."""
    # Names such as C(g)[T.b] are no Python, so each is swapped for a plain one.
    spelled = [name if isinstance(name, str) else f"params[{name}]" for name in params.index]
    choices = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True))) or "(?!)"
    pattern = rf"`?(?<![\w.])({choices})(?![\w.])`?"
    code = re.sub(pattern, lambda match: f"_{spelled.index(match[1])}", text)
    found = []
    try:
        for part in code.replace("==", "=").replace("^", "**").split(","):
            *others, last = (f"({side})" for side in part.split("="))
            name = re.sub(r"\b_(\d+)\b", lambda match: spelled[int(match[1])], part.strip())
            for expression in [f"{side} - {last}" for side in others] or [last]:
                with np.errstate(all="ignore"):
                    tree = ast.parse(expression, mode="eval").body
                    found.append((name, _evaluate(tree, params.to_numpy())))
    except (SyntaxError, ValueError, IndexError):
        raise InputError(
            f"Cannot read {text!r} as functions or restrictions, such as 'a = 0, b / exp(c) = 1', "
            f"of the parameters {listing(spelled, 12)}."
        ) from None
    return found


def _evaluate(node: ast.expr, params: Array) -> _Dual:
    """Only arithmetic is read, and nothing is run."""
    match node:
        case ast.Constant(int() | float() as value):
            return _Dual(np.float64(value), np.zeros(len(params)), True)
        case ast.Name(name) if name[0] == "_":
            return _Dual(params[j := int(name[1:])], np.eye(1, len(params), j)[0], True)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            factor = ast.Constant(-1 if isinstance(sign, ast.USub) else 1)
            return _evaluate(ast.BinOp(factor, ast.Mult(), operand), params)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [argument], []) if (
            name in _FUNCTIONS
        ):
            (function, derivative), (u, du, _) = _FUNCTIONS[name], _evaluate(argument, params)
            return _Dual(function(u), derivative(u) * du if du.any() else du, not du.any())
        case ast.BinOp(first, operator, second):
            (u, du, left), (v, dv, right) = _evaluate(first, params), _evaluate(second, params)
            linear = left and right
            match operator:
                case ast.Add():
                    return _Dual(u + v, du + dv, linear)
                case ast.Sub():
                    return _Dual(u - v, du - dv, linear)
                case ast.Mult():
                    return _Dual(u * v, du * v + u * dv, linear and not (du.any() and dv.any()))
                case ast.Div():
                    return _Dual(u / v, (du - u / v * dv) / v, linear and not dv.any())
                case ast.Pow():
                    slopes = v * u ** (v - 1) * du + (u**v * np.log(u) * dv if dv.any() else 0)
                    return _Dual(u**v, slopes, linear and not (du.any() or dv.any()))
    raise ValueError("not arithmetic")
