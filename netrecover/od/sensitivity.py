"""How the measurements respond to errors in the routes."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from netrecover.arrays import Array
from netrecover.od.measurements.places import picker
from netrecover.routing.network import Network


def route_errors(network: Network, carriers: sp.csr_array, variances: Array) -> Array:
    """The covariance that wrong routes give the measurements.

    Wrong routes move traffic about, but neither make nor lose any. So the errors are those of
    independent links with these `variances`, given that they balance at every node.
    """
    nodes = len(network.nodes)
    # No route passes some nodes, so what leaves them and what arrives balance apart.
    tails = np.where(network.through[network.tail], network.tail, network.tail + nodes)
    ends = np.unique([tails, network.head], return_inverse=True)[1].reshape(2, -1)
    balance = (picker(ends[0], ends.max() + 1) - picker(ends[1], ends.max() + 1)).T
    laplacian = balance.multiply(variances) @ balance.T
    ridge = sp.diags_array(1e-10 * (laplacian.diagonal() + variances.mean()))
    factor = splu(sp.csc_array(laplacian + ridge), "MMD_AT_PLUS_A", 0.0)
    weighted = sp.csr_array(carriers.multiply(variances))
    cross = sp.csr_array(weighted @ balance.T)
    covariance = (weighted @ carriers.T).toarray()
    for start in range(0, len(covariance), 256):
        block = slice(start, start + 256)
        covariance[:, block] -= cross @ factor.solve(cross[block].toarray().T)
    return covariance
