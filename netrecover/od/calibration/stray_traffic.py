"""Traffic that no change of costs explains, such as that on routes which the model lacks."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from netrecover.arrays import Array
from netrecover.od.measurements.places import picker
from netrecover.routing.network import Network

_BLOCK = 256


class StrayTraffic:
    """Errors of independent links with these `variances`, given that they balance at every node.

    The links are listed once for each class of vehicles.
    """

    def __init__(self, network: Network, variances: Array) -> None:
        # No route passes some nodes, so what leaves them and what arrives balance apart.
        tails = network.tail + len(network.nodes) * ~network.through[network.tail]
        ends = np.unique([tails, network.head], return_inverse=True)[1].reshape(2, -1)
        balance = (picker(ends[0], ends.max() + 1) - picker(ends[1], ends.max() + 1)).T
        self._balance = sp.block_diag([balance] * (variances.size // tails.size), "csr")
        self._variances = variances
        laplacian = self._balance.multiply(variances) @ self._balance.T
        ridge = sp.diags_array(1e-10 * (laplacian.diagonal() + variances.mean()))
        self._factor = splu(sp.csc_array(laplacian + ridge), "MMD_AT_PLUS_A", 0.0)

    def covariance(self, rows: sp.csr_array) -> Array:
        """That of these sums of links."""
        weighted = sp.csr_array(rows.multiply(self._variances))
        cross = sp.csr_array(weighted @ self._balance.T)
        covariance = (weighted @ rows.T).toarray()
        for start in range(0, len(covariance), _BLOCK):
            block = slice(start, start + _BLOCK)
            covariance[:, block] -= cross @ self._factor.solve(cross[block].toarray().T)
        return covariance

    def times(self, values: Array) -> Array:
        """The covariance of all links, times a vector."""
        flows = self._variances * values
        potentials = self._factor.solve(self._balance @ flows)
        return flows - self._variances * (potentials @ self._balance)
