"""A running `epifeed preview`, and browsers to look at it with."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from selenium import webdriver

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def serving(dataset, *arguments, port=0):
    """Gives the server's address, which ends in a slash."""
    command = ["epifeed", "preview", str(dataset), *map(str, arguments), "--port", str(port), "--no-open"]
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


@pytest.fixture(scope="module")
def firefox():
    """Headless, under Selenium. Whatever it would ask of another host goes to a proxy that refuses connections."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        driver = Path(shutil.which("geckodriver"))
        options = webdriver.FirefoxOptions()
        options.binary_location = str(driver.with_name("FirefoxApp") / "firefox")
        options.add_argument("-headless")
        options.set_preference("network.dns.disabled", value=True)
        options.set_preference("network.proxy.type", 1)
        options.set_preference("network.proxy.failover_direct", value=False)
        options.set_preference("network.proxy.allow_bypass", value=False)
        for scheme in ["http", "ssl"]:
            options.set_preference(f"network.proxy.{scheme}", "127.0.0.1")
            options.set_preference(f"network.proxy.{scheme}_port", unanswered.getsockname()[1])
        with webdriver.Firefox(options, webdriver.FirefoxService(str(driver))) as started:
            yield started
