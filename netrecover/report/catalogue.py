"""Which view shows which result."""

from __future__ import annotations

from pkgutil import resolve_name

from netrecover.errors import InputError
from netrecover.report.view import View
from netrecover.summary import Result

# By name, so that one report does not import every kind of result.
VIEWS = {
    "FlowEstimate": "flows:FlowView",
    "FlowPeriods": "periods:PeriodsView",
    "FlowSeries": "series:SeriesView",
    "Forecast": "series:ForecastView",
    "Recovery": "recoveries:RecoveryView",
    "BalancedTable": "balancing:BalanceView",
    "RakedTable": "balancing:RakedView",
    "Transitions": "transitions:TransitionsView",
    "Routing": "routes:RoutingView",
    "Loading": "routes:LoadingView",
    "PathEnsemble": "routes:PathView",
    "MpdFit": "models:FitView",
    "Baseline": "models:ModelView",
    "Combination": "models:CombinationView",
    "HypothesisTest": "significance:HypothesisView",
    "WeakInstrumentInterval": "significance:IntervalView",
    "EnsembleTest": "significance:EnsembleTestView",
    "Ensemble": "ensembles:EnsembleView",
    "Dirichlet": "beliefs:DirichletView",
    "Discrete": "beliefs:DiscreteView",
    "Comparison": "comparisons:ComparisonView",
    "Result": "view:View",
}


def view_of(result: Result) -> View:
    """The view of the nearest class of `result` that has one."""
    for kind in type(result).__mro__:
        if kind.__module__.startswith("netrecover.") and kind.__name__ in VIEWS:
            return resolve_name(f"{__package__}.{VIEWS[kind.__name__]}")(result)
    raise InputError(
        f"A result, such as that of recover_od, is needed here, not a {type(result).__name__}."
    )
