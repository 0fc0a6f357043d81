import re
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "recover_flows.py"


def test_the_tutorial_improves_on_the_prior_and_writes_its_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, str(tmp_path / "out")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    before, after = map(int, re.findall(r"off the true matrix by (\d+)%", capsys.readouterr().out))
    assert after < 0.8 * before
    assert "Verdict: good" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "out" / "flows.csv").is_file()
