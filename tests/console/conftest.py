"""One headless Chromium for the folder."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from localservices.system import require

PATIENCE_MS = 60_000
# A page waits two seconds between refreshes. Here its timers run five times as fast.
QUICK_TIMERS = "{ const set = setTimeout; setTimeout = (run, ms = 0, ...rest) => set(run, ms / 5, ...rest) }"


@pytest.fixture(scope="package")
def browser():
    """While it lasts, this thread has an event loop, and `asyncio.run` needs another."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=require("chromium"), args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture(scope="package")
def _tab(browser):
    """One for all tests, as each new one costs about a second."""
    page, problems = browser.new_page(ignore_https_errors=True), []
    page.set_default_timeout(PATIENCE_MS)
    page.add_init_script(QUICK_TIMERS)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda sent: urlsplit(sent.url).hostname == "127.0.0.1" or problems.append(sent.url))
    return page, problems


@pytest.fixture
def page(_tab):
    """It fails the test on a script's error, a breach of the content policy, or a request to elsewhere."""
    page, problems = _tab
    problems.clear()
    page.set_viewport_size({"width": 1280, "height": 720})
    yield page
    page.goto("about:blank")
    page.context.clear_cookies()
    assert not problems
