"""The report on a Markov chain's transitions."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from netrecover.inverse.transitions.recover import Transitions
from netrecover.labels import show
from netrecover.report import charts, matrices
from netrecover.report.canvas import clip
from netrecover.report.recoveries import UnknownsView
from netrecover.report.tables import largest
from netrecover.report.view import VERDICTS, Section
from netrecover.verdict import Finding, Grade, graded, percent, relative_miss

_MAX_STATES = 6


class TransitionsView(UnknownsView):
    result: Transitions
    noun, measurement_names = "transition", ("Time", "State")
    parts = ("matrix", "shares", "uncertainty", "fit")
    verdicts = VERDICTS | {Grade.GOOD: "The shares determine the transitions."}

    def findings(self) -> Iterator[Finding]:
        chain = self.result
        if chain.identified:
            yield Finding(Grade.GOOD, "The shares vary enough to identify every probability.")
        else:
            text = "The shares do not identify the matrix, so part of it rests on the prior."
            yield Finding(Grade.DOUBTFUL, text)
        fitted = chain.fitted.to_numpy()
        miss = relative_miss(fitted, fitted + chain.residuals.to_numpy())
        how = "met exactly" if miss < 1e-6 else f"missed by {percent(miss)} on average"
        yield Finding(graded(miss, 0.15, 0.3), f"Predicted one step ahead, the shares are {how}.")
        yield from self.precision()

    def matrix(self) -> Section:
        chart = matrices.heat_map("The probability of each move", self.x, sides=("From", "To"))
        text = "Each row sums to 1. Darker cells are likelier."
        return Section("The transition matrix", text, [chart], [self.table()])

    def shares(self) -> Section:
        observed, predicted, drawn = self.result.shares, self.result.predicted, []
        for state in largest(observed.mean(), _MAX_STATES):
            both = {"Observed": observed.iloc[:, state], "Predicted": predicted.iloc[:, state]}
            title = clip(show(observed.columns[state]), 60)
            drawn.append(charts.lines(title, pd.DataFrame(both), ("Time", "Share"), height=240))
        text = "Each prediction is from the shares of the time before."
        if observed.shape[1] > _MAX_STATES:
            text += f" These are the {_MAX_STATES} largest of {observed.shape[1]:,} states."
        return Section("Shares over time", text, drawn)
