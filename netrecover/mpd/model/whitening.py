"""Orthonormal versions of variables, so that no later step depends on their units."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from netrecover.arrays import Array, Positions
from netrecover.inverse.operators import DenseOperator

_DEPENDENT = 1e-10


def coordinates(variables: Array, shares: Array) -> Array:
    """A small matrix with a column per variable, and the same weighted inner products."""
    gram = DenseOperator(variables).gram(shares)
    factor, failed = lapack.dpotrf(gram)
    if not failed and (factor.diagonal() ** 2 > 1e-5 * gram.diagonal()).all():
        return factor
    # Squaring has lost the digits that tell nearly dependent variables from dependent ones.
    return np.asarray(np.linalg.qr((variables * np.sqrt(shares)).T, mode="r"))


def independent(columns: Array) -> list[int]:
    """The positions of the columns that are not combinations of earlier ones."""
    if 0 < columns.shape[1] <= len(columns):
        rests = lapack.dgeqrf(columns)[0].diagonal()
        if (rests**2 > _DEPENDENT**2 * np.vecdot(columns.T, columns.T)).all():
            return list(range(len(rests)))
    basis = np.empty(columns.shape[::-1])
    kept: list[int] = []
    for position, column in enumerate(columns.T):
        known = basis[: len(kept)]
        rest = column - (known @ column) @ known
        rest -= (known @ rest) @ known
        if (length := np.sqrt(rest @ rest)) > _DEPENDENT * np.sqrt(column @ column):
            basis[len(kept)] = rest / length
            kept.append(position)
    return kept


def whitener(columns: Array, chosen: list[int]) -> Array:
    """The matrix that turns all variables into the `chosen` ones, made orthonormal in turn."""
    transform = np.zeros((len(chosen), columns.shape[1]))
    if chosen:
        triangle = np.triu(lapack.dgeqrf(columns[:, chosen])[0][: len(chosen)])
        transform[:, chosen] = lapack.dtrtri(triangle)[0].T
    return transform


def confined(variables: Array, shares: Array, groups: Positions | None) -> Array:
    """The combinations of orthonormal `variables` that are zero outside one row or one group."""
    leverage = np.einsum("ij,ij->j", variables, variables) * shares
    totals = leverage if groups is None else np.bincount(groups, leverage)
    found = [np.empty((0, len(variables)))]
    for group in np.flatnonzero(totals > 1 - 1e-8):
        rows = [group] if groups is None else np.flatnonzero(groups == group)
        block = variables[:, rows] * np.sqrt(shares[rows])
        directions, lengths, _ = np.linalg.svd(block, full_matrices=False)
        found.append(directions[:, lengths > 1 - 1e-8].T)
    return np.vstack(found)


def complement(directions: Array) -> Array:
    """Orthonormal rows that span what the rows of `directions`, of length up to 1, do not."""
    if not directions.size:
        return np.eye(directions.shape[1])
    _, lengths, rows = np.linalg.svd(directions)
    return rows[(lengths > 1e-6).sum() :]
