"""A formula's terms and a table, turned into a design by formulaic."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from formulaic import Formula, ModelMatrices, ModelSpec, SimpleFormula
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.labels import as_numbers, listing, show
from netrecover.limits import check_size
from netrecover.mpd.model.design import LinearDesign, as_table, complete_rows, with_columns
from netrecover.mpd.model.fixed_effects import FixedEffect, FixedEffects
from netrecover.mpd.model.panel import TIME_TRANSFORMS, Panel, PanelColumns, panel_names
from netrecover.mpd.model.terms import FormulaTerms, parse, plain_errors
from netrecover.mpd.model.variables import DenseVariables, SparseVariables, Variables

_SPARSE_CELLS = 2_000_000  # of dummies, from which sparse storage repays its overhead


def design_from_formula(
    formula: str,
    data: pd.DataFrame,
    scope: Mapping[str, object],
    panel: PanelColumns | None,
    clustered: bool,
) -> LinearDesign:
    """The design that `formula` describes. Its transforms may use the names in `scope`."""
    terms = parse(formula, tuple(map(str, data.columns)) if "." in formula else ())
    data = with_columns(data, terms.bare_names + terms.effect_columns, terms.names_in_code)
    if terms.code or len(terms.factors) > len(terms.terms):
        terms.check_exogenous(data.columns)
    # A variable that happens to be named C or I must not hide the transform in `C(g)`.
    called = re.findall(r"(?<![\w.])(\w+)\s*\(", terms.code)
    context = {
        name: scope[name]
        for name in terms.names_in_code
        if name in scope and name not in data and scope[name] is not TRANSFORMS.get(name)
        if callable(scope[name]) or name not in called
    }
    names = panel_names(panel, data.index)
    timed = [name for name in TIME_TRANSFORMS if name in called and (names or name not in context)]
    _check_lags(terms, timed, names, clustered, data.index)
    order = Panel.of(with_columns(data, names), names) if timed or panel is not None else None
    present = np.ones(len(data), bool)
    for name in terms.effect_columns:
        present &= data[name].notna().to_numpy()
    if (numbers := _plain_columns(terms, data)) is not None:
        design = _plain_design(terms, numbers, data.index, present)
    else:
        evaluator = _Evaluator(terms, context, timed, names, order.step if order else 1)
        design = evaluator.design(data, order, present)
    if order is not None and names:
        differenced = str(terms.outcome[0]).startswith("diff(") and "diff" in timed
        design = replace(design, panel=order.subset(design.kept), differenced=differenced)
    if not terms.effects:
        return design
    rows = slice(None) if design.kept.all() else design.kept
    effects = [FixedEffect.of(data[list(columns)][rows]) for columns in terms.effects]
    for effect in effects:
        levels = effect.levels
        if levels.dtype.kind == "f" and (levels % 1).any() and 2 * len(levels) > len(effect.codes):
            raise InputError(
                f"{effect.name} holds measurements, not the levels of a fixed effect. Instruments "
                "go in brackets, as in 'y ~ [x ~ z]'."
            )
    return replace(design, effects=FixedEffects(effects))


def _check_lags(
    terms: FormulaTerms, timed: list[str], panel: tuple[str, ...], clustered: bool, index: pd.Index
) -> None:
    grouped = clustered or bool(terms.effects)
    if timed and not panel and (grouped or index.nlevels > 1 or not index.is_unique):
        raise InputError(
            f"{timed[0]}() would run from one unit's rows into the next one's. Name the unit and "
            'the time, as in panel=("firm", "year"), or the time alone for one series.'
        )
    method = re.search(r"(?<!np)\.(shift|diff|pct_change)\(", terms.code)
    if method and (grouped or panel) and "groupby" not in terms.code:
        raise InputError(
            f".{method[1]}() ignores the panel's units and gaps. Use lag() or diff(), with panel=."
        )


def _plain_columns(terms: FormulaTerms, table: pd.DataFrame) -> dict[str, pd.Series] | None:
    """The terms' columns, if each is numeric as it stands. Formulaic would triple a fit's time."""
    singles = [name for term in terms.terms if (name := str(term)) != "1"]
    if len(terms.outcome) != 1 or singles != terms.bare_names or "Intercept" in singles:
        return None
    columns = {name: table[name] for name in singles}
    return columns if all(column.dtype.kind in "fbiu" for column in columns.values()) else None


def _plain_design(
    terms: FormulaTerms, numbers: dict[str, pd.Series], labels: pd.Index, present: Mask
) -> LinearDesign:
    roles = [
        ["Intercept" if name == "1" else name for name in map(str, role)]
        for role in (terms.outcome, terms.exogenous, terms.endogenous, terms.excluded)
    ]
    if terms.effects:
        roles[1].remove("Intercept")
    names = [name for role in roles for name in role]
    columns, kept = complete_rows(_stack(names, numbers, len(labels)), present)
    _, first, second, end = np.cumsum([len(role) for role in roles]).tolist()
    regressors, instruments = [*range(1, second)], [*range(1, first), *range(second, end)]
    encode = partial(_encode_plain, names[1:second])
    return LinearDesign(columns, names, regressors, instruments, labels, kept, encode)


def _stack(names: list[str], table: Mapping[str, pd.Series] | pd.DataFrame, rows: int) -> Array:
    columns = np.empty((len(names), rows))
    for name, column in zip(names, columns, strict=True):
        column[:] = 1.0 if name == "Intercept" else as_numbers(table[name], name)
    return columns


def _encode_plain(names: list[str], data: object) -> pd.DataFrame:
    table = with_columns(as_table(data), [name for name in names if name != "Intercept"])
    return pd.DataFrame(_stack(names, table, len(table)).T, table.index, names)


@dataclass(frozen=True, eq=False)
class _Evaluator:
    """Evaluates terms on a table. `timed` lists the transforms that take the `panel`'s order."""

    terms: FormulaTerms
    context: dict[str, object]
    timed: list[str]
    panel: tuple[str, ...]
    step: int

    def design(self, data: pd.DataFrame, order: Panel | None, present: Mask) -> LinearDesign:
        terms, table = self.terms, _tidy(data, self.terms)
        sparse = _dummy_cells(terms, table) > _SPARSE_CELLS
        with plain_errors():
            matrices, kept = self._matrices(table, order, present, "sparse" if sparse else "numpy")
        parts = matrices.y, matrices.x, matrices.z, matrices.o
        y, x, z, _ = (list(part.model_spec.column_names) for part in parts)
        if len(y) != 1:
            raise InputError(f"The outcome must be one numeric column, not {listing(y)}.")
        # The effects hold the intercept, which was there to give each category a base level.
        skip = int(bool(terms.effects))
        extra = [j for j, name in enumerate(z) if name not in x]
        blocks = [matrices.y, matrices.x[:, skip:], matrices.z[:, extra]]
        names = [re.sub(r"^I\((.*)\)$", r"\1", y[0]), *x[skip:], *(z[j] for j in extra)]
        columns: Variables
        if sparse:
            columns = SparseVariables.of(sp.csc_array(sp.hstack(blocks, dtype=float).T))
        else:
            columns = DenseVariables(np.empty((len(names), int(kept.sum()))))
            np.concatenate([as_numbers(b, "The model").T for b in blocks], out=columns.values)
        regressors = list(range(1, 1 + len(x) - skip))
        instruments = [names.index(name, 1) for name in z[skip:]]
        encode = partial(self._encode, matrices.x.model_spec, matrices.o.model_spec)
        offset = np.asarray(matrices.o.sum(axis=1), dtype=float).ravel() if terms.offset else None
        return LinearDesign(
            columns, names, regressors, instruments, data.index, kept, encode, offset
        )

    def _context(self, order: Panel | None) -> dict[str, object]:
        timed = {name: getattr(order, name) for name in self.timed}
        return {"offset": TRANSFORMS["I"]} | self.context | timed

    def _matrices(
        self, table: pd.DataFrame, order: Panel | None, present: Mask, output: str
    ) -> tuple[ModelMatrices, Mask]:
        """The matrices `y`, `x`, `z` and `o` of the complete rows, and the mask of those rows."""
        terms = self.terms
        controls = sorted(terms.exogenous, key=lambda term: term.degree > 0)
        parts = {"y": terms.outcome, "o": terms.offset}
        parts |= {"x": controls + terms.endogenous, "z": controls + terms.excluded}
        formula = Formula(**{key: SimpleFormula(v, _ordering="none") for key, v in parts.items()})
        used = [name for name in {*terms.bare_names, *terms.names_in_code} if name in table]
        options: dict[str, object] = {"output": output}
        # `center(x)` and its kind must learn from complete rows, but a lag needs each row in place.
        complete = present & table[used].notna().all(axis=1).to_numpy()
        if terms.code and complete.any() and not complete.all():
            context = self._context(order and order.subset(complete))
            learned = formula.get_model_matrix(table[complete], context=context, **options)
            options["transform_state"] = learned.x.model_spec.transform_state
        dropped = set(np.flatnonzero(~present).tolist())

        def evaluate(rows: pd.DataFrame) -> ModelMatrices:
            # Only the materializer itself adds the rows that it drops to the set.
            materializer = PandasMaterializer(rows, context=self._context(order))
            return materializer.get_model_matrix(formula, drop_rows=dropped, **options)

        matrices = evaluate(table)
        kept = np.ones(len(table), bool)
        kept[list(dropped)] = False
        if not kept.any():
            raise InputError("No row has a value for every variable of the model.")
        # A declared category that no complete row has would give an empty column.
        trimmed = {
            name: table[name].cat.set_categories(seen)
            for name in used
            if isinstance(table[name].dtype, pd.CategoricalDtype)
            and len(seen := table[name][kept].cat.remove_unused_categories().cat.categories)
            < len(table[name].cat.categories)
        }
        return evaluate(table.assign(**trimmed)) if trimmed else matrices, kept

    def _encode(self, spec: ModelSpec, offset: ModelSpec, data: object) -> pd.DataFrame:
        """The regressors of new rows, then any offsets."""
        terms = replace(self.terms, outcome=[], excluded=[])
        given = with_columns(as_table(data), terms.bare_names, terms.names_in_code)
        order = None
        if set(self.timed) & set(terms.names_in_code):
            order = Panel.of(with_columns(given, self.panel), self.panel, self.step)
        with plain_errors():
            table = _tidy(given, terms)
            context = (self if order else replace(self, timed=[]))._context(order)
            frames = [
                part.get_model_matrix(table, context=context, output="pandas").reindex(table.index)
                for part in ([spec, offset] if terms.offset else [spec])
            ]
        values = np.hstack([as_numbers(frame, "The regressors") for frame in frames])
        return pd.DataFrame(values[:, bool(terms.effects) :], given.index)


def _tidy(data: pd.DataFrame, terms: FormulaTerms) -> pd.DataFrame:
    """The data on a plain index, with the columns in use in types that formulaic knows."""
    bare, table = terms.bare_names, data.reset_index(drop=True)
    used = [name for name in dict.fromkeys(bare + terms.names_in_code) if name in table]
    for name in used:
        column = with_columns(table, [name])[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fb":
            continue
        column = column.infer_objects()
        if column.dtype.kind in "iufb":
            # Small integer types would wrap around in a product or a power.
            coded = name in map(_coded_column, terms.factors)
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


def _dummy_cells(terms: FormulaTerms, table: pd.DataFrame) -> float:
    """The cells that the categories' columns have. Too many are refused before they are built."""
    total = 0.0
    for term in terms.terms:
        levels = 1.0
        for factor in term.factors:
            name = _coded_column(factor) or factor.expr
            if name in table and (name != factor.expr or table[name].dtype.kind == "O"):
                levels *= table[name].nunique()
        what = f"The term {term}, which could be absorbed after a bar,"
        check_size("dense cells", levels * len(table), what)
        total += len(table) * levels * (levels > 2)
    return total
