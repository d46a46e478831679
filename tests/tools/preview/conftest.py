"""A page of Chromium for each test."""

import pytest
from playwright.sync_api import expect

from support import browsing

expect.set_options(timeout=30_000)

browser = browsing.browser


def is_blocked(message):
    """Chromium itself tries to keep the colour of text that is typed over. Its attempt is at no place in any file."""
    is_chromiums = not message.location["lineNumber"] and not message.location["columnNumber"]
    return "Content Security Policy" in message.text and not ("inline style" in message.text and is_chromiums)


@pytest.fixture
def page(browser):
    """An uncaught exception, or anything that the content policy blocks, fails the test."""
    options = {"viewport": {"width": 1440, "height": 900}, "has_touch": True}
    with browser.new_context(**options, permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: is_blocked(message) and errors.append(message.text))
        yield page
    assert not errors
