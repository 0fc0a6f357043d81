"""Divergences `D(x, q) = sum q phi(x / q)`: the Cressie-Read family and its mixtures."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from netrecover.aliases import VectorLike
from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import align, as_numbers

if TYPE_CHECKING:
    from cvxpy import Expression

NAMED_GAMMAS = {"likelihood": -1.0, "hellinger": -0.5, "entropy": 0.0, "euclidean": 1.0}


class Divergence(ABC):
    """A strictly convex `phi` of the ratio `t = x / q`, with `phi(1) = phi'(1) = 0`.

    A new divergence gives `phi`, `slope`, `ratio`, `curvature` and `expression`, and
    `slope_range` if `phi'` is bounded. Scale it so that `phi''(1) = 1`.
    """

    @property
    def slope_range(self) -> tuple[float, float]:
        """The limits of `phi'` at zero and at infinity."""
        return -math.inf, math.inf

    @abstractmethod
    def phi(self, t: Array) -> Array:
        """The divergence per unit of prior, also at `t = 0`."""

    @abstractmethod
    def slope(self, t: Array) -> Array:
        """`phi'(t)`, for `t > 0`."""

    @abstractmethod
    def ratio(self, u: Array) -> Array:
        """The `t` at which `phi'(t) = u`, for `u` within `slope_range`."""

    @abstractmethod
    def curvature(self, t: Array) -> Array:
        """`phi''(t)`, for `t > 0`."""

    @abstractmethod
    def expression(self, t: Expression) -> Expression:
        """`phi` of a cvxpy expression."""

    @property
    def origin(self) -> float:
        """The slope from which `response` measures its argument.

        Near an end of `slope_range` the ratio depends on the distance from that end, which a
        float keeps in full only if it is measured from there.
        """
        return 0.0

    @property
    def nearest_gamma(self) -> float:
        """The gamma whose curvature this one has, at twice the prior."""
        return 1 + math.log2(self.curvature(np.array([2.0]))[0])

    def response(self, shifted: Array) -> tuple[Array, Array, Array]:
        """The ratio, its derivative and the conjugate `phi*` at slope `origin + shifted`."""
        least, most = self.slope_range
        u = shifted + self.origin
        with np.errstate(all="ignore"):
            t = np.where(u >= most, np.inf, self.ratio(np.clip(u, least, most)))
            t = np.where(u <= least, 0.0, t)
            rate = np.where(t > 0, 1 / self.curvature(t), 0.0)
            return t, rate, np.where(u >= most, np.inf, u * t - self.phi(t))

    def __call__(self, p: VectorLike, q: VectorLike) -> float:
        """The divergence of `p` from `q`. Two Series align by label."""
        if isinstance(p, pd.Series) and isinstance(q, pd.Series):
            q = align(q, p.index, "q")
        p, q = as_numbers(p, "p"), as_numbers(q, "q")
        if q.ndim and p.shape != q.shape:
            raise InputError(f"p has shape {p.shape}, but q has shape {q.shape}.")
        if not (np.all((p >= 0) & (p < np.inf)) and np.all((q >= 0) & (q < np.inf))):
            raise InputError("A divergence needs finite, non-negative p and q.")
        q = np.broadcast_to(q, p.shape)
        inside = q > 0
        outside = float(p[~inside].sum())
        total = float(q[inside] @ self.phi(p[inside] / q[inside]))
        return total + outside * self.slope_range[1] if outside else total


DivergenceLike: TypeAlias = Divergence | float | str


class _ClosedForm(Divergence):
    """A divergence with a `response` of its own, from which its ratio follows."""

    def ratio(self, u: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.response(np.asarray(u, dtype=float) - self.origin)[0]


@dataclass(frozen=True)
class CressieRead(_ClosedForm):
    """The power divergence `phi(t) = (t^(g+1) - (g+1) t + g) / (g (g+1))`, for any real gamma.

    Gamma 0 is entropy, -1 empirical likelihood, -0.5 Hellinger and 1 Euclidean.
    """

    gamma: float

    def __post_init__(self) -> None:
        if (
            isinstance(self.gamma, bool)
            or not isinstance(self.gamma, Real)
            or not math.isfinite(self.gamma)
        ):
            raise InputError(f"Gamma must be a finite number, not {self.gamma!r}.")
        object.__setattr__(self, "gamma", float(self.gamma) + 0.0)

    def __str__(self) -> str:
        names = [f" ({name})" for name, gamma in NAMED_GAMMAS.items() if gamma == self.gamma]
        return f"gamma {self.gamma:g}{''.join(names)}"

    @property
    def slope_range(self) -> tuple[float, float]:
        g = self.gamma
        return -1 / g if g > 0 else -math.inf, -1 / g if g < 0 else math.inf

    @property
    def origin(self) -> float:
        # Near gamma 0 the end of the range is so far off that measuring from it loses digits.
        return -1 / self.gamma if abs(self.gamma) >= 0.1 else 0.0

    def phi(self, t: Array) -> Array:
        g, t = self.gamma, np.asarray(t, dtype=float)
        with np.errstate(all="ignore"):
            log = np.log(t)
            # Each form is free of cancellation at one of the two poles, 0 and -1.
            if g > -0.5:
                inside = (t * _box_cox(log, g) - (t - 1)) / (g + 1)
            else:
                inside = (_box_cox(log, g + 1) - (t - 1)) / g
        return np.where(t == 0, 1 / (g + 1) if g > -1 else np.inf, inside)

    def slope(self, t: Array) -> Array:
        return _box_cox(np.log(t), self.gamma)

    def curvature(self, t: Array) -> Array:
        return t ** (self.gamma - 1)

    def response(self, shifted: Array) -> tuple[Array, Array, Array]:
        g = self.gamma
        if abs(g) < 1e-100:
            t = np.exp(shifted)
            return t, t, t - 1
        if not self.origin:
            change = np.maximum(g * shifted, -1.0)
            base, log = 1 + change, np.log1p(change) / g
            t = np.exp(log)
            return t, np.where(base > 0, t / base, 0.0), _box_cox(log, g + 1)
        base = np.maximum(g * shifted, 0.0)
        if g == 1:  # the two usual powers need a third of the arithmetic
            return base, (base > 0).astype(float), 0.5 * base * base - 0.5
        if g == -1:
            t = 1 / base
            return t, t * t, np.log(t)
        t = base ** (1 / g)
        rate = t / (np.maximum(base, 1e-300) if g > 0 else base)
        if g > -0.9:
            return t, rate, (t * base - 1) / (g + 1)
        conjugate = _box_cox(np.log(t), g + 1)
        return t, rate, conjugate if g > -1 else np.where(base > 0, conjugate, np.inf)

    def expression(self, t: Expression) -> Expression:
        import cvxpy as cp

        g = self.gamma
        if g == 1:
            return cp.square(t - 1) / 2
        # A cone solver cannot tell a power within 1e-6 of a pole from the pole itself.
        if abs(g) < 1e-6:
            return 1 - t - cp.entr(t)
        if abs(g + 1) < 1e-6:
            return t - 1 - cp.log(t)
        power = cp.power(t, g + 1, approx=(4 * g).is_integer())
        return (power - (g + 1) * t + g) / (g * (g + 1))


@dataclass(frozen=True)
class Mixture(_ClosedForm):
    """`1 - alpha` times entropy plus `alpha` times empirical likelihood."""

    alpha: float

    def __post_init__(self) -> None:
        if not isinstance(self.alpha, Real) or not 0 <= self.alpha <= 1:
            raise InputError(f"A mixture's alpha must lie from 0 to 1, not {self.alpha!r}.")
        object.__setattr__(self, "alpha", float(self.alpha))

    @classmethod
    def from_entropy_weight(cls, b: float, n: int) -> Mixture:
        """The mixture that maximises `sum(-(1 - b) p ln p + b ln p)` over `n` cells.

        The two agree when the prior is uniform and `p` sums to 1.
        """
        if not (0 <= b <= 1 and n >= 1):
            raise InputError(f"Need a weight from 0 to 1 and at least one cell, not {b} and {n}.")
        return cls(b * n / (1 - b + b * n))

    def __str__(self) -> str:
        return f"mixture {self.alpha:g}"

    @property
    def slope_range(self) -> tuple[float, float]:
        return -math.inf, 1.0 if self.alpha == 1 else math.inf

    @property
    def origin(self) -> float:
        return self.alpha

    def phi(self, t: Array) -> Array:
        return np.sum([weight * part.phi(t) for weight, part in self._parts()], axis=0)

    def slope(self, t: Array) -> Array:
        return np.sum([weight * part.slope(t) for weight, part in self._parts()], axis=0)

    def curvature(self, t: Array) -> Array:
        return (1 - self.alpha + self.alpha / t) / t

    def response(self, shifted: Array) -> tuple[Array, Array, Array]:
        from scipy.special import wrightomega

        a = self.alpha
        if a in (0, 1):
            return CressieRead(-a).response(shifted)
        odds, level = a / (1 - a), shifted / (1 - a)
        omega = wrightomega(math.log(odds) - level)
        # The forms are equal; the second holds where omega underflows.
        t = np.where(omega > 1e-3, odds / omega, np.exp(level + omega))
        return t, t / ((1 - a) * (1 + omega)), (1 - a) * (t - 1) + a * np.log(t)

    def expression(self, t: Expression) -> Expression:
        return sum(weight * part.expression(t) for weight, part in self._parts())

    def _parts(self) -> list[tuple[float, CressieRead]]:
        parts = [(1 - self.alpha, CressieRead(0)), (self.alpha, CressieRead(-1))]
        return [(weight, part) for weight, part in parts if weight]


ENTROPY = CressieRead(0)


def as_divergence(divergence: DivergenceLike) -> Divergence:
    """The divergence meant by an object, a gamma, a name, or text such as "mixture:0.3"."""
    if isinstance(divergence, Divergence):
        return divergence
    if not isinstance(divergence, str):
        return CressieRead(divergence)
    text = divergence.strip().lower()
    if text in NAMED_GAMMAS:
        return CressieRead(NAMED_GAMMAS[text])
    try:
        number = float(text.removeprefix("mixture:"))
    except ValueError:
        raise InputError(
            f"Unknown divergence {divergence!r}. Give a number (gamma), mixture:ALPHA, "
            f"or one of {', '.join(NAMED_GAMMAS)}."
        ) from None
    return Mixture(number) if text.startswith("mixture:") else CressieRead(number)


def _box_cox(log: Array, power: float) -> Array:
    """`(t^power - 1) / power` from `ln t`, accurate as the power passes through 0."""
    return np.expm1(power * log) / power if abs(power) > 1e-100 else log
