"""What every test gets: a private cache folder and a guard against hangs."""

import faulthandler
import os

import pytest

DEADLINE_SECONDS = 180


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's cached statistics and compiled code out of the tests, and theirs out of the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EPIFEED_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_stderr(pytestconfig):
    """Captured output is lost when the process is ended, so the traceback goes around the capture."""
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        descriptor = os.dup(2)
    yield descriptor
    os.close(descriptor)


@pytest.fixture(autouse=True)
def deadline(real_stderr):
    """A hang in native code never returns to Python, so only faulthandler can end it."""
    faulthandler.dump_traceback_later(DEADLINE_SECONDS, exit=True, file=real_stderr)
    yield
    faulthandler.cancel_dump_traceback_later()
