"""The manual keeps up with the code. Its code blocks run from the conftest at the root."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import netrecover as nr
from netrecover.limits import LIMITS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_overview_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in nr.__all__ if f"`{name}`" not in page] == []


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.pyi?|/))`", (ROOT / "docs" / "architecture.md").read_text())
    known = [path.as_posix() for top in ("netrecover", "tests") for path in (ROOT / top).rglob("*")]
    known += ["/tests", "/site"]
    assert [x for x in named if not any(path.endswith(f"/{x.rstrip('/')}") for path in known)] == []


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
