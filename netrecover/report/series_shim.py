"""The accessors that the report needs of a series, until the series has them itself."""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN204
import numpy as np
import pandas as pd


class Shim:
    def __init__(self, result):
        self.result, table, routing = result, result.table, result.routing
        self.totals, self.means, self.ahead = table.sum(axis=1), table.mean(), None
        self.link_flows = pd.DataFrame([routing.link_flows(x) for x in table.to_numpy()])
        self.suspects = pd.DataFrame(columns=["measurement", "first", "reason"])
        if hasattr(result, "counts"):
            self.prior_means, self.left_out = result.prior.mean(), result.counts == -np.inf

    def __getattr__(self, name):
        return getattr(self.result, name)

    def of_pairs(self, positions):
        return self.result.table.iloc[:, positions]

    def anomalies(self):
        return pd.DataFrame(columns=["time", "origin", "destination"])
