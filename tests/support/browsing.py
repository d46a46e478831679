"""A running `epifeed preview`, and a browser to look at it with."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def serving(dataset, *arguments):
    """Gives the server's address, which ends in a slash."""
    command = ["epifeed", "preview", str(dataset), *map(str, arguments), "--port", "0", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            words = (word for line in server.stdout for word in line.split())
            address = next((word for word in words if word.startswith("http://")), None)
            assert address, f"the server ended with status {server.wait()} before it gave an address"
            yield address
        finally:
            server.kill()


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium: the one on the path, or else playwright's own. Only one playwright can run at a time."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()
