"""The component, for the tests of other hosts."""

import subprocess

import pytest

from support.paths import ROOT
from support.processes import command


@pytest.fixture(scope="session")
def component(tmp_path_factory):
    """Saves the component, and builds the JavaScript package around that very one."""
    path = tmp_path_factory.mktemp("component") / "epifeed.wasm"
    command("component", path)
    subprocess.run(["node", ROOT / "host/web/build.mjs", "--package", path], check=True, timeout=120)
    return path
