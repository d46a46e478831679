"""For every test a private cache folder, no way to the Hub and a guard against hangs; and two small datasets."""

import faulthandler
import os
import socket

import numpy as np
import pytest

from support.writers.videos import write_folder
from support.writers.zarrs import pattern, write_buffer

DEADLINE_SECONDS = 180


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's cached statistics and compiled code out of the tests, and theirs out of the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EPIFEED_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_hub(tmp_path_factory):
    """Keeps the user's Hugging Face token and downloads out of the tests, and the tests off the Hub."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as unanswered:
        # A port that is bound but not listened on refuses connections, and no server can take it.
        unanswered.bind(("127.0.0.1", 0))
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGINGFACE_", "HUGGING_FACE_")) or name == "TRANSFORMERS_OFFLINE":
                patch.delenv(name)
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("huggingface")))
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


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A folder of four videos with 61 frames in all."""
    return write_folder(tmp_path_factory.mktemp("clips"), [26, 1, 13, 21])


@pytest.fixture(scope="session")
def buffer(tmp_path_factory):
    """A replay buffer of four episodes with 61 steps in all."""
    arrays = {
        "action": pattern((61, 2)),
        "state": pattern((61, 5), np.float64, salt=1),
        "image": pattern((61, 24, 32, 3), np.uint8),
    }
    return write_buffer(tmp_path_factory.mktemp("buffer") / "buffer.zarr", [26, 1, 13, 21], arrays)


@pytest.fixture(params=["numbers", "pictures", "videos"])
def source(request, buffer, clips):
    """A path and a recipe for each way of reading: columns in memory, cached chunks and decoded frames."""
    action = {"offsets": {"start": -1, "stop": 7}, "normalize": "min-max"}
    picture = {"offsets": [-2, 0], "resize": [22, 27], "crop": {"mode": "random", "size": [16, 19]}}
    return {
        "numbers": (buffer, {"fields": {"action": action, "state": {"offsets": [0, 3], "pad": "zero"}}}),
        "pictures": (buffer, {"fields": {"action": action, "image": picture}}),
        "videos": (clips, {"fields": {"video": {**picture, "layout": "chw"}}}),
    }[request.param]
