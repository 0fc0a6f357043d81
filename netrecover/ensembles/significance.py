"""A statistic of the observed network, against its values in sampled ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.inverse.operators import Array
from netrecover.summary import Result, Summary

ALTERNATIVES = ("two-sided", "greater", "less")


@dataclass(frozen=True, eq=False, repr=False)
class EnsembleTest(Result):
    """The result of `Ensemble.test`.

    Attributes
    ----------
    name
        Of the statistic.
    observed
        Its value on the observed network.
    values
        Its values on the samples, without the `undefined` ones on which it was not finite.
    alternative
        "two-sided", "greater" or "less".
    """

    name: str
    observed: float
    values: Array
    alternative: str
    undefined: int

    @property
    def mean(self) -> float:
        """Over the samples."""
        return float(self.values.mean())

    @property
    def sd(self) -> float:
        """The standard deviation over the samples."""
        return float(self.values.std(ddof=1))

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
        above = np.count_nonzero(self.values >= self.observed - self._rounding)
        below = np.count_nonzero(self.values <= self.observed + self._rounding)
        tails = {"greater": above + 1, "less": below + 1, "two-sided": 2 * (min(above, below) + 1)}
        return min(float(tails[self.alternative] / (len(self.values) + 1)), 1.0)

    @property
    def _rounding(self) -> float:
        return 1e-12 * abs(self.observed)

    def summary(self) -> Summary:
        """The observed value, its distribution and the verdict's figures."""
        facts = {
            "observed": self.observed,
            "mean": self.mean,
            "standard deviation": self.sd,
            "z-score": self.z_score,
            f"p-value ({self.alternative})": self.pvalue,
            "samples": len(self.values),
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
