import os
import shutil

import pytest

from tests.report.reports import Reader

_PATIENCE_MS = 20_000


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    if os.environ.get("PUSHTRACE_TEST_BROWSER") == "required":
        assert chromium, "PUSHTRACE_TEST_BROWSER=required, but there is no chromium on the PATH"
    else:
        pytest.importorskip("playwright.sync_api")
        if not chromium:
            pytest.skip("there is no chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def _reader(browser):
    return Reader(browser.new_page(viewport={"width": 1440, "height": 900}))


@pytest.fixture
def reader(_reader):
    """Every test fails on a script's error, a dialog, a breach of the policy, or a request for anything."""
    _reader.mishaps.clear()
    yield _reader
    assert _reader.mishaps == []
