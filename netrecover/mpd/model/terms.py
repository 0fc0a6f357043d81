"""Parsing a formula such as `y ~ x + [w ~ z1 + z2] | firm + year` into terms by role."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term

from netrecover.errors import InputError
from netrecover.labels import listing

_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.ALL)
_SHAPE = "outcome ~ controls + [endogenous ~ instruments] | effects"
_NAME = re.compile(r"`([^`]+)`|Q\(['\"](.+?)['\"]\)|(?<![\w.])([^\W\d]\w*)")
_QUOTED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")
_EFFECT = re.compile(r"\s*(C\()?\s*(?:`([^`]+)`|([^\W\d][\w.]*))\s*(?(1)\))\s*")


@dataclass(frozen=True, eq=False)
class FormulaTerms:
    """A formula's terms, by role. Each of the `effects` lists the columns that it crosses."""

    outcome: list[Term]
    exogenous: list[Term]
    endogenous: list[Term]
    excluded: list[Term]
    offset: list[Term]
    effects: list[tuple[str, ...]]

    @property
    def terms(self) -> list[Term]:
        return self.outcome + self.exogenous + self.endogenous + self.excluded + self.offset

    @cached_property
    def factors(self) -> list[Factor]:
        return [factor for term in self.terms for factor in term.factors]

    @cached_property
    def bare_names(self) -> list[str]:
        """The columns that are used as they stand."""
        return [factor.expr for factor in self.factors if factor.eval_method.value == "lookup"]

    @cached_property
    def code(self) -> str:
        """The transforms' Python."""
        return " ".join(f.expr for f in self.factors if f.eval_method.value == "python")

    @cached_property
    def names_in_code(self) -> list[str]:
        """The columns, functions and constants that transforms mention."""
        return _names(self.code)

    @property
    def effect_columns(self) -> list[str]:
        return list(dict.fromkeys(name for effect in self.effects for name in effect))

    def check_exogenous(self, columns: Collection[str]) -> None:
        """Refuse a control that is made of an endogenous regressor: it would be an instrument."""
        sources = {str(term): _sources(term, columns) for term in self.endogenous}
        for term in self.exogenous:
            for name, source in sources.items():
                if source and source <= _sources(term, columns):
                    raise InputError(
                        f"{term} is outside the brackets, so it counts as exogenous, but it holds "
                        f"the endogenous {name}. Move it inside and give it an instrument, as in "
                        "[w + w:x ~ z + z:x]."
                    )


@contextmanager
def plain_errors() -> Iterator[None]:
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
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        hint = " Write a power with **, not ^." * ("xor" in str(error))
        raise InputError(f"Cannot use the formula: {str(error).splitlines()[0]}{hint}") from None


@lru_cache(maxsize=64)
def parse(formula: str, columns: tuple[str, ...]) -> FormulaTerms:
    """The terms of `formula`, in which a dot stands for the other `columns`."""
    misshapen = InputError(f"A formula reads {_SHAPE!r}, which {formula!r} does not.")
    if len(sides := _split(formula, "~")) != 2 or not sides[0].strip():
        raise misshapen
    left, (right, *bars) = sides[0].strip(), _split(sides[1], "|")
    if len(bars) > 1:
        raise misshapen
    effects = [_effect(part) for bar in bars for part in _split(bar, "+")]
    # On the left, arithmetic has no other meaning.
    left = f"I({left})" if len(_split(left, "-+*/^%<>=")) > 1 else left
    text = f"{left} ~ {right}" + " + 1" * bool(effects)
    with plain_errors():
        others = [name for name in columns if not any(name in effect for effect in effects)]
        context = {"__formulaic_variables_available__": others}
        parsed = Formula(text, _parser=_PARSER, _context=context)
        _check_nothing_vanishes(_PARSER.get_ast(text, context=context), context)
    stages = getattr(parsed.rhs, "deps", ())
    outcome, controls = parsed.lhs, parsed.rhs.root if stages else parsed.rhs
    brackets = [getattr(stage, side, None) for stage in stages for side in ("lhs", "rhs")]
    if not all(isinstance(part, SimpleFormula) for part in (outcome, controls, *brackets)):
        raise misshapen
    endogenous = list(dict.fromkeys(term for side in brackets[::2] for term in side or ()))
    offset = [term for term in controls if str(term).startswith("offset(")]
    exogenous = [term for term in controls if term.origin is None and term not in offset]
    stand_ins = {f"{term}_hat" for term in endogenous}
    if any(factor.expr in stand_ins for term in exogenous for factor in term.factors):
        raise InputError("Write interactions inside the brackets, as in [w + w:x ~ z + z:x].")
    if twice := [str(term) for term in endogenous if term in exogenous]:
        raise InputError(f"The formula has {listing(twice)} both as exogenous and as endogenous.")
    listed = dict.fromkeys(term for side in brackets[1::2] for term in side or ())
    excluded = [term for term in listed if term.degree and term not in exogenous]
    if own := [str(term) for term in outcome if term in (*exogenous, *endogenous, *excluded)]:
        raise InputError(f"The formula has its outcome {listing(own)} on the right side too.")
    effects = list(dict.fromkeys(effects))
    return FormulaTerms(list(outcome), exogenous, endogenous, excluded, offset, effects)


def _names(code: str) -> list[str]:
    return ["".join(match) for match in _NAME.findall(code)]


def _depths(text: str) -> tuple[str, list[int]]:
    """The text with its quotations blanked, and the depth of brackets after each character."""
    blanked = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    return blanked, np.cumsum([(char in "([{") - (char in ")]}") for char in blanked]).tolist()


def _split(text: str, separators: str) -> list[str]:
    """The pieces between the separators that are outside brackets and quotes."""
    blanked, depths = _depths(text)
    cuts = [j for j, char in enumerate(blanked) if char in separators and not depths[j]]
    return [text[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, None], strict=True)]


def _effect(text: str) -> tuple[str, ...]:
    matches = [_EFFECT.fullmatch(part) for part in _split(text, ":^")]
    if not all(matches):
        raise InputError(
            f"After the bar come columns of fixed effects, as in 'firm + region:year', "
            f"not {text.strip()!r}."
        )
    return tuple(dict.fromkeys(match[2] or match[3] for match in matches if match))


def _check_nothing_vanishes(tree: ASTNode, context: dict[str, list[str]]) -> None:
    """In a formula `x^2` and `x*x` mean `x`, and `a - b` means `a`, which few intend."""
    nodes = [tree]
    while nodes:
        node = nodes.pop()
        nodes += [part for part in node.args if isinstance(part, ASTNode)]
        if (symbol := node.operator.symbol) not in ("^", "**", "*", ":", "-"):
            continue
        operands = [part.to_terms(context=context) for part in node.args]
        *before, last = ([*map(str, getattr(terms, "root", terms))] for terms in operands)
        first = before[0] if before else []
        if symbol == "-":
            if absent := [term for term in last if term not in first and term != "1"]:
                raise InputError(
                    f"'- {absent[0]}' removes a term that the formula does not have. For a "
                    f"difference, write I({first[-1] if first else 'a'} - {absent[0]})."
                )
        elif len(first) == 1 and (first == last or symbol in ("^", "**")):
            power = last[0] if symbol in ("^", "**") else 2
            raise InputError(
                f"In a formula, {first[0]}{symbol}{last[0]} is just {first[0]}. For the power, "
                f"write I({first[0]}**{power})."
            )


def _sources(term: Term, columns: Collection[str]) -> set[str]:
    """The columns that a term is made of. A lag counts as a variable of its own."""
    found = set()
    for factor in term.factors:
        code = factor.expr
        if factor.eval_method.value == "lookup":
            found.add(code)
            continue
        while lagged := re.search(r"\b(lag|\w+\.shift)\(", code):
            depths = _depths(code)[1]
            end = depths.index(depths[lagged.end() - 1] - 1, lagged.end()) + 1
            found.add(code[lagged.start() : end])
            code = code[: lagged.start()] + code[end:]
        found |= {name for name in _names(code) if name in columns}
    return found
