"""These tests need LeRobot, and `pixi run test-lerobot` runs them in its environment."""

import os
import tempfile

# Hugging Face's libraries read these once, on import, which is before any fixture. `datasets` caches every table.
_home = tempfile.TemporaryDirectory()
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=_home.name)
for name in ["HF_LEROBOT_HOME", "HF_DATASETS_CACHE", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"]:
    os.environ.pop(name, None)

import datasets  # noqa: E402, F401
import lerobot.utils.constants  # noqa: E402, F401
import pytest  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def offline(no_hub):
    """For the commands that the tests start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield
