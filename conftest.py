"""Runs the Python blocks of the manual as tests, each page in a scratch folder of its own."""

import os
import shutil
from pathlib import Path

import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser

ROOT = Path(__file__).parent


@pytest.fixture(scope="module")
def scratch_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "data", folder / "data")
    before = os.getcwd()
    os.chdir(folder)
    yield
    os.chdir(before)


pytest_collect_file = Sybil(
    parsers=[PythonCodeBlockParser(), SkipParser()],
    patterns=["*.md"],
    fixtures=["scratch_folder"],
).pytest()
