import runpy
from pathlib import Path

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples" / "null_models.py")


def test_degrees_explain_the_karate_clubs_triangles_but_not_its_split():
    triangles, split = EXAMPLE["factions"]()
    assert triangles.pvalue > 0.1
    assert split.observed == 67 / 78
    assert split.z_score > 5


def test_degrees_add_much_to_strengths_in_les_miserables():
    fits = EXAMPLE["close_pairs"]()
    assert fits["both"].aic < fits["strength"].aic - 100
    assert fits["strength"].expected_edges() > 1.5 * 254


def test_activity_explains_which_southern_women_met():
    assert not EXAMPLE["circles"]()["significant"].any()
