"""One headless Chromium for these tests. Its pages reach nothing but the site or server under test."""

import os
import shutil
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright


@dataclass
class Tab:
    """A page, and what went wrong in it."""

    page: Page
    foreign_requests: list[str] = field(default_factory=list)
    failed_requests: list[str] = field(default_factory=list)
    script_errors: list[str] = field(default_factory=list)


@pytest.fixture(scope="session")
def browser():
    names = (
        [os.environ["CHROMIUM"]]
        if "CHROMIUM" in os.environ
        else ["chromium", "chromium-browser", "google-chrome"]
    )
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.exit(f"found no {' or '.join(names)}: install Chromium, or set CHROMIUM to its path", 1)
    # No name resolves, which also stops what the browser would ask for on its own.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def open_tab(browser):
    """Yield a function that opens ``home + path``, and refuses every request outside ``home``."""
    context = browser.new_context()

    def open_(home, path, width=1280):
        tab = Tab(context.new_page())

        def refuse(route):
            tab.foreign_requests.append(route.request.url)
            route.abort()

        tab.page.route(lambda url: not url.startswith(home), refuse)
        tab.page.on("requestfailed", lambda request: tab.failed_requests.append(request.url))
        tab.page.on("response", lambda reply: reply.status >= 400 and tab.failed_requests.append(reply.url))
        tab.page.on("pageerror", lambda error: tab.script_errors.append(error.message))
        tab.page.on("console", lambda line: line.type == "error" and tab.script_errors.append(line.text))
        tab.page.set_viewport_size({"width": width, "height": 800})
        tab.page.goto(home + path)
        return tab

    yield open_
    context.close()
