"""Fitting `shares[t + 1] = shares[t] P`, on arrays (Lee, Judge and Zellner's model).

For each state, the shares of the states that lead to it are reduced to their principal
components. That leaves no more rows than unknowns, however many times there are, and rows that
are orthogonal, however alike the times are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.divergence import ENTROPY, Divergence
from netrecover.inverse.inference.dispersion import estimate_dispersion
from netrecover.inverse.operators import as_operator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve

LEAST_NOISE = 1e-14
_LEAST_COMPONENT = 1e-9  # beside the largest; a weaker one is mostly rounding
_LEAST_SD = 1e-9  # of a row: it leaves room for rounding, and biases by its square


@dataclass(frozen=True, eq=False)
class Steps:
    """The shares `before` and `after` each step, the prior matrix, and the noise.

    A share has the variance `noise^2` times its state's mean share, as in a sample.
    """

    before: Array
    after: Array
    prior: Array
    noise: float = LEAST_NOISE

    @cached_property
    def scale(self) -> Array:
        """Each state's sd per unit of noise."""
        return np.sqrt((self.before + self.after).mean(axis=0) / 2 + 0.01 / len(self.prior))

    def matrix(self, x: Array) -> Array:
        """The transition matrix with these probabilities on the possible moves."""
        matrix = np.zeros(self.prior.shape)
        matrix[self.prior > 0] = x
        return matrix

    def problem(self, divergence: Divergence, denoise: bool = True) -> tuple[Problem, float]:
        """The problem, whose last rows make each state's moves sum to 1, and its dispersion.

        To `denoise` is to drop the components that noise alone would give. Regressing on those
        would say, with false confidence, that a state does not matter to the next one.
        """
        source, destination = np.nonzero(self.prior)
        blocks, targets, sds = [], [], []
        for state in np.unique(destination):
            moves = np.flatnonzero(destination == state)
            left, strength, right = np.linalg.svd(
                self.before[:, source[moves]], full_matrices=False
            )
            kept = strength > _LEAST_COMPONENT * strength[0]
            if denoise:
                sd = self.noise * np.sqrt(right**2 @ self.scale[source[moves]] ** 2)
                # Noise alone has a strength of sqrt(steps) sds, and does not last to the next step.
                lasting = np.vecdot(left.T, right @ self.after[:, source[moves]].T) > 3 * sd
                kept[1:] &= (lasting | (strength > (np.sqrt(len(left)) + 2) * sd))[1:]
            blocks.append(
                sp.csr_array(right[kept]) @ sp.eye_array(source.size, format="csr")[moves]
            )
            targets.append(self.after[:, state] @ left[:, kept] / strength[kept])
            sds.append(np.maximum(self.noise * self.scale[state] / strength[kept], _LEAST_SD))
        states = len(self.prior)
        sums = sp.csr_array((np.ones(source.size), (source, np.arange(source.size))))
        target, sd = (
            np.concatenate([*targets, np.ones(states)]),
            np.concatenate([*sds, np.zeros(states)]),
        )
        problem = Problem(
            as_operator(sp.vstack([*blocks, sums], "csr")),
            target,
            self.prior[self.prior > 0],
            divergence,
        )
        # The variance of a probability cannot exceed its mean.
        dispersion = min(estimate_dispersion(problem, sd, states), 1.0)
        return problem.replace(variance=sd**2 / dispersion), dispersion

    def with_estimated_noise(self) -> Steps:
        """These steps, with the noise that the best fit leaves.

        Each fit assumes far less noise than the last one showed, so that the prior has no say in
        its misses. Shares that some matrix gives exactly end with none.
        """
        count, states = self.before.shape
        noise = np.sqrt(np.mean(((self.after - self.before @ self.prior) / self.scale) ** 2))
        while noise > LEAST_NOISE:
            problem = replace(self, noise=noise / 30).problem(ENTROPY, denoise=False)[0]
            x = solve(problem).x
            misses = (self.after - self.before @ self.matrix(x)) / self.scale
            # A probability that the fit puts at zero uses no degree of freedom.
            fitted = min(np.count_nonzero(x > 1e-3 * problem.prior), len(problem.target)) - states
            found = np.sqrt((misses**2).sum() / max(count * (states - 1) - fitted, 1))
            if found > 0.7 * noise:
                return replace(self, noise=float(found))
            noise = max(found, noise / 1000)
        return replace(self, noise=LEAST_NOISE)
