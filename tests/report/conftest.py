import html
import re

import pytest

import netrecover as nr


@pytest.fixture
def read_report(tmp_path):
    """Write a result's report, and return its text, without the scripts and the markup."""

    def read(result, **options):
        path = tmp_path / "report.html"
        nr.write_report(result, path, **options)
        body = path.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())

    return read
