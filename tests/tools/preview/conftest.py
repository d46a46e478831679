"""A page of Chromium for each test."""

import pytest
from playwright.sync_api import expect

from support import browsing

expect.set_options(timeout=30_000)

browser = browsing.browser


@pytest.fixture
def page(browser):
    """An uncaught exception, or anything that the content policy blocks, fails the test."""
    options = {"viewport": {"width": 1440, "height": 900}, "has_touch": True}
    with browser.new_context(**options, permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
    assert not errors
