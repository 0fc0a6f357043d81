"""Linear restrictions on the parameters, read from text such as "a = 0, b + 2 * c = 1"."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from netrecover.aliases import MatrixLike, VectorLike
from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import as_numbers, listing, locate, show

Names: TypeAlias = Hashable | Iterable[Hashable]
Hypothesis: TypeAlias = str | Sequence[str] | VectorLike | tuple[MatrixLike, VectorLike]


def read_hypothesis(hypothesis: Hypothesis, names: pd.Index) -> tuple[Array, Array, str]:
    """`R`, `r` and a description, for the hypothesis `R params = r`."""
    if isinstance(hypothesis, list | tuple) and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        rows = _read_text(hypothesis, names)
        matrix, values, text = rows[:, :-1], -rows[:, -1], hypothesis
    elif isinstance(hypothesis, Mapping | pd.Series):
        matrix = np.eye(len(names))[choose(list(hypothesis.keys()), names)]
        values = as_numbers([value for _, value in hypothesis.items()], "The hypothesis")
        text = ", ".join(f"{show(name)} = {value}" for name, value in hypothesis.items())
    else:
        given = hypothesis if isinstance(hypothesis, tuple) and len(hypothesis) == 2 else None
        matrix = np.atleast_2d(as_numbers(given[0] if given else hypothesis, "The hypothesis"))
        values = as_numbers(given[1], "The hypothesis").ravel() if given else np.zeros(len(matrix))
        text = "linear restrictions"
    finite = np.isfinite(matrix).all() and np.isfinite(values).all()
    if not (finite and values.size and matrix.shape == (values.size, len(names))):
        raise InputError(
            f"A hypothesis needs finite numbers: for each restriction, a value and a weight on "
            f"each of the {len(names)} parameters."
        )
    return matrix, values, text


def choose(wanted: Names, names: pd.Index) -> list[int]:
    """The positions of one parameter's name, or of several."""
    wanted = (
        [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)
    )
    positions = locate(wanted, names)
    if unknown := [name for name, at in zip(wanted, positions, strict=True) if at < 0]:
        raise InputError(
            f"There is no parameter {listing(unknown)}. There are {listing(names, 12)}."
        )
    return positions.tolist()


def _read_text(text: str, names: pd.Index) -> Array:
    """A row per restriction: its weight on each parameter, then its constant."""
    # Names such as C(g)[T.b] are no Python, so each is swapped for a plain one.
    spelled = {
        name if isinstance(name, str) else f"params[{name}]": j for j, name in enumerate(names)
    }
    choices = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True))) or "(?!)"
    code = re.sub(rf"`?(?<![\w.])({choices})(?![\w.])`?", lambda m: f"_{spelled[m[1]]}", text)
    rows = []
    try:
        for restriction in code.replace("==", "=").split(","):
            sides = [ast.parse(side.strip(), mode="eval").body for side in restriction.split("=")]
            *others, last = [_linear(side, len(names)) for side in sides]
            rows += [side - last for side in others] or [last]
    except (SyntaxError, ValueError):
        raise InputError(
            f"Cannot read {text!r} as linear restrictions, such as 'a = 0, b + 2 * c = 1', "
            f"on the parameters {listing(spelled, 12)}."
        ) from None
    return np.array(rows)


def _linear(node: ast.expr, size: int) -> Array:
    """An expression's weights on the parameters, and its constant. Nothing is run."""
    match node:
        case ast.Constant(int() | float() as value):
            return np.append(np.zeros(size), value)
        case ast.Name(name) if name[0] == "_" and int(name[1:]) < size:
            return np.eye(size + 1)[int(name[1:])]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            left, right = _linear(first, size), _linear(second, size)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not (left[:-1].any() and right[:-1].any()):
                    return left * right[-1] if left[:-1].any() else right * left[-1]
                case ast.Div() if right[-1] and not right[:-1].any():
                    return left / right[-1]
    raise ValueError("not linear")
