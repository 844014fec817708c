import os

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import CHROMIUM, chromium

PATIENCE_MS = 200_000


# Playwright runs an event loop on this thread while it lives, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab at laptop width. A script error, a breach of the content policy or an outside request fails."""
    tab = browser.new_page(viewport={"width": 1366, "height": 768})
    tab.set_default_timeout(PATIENCE_MS)
    faults, tab.asked = [], []
    tab.on("pageerror", lambda error: faults.append(error.stack))
    tab.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    tab.on("request", lambda request: tab.asked.append(request.url))
    yield tab
    tab.close()
    assert not faults
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:")) for url in tab.asked)
