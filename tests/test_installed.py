"""What a user needs who has the wheel and no checkout."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import netrecover as nr
from netrecover.errors import EXTRAS, require

ROOT = Path(__file__).resolve().parents[1]


def test_the_examples_run_from_a_wheel(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    settings = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}

    def run(folder, *words):
        command = [sys.executable, *words]
        return subprocess.check_output(command, cwd=folder, env=settings, text=True)

    assert "installed" in run(tmp_path, "-c", "import netrecover; print(netrecover.__file__)")
    advice = run(tmp_path, "-m", "netrecover", "examples", "work").splitlines()[-1]
    run(tmp_path / "work", "-m", *advice.split())
    assert "Westfield" in (tmp_path / "work" / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "work" / "examples" / "recover_flows.py").is_file()


def test_a_users_edits_are_never_overwritten(tmp_path):
    folder = nr.copy_examples(nr.copy_examples(tmp_path / "a" / "b"))
    (folder / "data" / "town" / "counts.csv").write_text("mine")
    (folder / "data" / "wages.csv").unlink()
    with pytest.raises(nr.InputError, match=r"counts\.csv exists"):
        nr.copy_examples(folder)
    assert (folder / "data" / "town" / "counts.csv").read_text() == "mine"
    assert not (folder / "data" / "wages.csv").exists()
    with pytest.raises(nr.InputError, match="cannot be put"):
        nr.copy_examples(folder / "data" / "town" / "counts.csv")


def test_hints_name_the_packages_of_each_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    listed = {
        name: " ".join(re.sub(">=.*", "", need) for need in needs) for name, needs in extras.items()
    }
    assert listed.keys() - EXTRAS.keys() == {"all", "dev"}
    assert EXTRAS.items() <= listed.items()
    with pytest.raises(nr.MissingExtraError, match="pip install pyogrio pyproj shapely"):
        require("no_such_module", "gis", "Reading a shapefile")
