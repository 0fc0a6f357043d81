"""The manual keeps up with the code. Its code blocks run from the conftest at the root."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from netrecover.limits import LIMITS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_page_is_in_the_navigation():
    listed = set(re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text()))
    assert {page.name for page in PAGES[1:]} == listed


def test_the_stated_limits_are_the_real_ones():
    rows = re.findall(
        r"^\| ([a-z ]+) \| ([\d,]+) \|", (ROOT / "docs" / "limits.md").read_text(), re.M
    )
    assert {name: int(size.replace(",", "")) for name, size in rows} == LIMITS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_importing_and_asking_for_help_load_nothing_heavy():
    script = (
        "import sys, netrecover.cli\n"
        "for name in netrecover.cli.COMMANDS: __import__(f'netrecover.cli.{name}')\n"
        "print({'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
