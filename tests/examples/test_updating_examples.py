import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(("name", "figure"), [("three_kinds", "14.117"), ("widgets", "-0.18232")])
def test_example_prints_its_answer_and_writes_plots(name, figure, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [name, str(tmp_path / "plots")])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert figure in capsys.readouterr().out
    assert "The pull of" in (tmp_path / "plots" / f"{name}.html").read_text(encoding="utf-8")
