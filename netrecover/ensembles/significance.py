"""A Monte Carlo test: a statistic of the observed network against its values in samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from netrecover.aliases import Seed
from netrecover.arrays import Array, Positions
from netrecover.errors import InputError
from netrecover.parallel import parallel_map
from netrecover.progress import report
from netrecover.summary import Result, Summary

if TYPE_CHECKING:
    import networkx as nx

Alternative: TypeAlias = Literal["two-sided", "greater", "less"]
Statistic: TypeAlias = Callable[["nx.Graph"], float]
Draw: TypeAlias = Callable[[np.random.Generator], "nx.Graph"]

_BATCH = 25


def run_test(
    statistic: Statistic,
    graph: nx.Graph,
    draw: Draw,
    samples: int,
    alternative: Alternative,
    seed: Seed,
) -> EnsembleTest:
    """Measure the graph and the samples. Each has its own random stream, whoever draws it."""
    if not callable(statistic):
        raise InputError("The statistic must be a function of a graph, such as nx.transitivity.")
    if alternative not in get_args(Alternative):
        raise InputError(f"alternative must be one of {', '.join(get_args(Alternative))}.")
    if not (isinstance(samples, int | np.integer) and samples >= 2):
        raise InputError(f"A test needs a whole number of samples from 2 up, not {samples!r}.")
    seen = statistic(graph)
    if not isinstance(seen, int | float | np.number | np.bool_):
        raise InputError(f"The statistic must return one number, not a {type(seen).__name__}.")
    if not np.isfinite(seen):
        raise InputError(f"The statistic is {seen} on the observed network.")
    seeds = np.random.default_rng(seed).integers(2**63, size=samples)
    batches = (seeds[start : start + _BATCH] for start in range(0, samples, _BATCH))
    values: list[float] = []
    for batch in parallel_map(partial(_measure, statistic, draw), batches):
        values += batch
        report("Sampling", len(values) / samples, now=True)
    finite = np.array(values)[np.isfinite(values)]
    if len(finite) < 2:
        raise InputError("The statistic is undefined on nearly all samples.")
    name = getattr(statistic, "__name__", "<lambda>").replace("<lambda>", "the statistic")
    return EnsembleTest(name, float(seen), finite, alternative, samples - len(finite))


def _measure(statistic: Statistic, draw: Draw, seeds: Positions) -> list[float]:
    import networkx as nx

    try:
        return [float(statistic(draw(np.random.default_rng(seed)))) for seed in seeds]
    except (nx.NetworkXException, ZeroDivisionError) as error:
        raise InputError(
            f"The statistic failed on a sample ({error}). Samples may have isolated nodes or "
            "fall apart; let it return NaN for those that are to be left out."
        ) from error


@dataclass(frozen=True, eq=False, repr=False)
class EnsembleTest(Result):
    """The result of `Ensemble.test`.

    Attributes
    ----------
    name, observed
        The statistic's name, and its value on the observed network.
    undefined
        The number of samples on which it was not finite, which are left out.
    """

    name: str
    observed: float
    _values: Array
    alternative: Alternative
    undefined: int

    @property
    def values(self) -> Array:
        """The statistic on each sample."""
        return self._values.copy()

    @property
    def mean(self) -> float:
        """The mean over the samples."""
        return float(self._values.mean())

    @property
    def sd(self) -> float:
        """The standard deviation over the samples."""
        return float(self._values.std(ddof=1))

    @property
    def z_score(self) -> float:
        """Standard deviations from the mean. If the samples do not vary: zero or infinite."""
        gap = self.observed - self.mean
        if self.sd > self._rounding:
            return gap / self.sd
        return 0.0 if abs(gap) <= self._rounding else float(np.copysign(np.inf, gap))

    @property
    def pvalue(self) -> float:
        """The share of networks as extreme as the observed one, which counts among them."""
        above = np.count_nonzero(self._values >= self.observed - self._rounding)
        below = np.count_nonzero(self._values <= self.observed + self._rounding)
        tails = {"greater": above + 1, "less": below + 1, "two-sided": 2 * (min(above, below) + 1)}
        return min(float(tails[self.alternative] / (len(self._values) + 1)), 1.0)

    @property
    def _rounding(self) -> float:
        return 1e-12 * abs(self.observed)

    def summary(self) -> Summary:
        """The observed value, its null distribution and its p-value."""
        facts = {
            "observed": self.observed,
            "mean": self.mean,
            "standard deviation": self.sd,
            "z-score": self.z_score,
            f"p-value ({self.alternative})": self.pvalue,
            "samples": len(self._values),
        }
        note = (
            f"The statistic was undefined on {self.undefined:,} more samples, which are left out."
        )
        return Summary(f"Test of {self.name}", facts, notes=[note] if self.undefined else [])

    def __repr__(self) -> str:
        return (
            f"<EnsembleTest of {self.name}: observed {self.observed:.5g}, mean {self.mean:.5g}, "
            f"z {self.z_score:.3g}, p {self.pvalue:.3g}>"
        )
