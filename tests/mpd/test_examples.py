import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_the_survey_is_what_its_script_makes():
    made = run("make_wages.py")["make_wages"]().to_csv(index=False)
    assert made.splitlines() == (ROOT / "data" / "wages.csv").read_text().splitlines()


@pytest.mark.parametrize(
    ("example", "parameter", "truth"),
    [("mpd_from_pandas.py", "schooling", 0.08), ("peer_effects.py", "friends_grade", 0.4)],
)
def test_instruments_find_what_least_squares_misses(example, parameter, truth):
    names = run(example)
    lower, upper = names["fit"].conf_int().loc[parameter]
    assert lower < truth < upper < names["naive"].params[parameter]
