"""A covariance matrix that is a sum of terms, some of which may be negative."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from netrecover.arrays import Array
from netrecover.inverse.linalg.positive_definite import Cholesky


@dataclass(frozen=True, eq=False)
class Covariance:
    """The `total`, which with several ways of clustering or a network need not be positive.

    Attributes
    ----------
    partial
        The covariances that allow for less: each way alone, or no dependence. They stand in where
        the total is not positive.
    cautious
        Whether they also stand in where they are larger, as by MacKinnon, Nielsen and Webb.
    """

    total: Array
    partial: tuple[Array, ...] = ()
    cautious: bool = False

    def mapped(self, matrix: Array) -> Covariance:
        """That of `matrix @ variables`."""
        total, *partial = (matrix @ part @ matrix.T for part in (self.total, *self.partial))
        return replace(self, total=total, partial=tuple(partial))

    def variances(self) -> Array:
        total = self.total.diagonal()
        largest = np.max([part.diagonal() for part in (self.total, *self.partial)], axis=0)
        return np.maximum(largest if self.cautious else np.where(total > 0, total, largest), 0.0)

    def matrix(self) -> Array:
        """A positive semi-definite matrix with `variances` on its diagonal."""
        if not self.partial:
            return self.total
        errors = np.sqrt(self.variances())
        scales = np.outer(errors, errors)
        values, vectors = np.linalg.eigh(self.total / np.where(scales > 0, scales, 1.0))
        root = vectors * np.sqrt(np.maximum(values, 1e-12))
        root *= (errors / np.linalg.norm(root, axis=1))[:, None]
        return root @ root.T

    def wald(self, gap: Array) -> float:
        """`gap' inv(V) gap`: the least over the covariances that count."""
        if not self.variances().all():
            return np.inf if gap.any() else 0.0
        parts = [self.total]
        if self.partial and not is_positive(self.total):
            parts = [part for part in self.partial if is_positive(part)] or [self.matrix()]
        elif self.cautious:
            parts += self.partial
        return min(float(gap @ Cholesky(part.copy())(gap)) for part in parts)


def is_positive(matrix: Array) -> bool:
    """Whether a symmetric matrix is positive definite, whatever the variables' units."""
    if not (matrix.diagonal() > 0).all():
        return False
    scales = np.sqrt(matrix.diagonal())
    return bool(np.linalg.eigvalsh(matrix / np.outer(scales, scales)).min(initial=1.0) > 1e-13)
