"""Formulas such as `y ~ x + [w ~ z1 + z2]`, turned into a design by formulaic."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS

from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.labels import as_numbers, listing, show
from netrecover.limits import check_size
from netrecover.mpd.model.design import LinearDesign, complete_rows, with_columns

_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.ALL)
_SHAPE = "outcome ~ controls + [endogenous ~ instruments]"
_NAME = re.compile(r"`([^`]+)`|Q\(['\"](.+?)['\"]\)|(?<![\w.])([^\W\d]\w*)")


class FormulaTerms(NamedTuple):
    """A formula's terms, by role."""

    outcome: list[Term]
    exogenous: list[Term]
    endogenous: list[Term]
    excluded: list[Term]

    def factors(self) -> list[Factor]:
        return [factor for role in self for term in role for factor in term.factors]

    def bare_names(self) -> list[str]:
        """The columns that are used as they stand."""
        return [factor.expr for factor in self.factors() if factor.eval_method.value == "lookup"]

    def names_in_code(self) -> list[str]:
        """The columns, functions and constants that transforms mention."""
        code = [factor.expr for factor in self.factors() if factor.eval_method.value == "python"]
        return ["".join(match) for match in _NAME.findall(" ".join(code))]


def as_table(data: object) -> pd.DataFrame:
    """A frame from anything that pandas can make one of, or from a dict of one row's values."""
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        data = [data]
    try:
        return data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        reason = str(error).rstrip("!.")
        raise InputError(f"A formula needs a table, such as a DataFrame: {reason}.") from None


def design_from_formula(formula: str, data: pd.DataFrame, scope: Mapping[str, Any]) -> LinearDesign:
    """The design that `formula` describes. Its transforms may use the names in `scope`."""
    terms = _parse(formula, tuple(map(str, data.columns)) if "." in formula else ())
    if _is_plain(terms, with_columns(data, terms.bare_names())):
        return _plain_design(terms, data)
    table = _tidy(data, terms)
    # A variable that happens to be named C or I must not hide the transform in `C(g)`.
    called = re.findall(r"(\w+)\s*\(", formula)
    context = {
        name: scope[name]
        for name in terms.names_in_code()
        if name in scope and name not in table and scope[name] is not TRANSFORMS.get(name)
        if callable(scope[name]) or name not in called
    }
    with _plain_errors():
        matrices, kept = _evaluate(terms, table, context)
    y, x, z = matrices.y, matrices.x, matrices.z
    if y.shape[1] != 1:
        raise InputError(f"The outcome must be one numeric column, not {listing(y.columns)}.")
    extra = [name for name in z.columns if name not in x.columns]
    names = [*y.columns, *x.columns, *extra]
    columns = np.empty((len(names), len(y)))
    np.concatenate([as_numbers(part, "The model").T for part in (y, x, z[extra])], out=columns)
    regressors = list(range(1, 1 + x.shape[1]))
    instruments = [names.index(name, 1) for name in z.columns]
    encode = partial(_encode, terms._replace(outcome=[], excluded=[]), x.model_spec, context)
    return LinearDesign(columns, names, regressors, instruments, data.index, kept, encode)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn what formulaic raises into one line. Values that are not finite are judged later."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except InputError:
        raise
    except DataMismatchWarning as error:
        levels = str(error).partition("{")[2].rpartition("}")[0]
        raise InputError(f"The data have categories that the model lacks: {levels}.") from None
    except (FormulaicError, SyntaxError, TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"Cannot use the formula: {str(error).splitlines()[0]}") from None


@lru_cache(maxsize=64)
def _parse(formula: str, columns: tuple[str, ...]) -> FormulaTerms:
    with _plain_errors():
        context = {"__formulaic_variables_available__": columns}
        parsed = Formula(formula, _parser=_PARSER, _context=context)
    try:
        stages = getattr(parsed.rhs, "deps", ())
        outcome, right = parsed.lhs, parsed.rhs.root if stages else parsed.rhs
        sides = [side for stage in stages for side in (stage.lhs, stage.rhs)]
    except AttributeError:
        raise InputError(f"A formula reads {_SHAPE!r}, which {formula!r} does not.") from None
    if not all(isinstance(part, SimpleFormula) for part in (outcome, right, *sides)):
        raise InputError(f"A formula reads {_SHAPE!r}, which {formula!r} does not.")
    endogenous = list(dict.fromkeys(term for side in sides[::2] for term in side))
    exogenous = [term for term in right if term.origin is None]
    stand_ins = {f"{term}_hat" for term in endogenous}
    if any(factor.expr in stand_ins for term in exogenous for factor in term.factors):
        raise InputError("Write interactions inside the brackets, as in [w + w:x ~ z + z:x].")
    if twice := [str(term) for term in endogenous if term in exogenous]:
        raise InputError(f"The formula has {listing(twice)} both as exogenous and as endogenous.")
    listed = dict.fromkeys(term for side in sides[1::2] for term in side)
    excluded = [term for term in listed if term.degree and term not in exogenous]
    if own := [str(term) for term in outcome if term in (*exogenous, *endogenous, *excluded)]:
        raise InputError(f"The formula has its outcome {listing(own)} on the right side too.")
    return FormulaTerms(list(outcome), exogenous, endogenous, excluded)


def _tidy(data: pd.DataFrame, terms: FormulaTerms) -> pd.DataFrame:
    """The data on a plain index, with the columns in use in types that formulaic knows."""
    bare = terms.bare_names()
    table = with_columns(data, bare).reset_index(drop=True)
    used = [name for name in dict.fromkeys(bare + terms.names_in_code()) if name in table]
    for name in used:
        column = with_columns(table, [name])[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fb":
            continue
        column = column.infer_objects()
        if column.dtype.kind in "iufb":
            # Small integer types would wrap around in a product or a power.
            coded = name in map(_coded_column, terms.factors())
            if not coded or column.hasnans:
                table[name] = as_numbers(column, name)
        elif column.dtype.kind in "mMc":
            if name in bare:
                raise InputError(f"{name} holds {column.dtype} values. Turn them into numbers.")
        elif not isinstance(column.dtype, pd.CategoricalDtype):
            table[name] = column.astype(object)
            if name in bare:
                _check_text(table[name], data.index)
    return table


def _coded_column(factor: Factor) -> str | None:
    """The column that a factor such as `C(year)` turns into categories."""
    coded = re.match(r"C\(`?([^`,)]+)", factor.expr)
    return coded[1] if coded else None


def _check_text(column: pd.Series, labels: pd.Index) -> None:
    """Refuse a column of numbers that a stray word, or quoting, has turned into categories."""
    levels = pd.Series(column.dropna().unique())
    numeric = pd.to_numeric(levels, errors="coerce").notna()
    if numeric.mean() > 0.5 and not levels.isin([True, False]).all():
        row = int(column.isin(levels[numeric == numeric.all()]).argmax())
        raise InputError(
            f"{column.name} is text, since {labels.name or 'row'} {show(labels[row])} holds "
            f"{column[row]!r}. Make it numeric, or write C({column.name}) for categories."
        )


def _is_plain(terms: FormulaTerms, table: pd.DataFrame) -> bool:
    """Whether every term is a numeric column or the intercept, so that none needs evaluating."""
    bare, types = terms.bare_names(), dict(zip(table.columns, table.dtypes, strict=True))
    singles = [str(term) for role in terms for term in role if str(term) != "1"]
    return (
        len(terms.outcome) == 1
        and singles == bare
        and not {"1", "Intercept"} & set(bare)
        and all(types[name].kind in "fbiu" for name in bare)
    )


def _plain_design(terms: FormulaTerms, table: pd.DataFrame) -> LinearDesign:
    names = ["Intercept" if str(term) == "1" else str(term) for role in terms for term in role]
    columns, kept = complete_rows(_plain_columns(names, table))
    _, first, second, end = np.cumsum([len(role) for role in terms]).tolist()
    regressors, instruments = [*range(1, second)], [*range(1, first), *range(second, end)]
    encode = partial(_encode_plain, names[1:second])
    return LinearDesign(columns, names, regressors, instruments, table.index, kept, encode)


def _plain_columns(names: list[str], table: pd.DataFrame) -> Array:
    columns = np.empty((len(names), len(table)))
    for name, column in zip(names, columns, strict=True):
        column[:] = 1.0 if name == "Intercept" else as_numbers(table[name], name)
    return columns


def _encode_plain(names: list[str], data: object) -> pd.DataFrame:
    table = with_columns(as_table(data), [name for name in names if name != "Intercept"])
    return pd.DataFrame(_plain_columns(names, table).T, table.index, names)


def _evaluate(
    terms: FormulaTerms, table: pd.DataFrame, context: dict[str, Any]
) -> tuple[Any, Mask]:
    """The matrices `y`, `x` and `z` of the complete rows, and the mask of those rows."""
    outcome, exogenous, endogenous, excluded = terms
    parts = {"y": outcome, "x": exogenous + endogenous, "z": exogenous + excluded}
    formula = Formula(**{key: SimpleFormula(part, _ordering="none") for key, part in parts.items()})
    used = [name for name in {*terms.bare_names(), *terms.names_in_code()} if name in table]
    _check_width(terms, table)
    # `center(x)` and its kind must learn from complete rows, but a lag needs each row in place.
    options: dict[str, Any] = {"context": context}
    if terms.names_in_code() and 0 < len(complete := table.dropna(subset=used)) < len(table):
        specs = formula.get_model_matrix(complete, **options).model_spec
        options["transform_state"] = specs.x.transform_state
    matrices = formula.get_model_matrix(table, **options)
    kept = table.index.isin(matrices.y.index)
    # A declared category that no complete row has would give an empty column.
    trimmed = {
        name: table[name].cat.set_categories(seen)
        for name in used
        if isinstance(table[name].dtype, pd.CategoricalDtype)
        and len(seen := table[name][kept].cat.remove_unused_categories().cat.categories)
        < len(table[name].cat.categories)
    }
    if trimmed:
        matrices = formula.get_model_matrix(table.assign(**trimmed), **options)
    return matrices, kept


def _check_width(terms: FormulaTerms, table: pd.DataFrame) -> None:
    """Refuse categories with so many levels that their columns would not fit in memory."""
    for term in (term for role in terms for term in role):
        cells = float(len(table))
        for factor in term.factors:
            name = _coded_column(factor) or factor.expr
            if name in table and (name != factor.expr or table[name].dtype.kind == "O"):
                cells *= table[name].nunique()
        check_size("dense cells", cells, f"The term {term}")


def _encode(
    terms: FormulaTerms, spec: ModelSpec, context: dict[str, Any], data: object
) -> pd.DataFrame:
    given = as_table(data)
    with _plain_errors():
        table = _tidy(given, terms)
        matrix = spec.get_model_matrix(table, context=context)
    frame = pd.DataFrame(as_numbers(matrix, "The regressors"), matrix.index)
    return frame.reindex(table.index).set_axis(given.index)
