import html
import re
import shutil
from functools import cache
from pathlib import Path

import pytest

import netrecover as nr
from tests.report import results
from tests.report.reader import Reader


@pytest.fixture
def read_report(tmp_path):
    """Write a result's report, and return its text, without the scripts and the markup."""

    def read(result, **options):
        path = tmp_path / "report.html"
        nr.write_report(result, path, **options)
        body = path.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())

    return read


@pytest.fixture(scope="session")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def tabs(browser):
    """One page for the mouse and one for touch, since a new page costs more than a report."""
    return cache(lambda touch: Reader(browser, touch))


@pytest.fixture
def opened(tabs, tmp_path):
    """Open a result's report, or a file. It must raise no error, dialog or request."""
    used = []

    def open_(result, width=1100, touch=False, charts=False, **options):
        path = result
        if not isinstance(result, Path):
            nr.write_report(result, path := tmp_path / "report.html", **options)
        used.append(tabs(touch))
        return used[-1].open(path, width, charts)

    yield open_
    assert [reader.trouble for reader in used if reader.trouble] == []


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """A result of `results` by name, and the file of its report. Each is made once."""

    @cache
    def write(name):
        result = getattr(results, name)()
        nr.write_report(result, path := tmp_path_factory.mktemp(name) / "report.html")
        return result, path

    return write
