"""What both kinds of belief share: checks on arguments, and the account of the last update."""

from __future__ import annotations

from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import as_numbers
from netrecover.limits import check_size
from netrecover.summary import Result, Summary
from netrecover.updating.moments import NO_MOMENTS, Moments

_SUPERSEDED = "Moments of earlier updates need no longer hold; keep=True keeps them in force."


class Beliefs(Result):
    """A prior or a posterior. The defaults describe one that was never updated.

    Attributes
    ----------
    prior
        The beliefs that the last update started from, or None.
    log_evidence
        The log of the probability that the prior gave to the last update's data.
    """

    prior: Self | None = None
    log_evidence: float = 0.0

    _first_prior: Self | None = None
    _moments: Moments = NO_MOMENTS
    _all_moments: Moments = NO_MOMENTS
    _multipliers: Array = np.empty(0)

    @property
    def multipliers(self) -> pd.Series:
        """Beta, for each moment of the last update."""
        return pd.Series(self._multipliers, self._moments.labels, name="multiplier").copy()

    @classmethod
    def _from_fields(cls, **fields: object) -> Self:
        made = object.__new__(cls)
        vars(made).update(fields)
        return made

    def _without_prior(self) -> Self:
        """The same beliefs less their own prior, so that a long chain does not pile up."""
        return self if self.prior is None else self._from_fields(**vars(self) | {"prior": None})

    def _summary(self, facts: dict, tables: dict, notes: list[str]) -> Summary:
        if len(self._all_moments) != len(self._moments):
            notes = [_SUPERSEDED, *notes]
        stage = "posterior" if self._first_prior else "prior"
        return Summary(f"{type(self).__name__} {stage}", facts, tables, notes)


def check_levels(levels: ArrayLike, what: str = "levels") -> Array:
    """Probability levels, as a vector."""
    levels = as_numbers(levels, what).ravel()
    if not (levels.size and ((levels >= 0) & (levels <= 1)).all()):
        raise InputError(f"{what} must lie from 0 to 1.")
    return levels


def check_draws(n: float, width: int) -> int:
    """A number of draws, of `width` numbers each."""
    if not (isinstance(n, Integral) or (isinstance(n, float) and n.is_integer())) or n < 0:
        raise InputError(f"n must be a whole number, and not negative; it is {n!r}.")
    check_size("dense cells", int(n) * width, "The sample", bytes_each=17)
    return int(n)
