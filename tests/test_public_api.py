"""The public names are typed, documented, and return results that cannot be edited."""

import copy
import inspect
import re
import subprocess
import sys
from pathlib import Path

import grimp
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.summary import Result

ROOT = Path(__file__).resolve().parents[1]
PUBLIC = {name: getattr(nr, name) for name in nr.__all__}
VERBS = {name: verb for name, verb in PUBLIC.items() if inspect.isfunction(verb)}
CLASSES = {name: kind for name, kind in PUBLIC.items() if inspect.isclass(kind)}


def public_functions():
    yield from VERBS.items()
    for name, kind in CLASSES.items():
        for method, function in inspect.getmembers(kind, inspect.isroutine):
            ours = (getattr(function, "__module__", None) or "").startswith("netrecover")
            if ours and (not method.startswith("_") or method in ("__init__", "__call__")):
                yield f"{name}.{method}", function


def test_at_most_one_public_parameter_in_twenty_is_any():
    types = {
        f"{name}({parameter.name})": parameter.annotation
        for name, function in public_functions()
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    }
    vague = r"(typing\.)?Any( \| None)?|<class 'inspect._empty'>"
    untyped = [name for name, kind in types.items() if re.fullmatch(vague, str(kind))]
    assert len(types) > 300
    assert len(untyped) <= 0.05 * len(types), untyped


def test_mypy_follows_the_verbs_to_their_results(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import netrecover as nr\n"
        "g, c, d = nr.read_network('g.csv'), nr.read_counts('c.csv'), nr.read_demand('d.csv')\n"
        "gap: float = nr.route(g, 'equilibrium', demand=d).gap\n"
        "nr.recover_od(g, c).flows\n"
        "nr.recover_od(g, c).flowz\n"
        "nr.route(g, 'equilibirum')\n"
        "nr.fit_ensemble(g, 'degre')\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert set(re.findall(r"program.py:(\d+): error", output)) == {"5", "6", "7"}, output


def test_every_public_name_is_documented():
    assert [name for name, item in PUBLIC.items() if not item.__doc__] == []


def test_every_verb_has_an_example():
    """pytest runs each as a doctest."""
    assert [name for name, verb in VERBS.items() if ">>> " not in verb.__doc__] == []


def test_every_result_class_is_exported():
    """Or is one way of implementing a class that is."""
    for module in grimp.build_graph("netrecover", cache_dir=None).modules:
        __import__(module)
    kinds, hidden = Result.__subclasses__(), []
    for kind in kinds:
        kinds += kind.__subclasses__()
        concrete = kind.__module__.startswith("netrecover") and not inspect.isabstract(kind)
        if concrete and not issubclass(kind, tuple(CLASSES.values())):
            hidden.append(f"{kind.__module__}.{kind.__name__}")
    for_commands = {"routing.loading.Loading", "spatial.summary.SnappedCounts"}
    assert {name.removeprefix("netrecover.") for name in hidden} <= for_commands


def test_no_import_cycle():
    """grimp also sees imports within functions and under TYPE_CHECKING."""
    found = grimp.build_graph("netrecover", cache_dir=None)
    imports = nx.DiGraph(
        {name: found.find_modules_directly_imported_by(name) for name in found.modules}
    )
    assert [part for part in nx.strongly_connected_components(imports) if len(part) > 1] == []


def town():
    folder = ROOT / "data" / "town"
    graph, prior = nr.read_network(folder / "links.csv"), nr.read_demand(folder / "prior.csv")
    return graph, nr.read_counts(folder / "counts.csv"), prior


def series():
    folder = ROOT / "data" / "backbone"
    loads = nr.read_counts(folder / "loads.csv").head(12)
    return nr.recover_od(nr.read_network(folder / "links.csv"), loads)


def model():
    rng = np.random.default_rng(0)
    z, v, noise = rng.normal(size=(3, 200))
    data = pd.DataFrame({"z": z, "v": v, "x": z + v + noise, "y": z + v + 2 * noise})
    return nr.fit_mpd("y ~ [x ~ z + v]", data)


def recovery():
    rows = pd.DataFrame([[1, 2, 3, 0], [1, 0, 1, 1], [0, 1, 1, 2]], list("pqr"), list("abcd"))
    return nr.recover(rows, [6.5, 3.1, 4.2], sd=0.1, total=None)


RESULTS = {
    "recover": recovery,
    "compare": lambda: nr.compare(recovery(), [0, 1]),
    "balance": lambda: nr.balance(pd.DataFrame([[1.0, 2], [3, 4]]), [4, 6], [5, 5]),
    "recover_od": lambda: nr.recover_od(*town()),
    "recover_od over time": series,
    "route": lambda: nr.route(town()[0]),
    "equilibrium": lambda: nr.route(town()[0], "equilibrium", demand=town()[2]),
    "path_ensemble": lambda: nr.path_ensemble(nx.cycle_graph(4), 0, 2, theta=2),
    "fit_mpd": model,
    "fit_ensemble": lambda: nr.fit_ensemble(nx.karate_club_graph(), "both"),
    "Ensemble.test": lambda: nr.fit_ensemble(nx.cycle_graph(6)).test(nx.density, 5, seed=0),
    "Dirichlet": lambda: nr.Dirichlet([1, 1, 1]).update([11, 2, 7], [1, 2, 3], 2.3),
    "Discrete": lambda: nr.Discrete([1, 2, 3]).update(mean=2.3),
}


def readings(result):
    """Each table or array that is an attribute, or that a method with no arguments returns."""
    for name in dir(result):
        try:
            value = None if name.startswith(("_", "sample", "plot")) else getattr(result, name)
            if inspect.ismethod(value):
                needed = inspect.signature(value).parameters.values()
                value = None if any(p.default is p.empty for p in needed) else value()
        except nr.NetrecoverError:
            continue
        if isinstance(value, pd.DataFrame | pd.Series | np.ndarray) and value.size:
            yield name, value


def scribble(value):
    if isinstance(value, np.ndarray):
        if value.flags.writeable:
            value[...] = value == 0
        return
    numbers = value.select_dtypes("float").columns if value.ndim == 2 else []
    for name in numbers:
        value.loc[:, name] = -7.0
    if value.ndim == 1 and value.dtype.kind == "f":
        value.iloc[:] = -7.0
    value.index = pd.RangeIndex(7, 7 + len(value))


@pytest.mark.parametrize("job", RESULTS)
def test_editing_what_a_result_returned_does_not_change_it(job):
    result = RESULTS[job]()
    returned = dict(readings(result))
    before, summary = copy.deepcopy(returned), result.summary()
    for value in returned.values():
        scribble(value)
    after = dict(readings(result))
    same = [name for name in before if pd.DataFrame(before[name]).equals(pd.DataFrame(after[name]))]
    assert before
    assert same == list(before)
    assert result.summary() == summary
