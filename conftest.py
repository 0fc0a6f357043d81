"""Runs the examples of the manual and of the docstrings, each file in a scratch folder."""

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


@pytest.fixture(autouse=True)
def docstring_examples_run_in_a_scratch_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("scratch_folder")


pytest_collect_file = Sybil(
    parsers=[PythonCodeBlockParser(), SkipParser()],
    patterns=["*.md"],
    fixtures=["scratch_folder"],
).pytest()
