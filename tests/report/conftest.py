import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def open_report():
    """Return a function from a report's path to its open page and the addresses it asked for."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        if os.environ.get("CI") == "true":
            pytest.fail("chromium is not on the PATH")
        pytest.skip("the browser test needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(path, width=1200):
            page = browser.new_page(viewport={"width": width, "height": 900}, bypass_csp=True)
            requests = []

            def watch(route):
                if route.request.url == path.as_uri():
                    route.continue_()
                else:
                    requests.append(route.request.url)
                    route.abort()

            # With the page's own policy bypassed, it is the content that is tested.
            page.route("**/*", watch)
            page.goto(path.as_uri())
            return page, requests

        yield open_page
        browser.close()
