"""Orthonormal versions of variables, so that no later step depends on their units."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from netrecover.arrays import Array, Positions
from netrecover.mpd.model.variables import SparseVariables, Variables

_DEPENDENT = 1e-10
_QR_CELLS = 2**22


def coordinates(variables: Variables, shares: Array) -> Array:
    """A small matrix with a column per variable, and the same weighted inner products."""
    if (factor := gram_factor(variables, shares)) is not None:
        return factor
    # Squaring has lost the digits that tell nearly dependent variables from dependent ones.
    factor, width = np.empty((0, len(variables))), max(_QR_CELLS // len(variables), len(variables))
    for start in range(0, len(shares), width):
        rows = slice(start, start + width)
        block = (variables.take(rows) * np.sqrt(shares[rows])).T
        factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), mode="r"))
    return factor


def gram_factor(variables: Variables, shares: Array) -> Array | None:
    """The Cholesky factor of the Gram matrix, or None if that is too ill-conditioned to trust."""
    gram = variables.gram(shares)
    factor, failed = lapack.dpotrf(gram)
    if not failed and (factor.diagonal() ** 2 > 1e-5 * gram.diagonal()).all():
        return factor
    if not isinstance(variables, SparseVariables):
        return None
    # Dummies are dependent exactly or not at all, so the Gram matrix can tell which.
    graded = np.bincount(variables.raw.indices[abs(variables.raw.data) != 1], minlength=len(gram))
    factor = np.zeros_like(gram)
    for j, size in enumerate(gram.diagonal()):
        rest = gram[j, j:] - factor[:j, j] @ factor[:j, j:]
        if rest[0] > 1e-6 * size:
            factor[j, j:] = rest / np.sqrt(rest[0])
        elif graded[j] or rest[0] > 1e-10 * size:
            return None
    return factor


def independent(columns: Array, tolerance: float = _DEPENDENT) -> list[int]:
    """The positions of the columns that are not combinations of earlier ones."""
    if 0 < columns.shape[1] <= len(columns):
        rests = lapack.dgeqrf(columns)[0].diagonal()
        if (rests**2 > tolerance**2 * np.vecdot(columns.T, columns.T)).all():
            return list(range(len(rests)))
    basis = np.empty(columns.shape[::-1])
    kept: list[int] = []
    for position, column in enumerate(columns.T):
        known = basis[: len(kept)]
        rest = column - (known @ column) @ known
        rest -= (known @ rest) @ known
        if (length := np.sqrt(rest @ rest)) > tolerance * np.sqrt(column @ column):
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


def confined(variables: Variables, shares: Array, groups: Positions | None) -> Array:
    """The combinations of orthonormal `variables` that are zero outside one row or one group."""
    leverage = variables.squared_lengths() * shares
    totals = leverage if groups is None else np.bincount(groups, leverage)
    found = [np.empty((0, len(variables)))]
    for group in np.flatnonzero(totals > 1 - 1e-8):
        rows = np.array([group]) if groups is None else np.flatnonzero(groups == group)
        block = variables.take(rows) * np.sqrt(shares[rows])
        if len(rows) > len(block):  # a square root of the same products, and a smaller one
            squares, directions = np.linalg.eigh(block @ block.T)
        else:
            directions, lengths, _ = np.linalg.svd(block, full_matrices=False)
            squares = lengths**2
        found.append(directions[:, squares > 1 - 2e-8].T)
    return np.vstack(found)


def complement(directions: Array) -> Array:
    """Orthonormal rows that span what the rows of `directions`, of length up to 1, do not."""
    if not directions.size:
        return np.eye(directions.shape[1])
    _, lengths, rows = np.linalg.svd(directions)
    return rows[(lengths > 1e-6).sum() :]
