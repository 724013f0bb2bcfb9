"""The dashboard page in Chromium, over file://."""

from pathlib import Path

import pytest


@pytest.fixture
def open_dashboard(advbench, browser):
    page, browser_errors = browser.new_page(), []
    page.on(
        "console", lambda message: message.type == "error" and browser_errors.append(message.text)
    )
    page.on("pageerror", lambda error: browser_errors.append(error))
    page.on("dialog", lambda dialog: browser_errors.append(dialog))
    page.on(
        "request",
        lambda r: r.url.startswith(("file:", "data:", "blob:")) or browser_errors.append(r),
    )

    def build():
        assert advbench("experiment=dashboard", "data.path=runs", "hydra.run.dir=page")[0] == 0
        page.goto(Path("page/index.html").absolute().as_uri())
        return page

    yield build
    page.close()
    assert not browser_errors
