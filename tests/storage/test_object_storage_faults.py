"""A server that misbehaves gives a retry or a clear error, and never a wrong or missing sample."""

import itertools
import shutil
import signal
import subprocess
import threading
import warnings
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.processes import command, run_python
from support.samples import fingerprints, read_all
from support.servers import BUCKET, FileServer
from support.writers.shelf import ARRAYS, write_consolidated, write_long_video
from support.writers.videos import numbers_shown
from support.writers.zarrs import pattern, write_buffer

pytest_plugins = ["support.servers"]
pytestmark = [pytest.mark.usefixtures("s3"), pytest.mark.filterwarnings("error::epifeed.DataWarning")]

FORMATS = ["v2.zarr", "v3.zarr", "buffer.zarr.zip", "lerobot-v2.1", "pictures-v3.0", "demos.hdf5", "databases/plain"]
FORMATS += ["rlds/1.0.0"]
NO_KEYS = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"

# With these, each batch has to ask the server for something new.
FORGETFUL = {"batch_size": 2, "shuffle": False, "cache_bytes": 0, "threads": 2}


def asked(request):
    return request.method, request.target, request.headers["Range"]


def as_if_empty(request):
    return (200, {}, NO_KEYS) if request.is_listing else 404


def write_long(folder, kind, salt=0):
    """Too many steps to be read ahead at once. The zip's size does not depend on `salt`."""
    if kind == "video":
        return write_long_video(folder / "long.mp4", 1000 * salt)
    arrays = {"image": pattern((600, 32, 32, 3), np.uint8, salt)}
    if kind == "zip":
        return write_buffer(folder / "long.zarr.zip", [600], arrays, compressor=None)
    return write_consolidated(folder / "long.zarr", [600], arrays, chunks=(20, 32, 32, 3), compressor=None)


def until_it_fails(loader, got):
    """Adds the samples to `got`, and returns the error."""
    with pytest.raises(OSError, match="://") as caught:
        got.extend(sample for batch in loader for sample in fingerprints([batch]))
    assert isinstance(caught.value, epifeed.Error)
    assert "damaged" not in str(caught.value)
    return caught.value


@pytest.fixture
def impatient(s3, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


@pytest.mark.parametrize("fault", ["drop", "drop in the body", 500, 503, 429, "stall", "stall in the body"])
def test_a_request_that_fails_once_is_made_again(shelf, remote, monkeypatch, fault):
    if "stall" in str(fault):
        monkeypatch.setenv("AWS_READ_TIMEOUT", "500ms")
    path = shelf / "header-first.mp4"
    seen = set()

    def once_for_each_method(request):
        if request.method not in seen and not request.is_listing:
            seen.add(request.method)
            return fault

    remote.fault = once_for_each_method
    assert fingerprints(epifeed.Loader(remote.publish(path))) == fingerprints(epifeed.Loader(path))
    assert "GET" in seen


@pytest.mark.parametrize("name", ["v3.zarr", "lerobot-v3.0", "recording"])
def test_a_server_that_fails_every_fourth_request_changes_no_sample(shelf, s3, name):
    faults = itertools.cycle(fault for one in ["drop in the body", "drop", 503] for fault in [one, None, None, None])
    s3.fault = lambda request: next(faults)
    assert fingerprints(epifeed.Loader(s3.publish(shelf / name))) == fingerprints(epifeed.Loader(shelf / name))


@pytest.mark.parametrize("fault", [503, "drop", "drop in the body", "stall", "stall in the body"])
def test_attempts_are_bounded(shelf, remote, monkeypatch, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
    if "stall" in str(fault):
        monkeypatch.setenv("AWS_READ_TIMEOUT", "500ms")
    url = remote.publish(shelf / "v2.zarr")
    chunk = "data/image/2.0.0.0"
    data = epifeed.Dataset(url)
    remote.fault = lambda request: fault if request.path.endswith(chunk) and request.method == "GET" else None
    with pytest.raises(OSError, match=f"{url}/{chunk}"):
        data[15]
    assert sum(request.path.endswith(chunk) and request.method == "GET" for request in remote.requests) == 3


def test_a_refusal_is_not_tried_again(shelf, remote):
    remote.fault = lambda request: 403
    with pytest.raises(OSError, match=r"403|denied|refused"):
        epifeed.Dataset(remote.publish(shelf / "v2.zarr"))
    assert max(Counter(map(asked, remote.requests)).values()) == 1


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("name", FORMATS)
def test_whichever_request_fails_the_samples_are_right_or_the_error_is_of_the_network(shelf, remote, name):
    url = remote.publish(shelf / name)
    want = fingerprints(epifeed.Loader(shelf / name))
    list(epifeed.Loader(url))
    errors = []
    for spoilt in sorted({request.target for request in remote.requests}):
        remote.fault = lambda request, spoilt=spoilt: 500 if request.target == spoilt else None
        try:
            assert fingerprints(epifeed.Loader(url, max_substitutions=100)) == want, spoilt
        except epifeed.Error as error:
            errors.append(error)
    assert errors
    # An HDF5 file's instructions lie beside it.
    named = url.removesuffix(name) if name.endswith(".hdf5") else url
    assert [error for error in errors if not isinstance(error, OSError) or named not in str(error)] == []
    assert [error for error in errors if isinstance(error, FileNotFoundError) or "damaged" in str(error)] == []


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("kind", ["chunks", "zip", "video"])
@pytest.mark.parametrize("outage", ["dead", "empty"])
def test_a_loader_stops_at_the_failed_batch_and_goes_on_once_the_server_is_back(remote, tmp_path, kind, outage):
    path = write_long(tmp_path, kind)
    want = fingerprints(epifeed.Loader(path, shuffle=False))
    loader = epifeed.Loader(remote.publish(path), **FORGETFUL, max_substitutions=100 * (outage == "dead"))
    batches = iter(loader)
    got = fingerprints([next(batches)])
    if outage == "dead":
        remote.die()
    else:
        remote.fault = as_if_empty
    until_it_fails(batches, got)
    assert got == want[: loader.state_dict()["position"]]

    if outage == "dead":
        remote.start()
    remote.fault = lambda request: None
    assert got + fingerprints(batches) == want


def test_an_outage_shorter_than_the_retries_goes_unnoticed(remote, tmp_path):
    path = write_long(tmp_path, "chunks")
    batches = iter(epifeed.Loader(remote.publish(path), **FORGETFUL))
    remote.die()
    revival = threading.Timer(0.2, remote.start)
    revival.start()
    try:
        assert fingerprints(batches) == fingerprints(epifeed.Loader(path, shuffle=False))
    finally:
        revival.join()


def test_numbers_from_a_server_that_came_back_empty_are_not_the_fill_value(shelf, remote):
    data = epifeed.Dataset(remote.publish(shelf / "v2.zarr"), {"fields": {"action": {}}})
    remote.fault = as_if_empty
    with pytest.raises(OSError, match=r"v2\.zarr"):
        data[20]
    remote.fault = lambda request: None
    assert_array_equal(data[20]["action"], ARRAYS["action"][20])


@pytest.mark.parametrize("kind", ["zip", "video"])
def test_an_object_that_is_replaced_while_open_is_an_error(remote, tmp_path, kind):
    path = write_long(tmp_path, kind)
    want = fingerprints(epifeed.Loader(path, shuffle=False))
    url = remote.publish(path)
    batches = iter(epifeed.Loader(url, **FORGETFUL, max_substitutions=100))
    got = fingerprints([next(batches)])
    (tmp_path / "new").mkdir()
    remote.publish(write_long(tmp_path / "new", kind, salt=1).replace(path))
    assert "changed" in str(until_it_fails(batches, got))
    assert got == want[: len(got)]
    assert fingerprints(epifeed.Loader(url, shuffle=False)) == fingerprints(epifeed.Loader(path, shuffle=False)) != want


def test_a_host_without_entity_tags_is_read_and_a_change_of_size_is_noticed(web, tmp_path):
    web.tags = False
    path = write_long(tmp_path, "video")
    data = epifeed.Dataset(web.publish(path), cache_bytes=0)
    assert numbers_shown(data[3]["video"]) == 3
    path.write_bytes(bytes(100) + path.read_bytes())
    with pytest.raises(OSError, match="changed"):
        data[300]


def test_a_certificate_of_an_unknown_authority_is_refused(shelf, web, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(OSError, match="certificate"):
        epifeed.Dataset(web.publish(shelf / "v2.zarr"))
    assert web.requests == []


def test_a_wrong_path_or_bucket_is_not_found(shelf, s3, web):
    for url in [
        f"s3://{BUCKET}/nowhere",
        f"s3://{BUCKET}/nowhere.mp4",
        "s3://other/x",
        web.publish(shelf / "none.mp4"),
    ]:
        with pytest.raises(FileNotFoundError, match=url):
            epifeed.Dataset(url)


def test_another_scheme_is_refused_with_those_that_work(s3):
    with pytest.raises(ValueError, match=r"s3://.*https://"):
        epifeed.Dataset(s3.url.replace("http", "ftp") + "/data")
    assert s3.requests == []


@pytest.mark.parametrize(("name", "value"), [("AWS_MAX_ATTEMPTS", "many"), ("AWS_READ_TIMEOUT", "soon")])
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=name):
        epifeed.Dataset(f"s3://{BUCKET}/data")


def test_damage_in_an_object_is_still_damage_and_can_be_substituted(shelf, remote, tmp_path):
    path = shutil.copytree(shelf / "v2.zarr", tmp_path / "buffer.zarr")
    (path / "data/image/2.0.0.0").write_bytes(b"no chunk")
    url = remote.publish(path)
    with pytest.raises(ValueError, match=url):
        read_all(url)
    with warnings.catch_warnings(action="ignore"):
        far, near = (fingerprints(epifeed.Loader(one, max_substitutions=26)) for one in [url, path])
    assert far == near


def test_a_damaged_chunk_that_is_restored_is_fetched_again(remote, tmp_path):
    path = write_long(tmp_path, "chunks")
    want = fingerprints(epifeed.Loader(path, shuffle=False))
    chunk = path / "data/image/2.0.0.0"
    good = chunk.read_bytes()
    chunk.write_bytes(good[:20])
    batches = iter(epifeed.Loader(remote.publish(path), batch_size=20, shuffle=False))
    got = fingerprints([next(batches), next(batches)])
    with pytest.raises(ValueError, match=r"2\.0\.0\.0"):
        next(batches)
    chunk.write_bytes(good)
    remote.publish(path)
    assert got + fingerprints(batches) == want


@pytest.mark.usefixtures("impatient")
def test_commands_fail_with_the_url_and_leave_no_result(shelf, s3, tmp_path):
    url = s3.publish(shelf / "lerobot-v2.1")
    s3.fault = lambda request: 503 if request.path.endswith("episode_000002.mp4") else None
    for words in [["check", url], ["stats", url, "--cameras"], ["convert", url, tmp_path / "out.zarr"]]:
        done = command(*words, status=1)
        assert "episode_000002.mp4" in done.stderr
        assert "episodes = [" not in done.stdout + done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("moment", ["opening", "item", "batch"])
@pytest.mark.parametrize("name", ["v2.zarr", "lerobot-v3.0"])
def test_ctrl_c_breaks_into_a_stall(shelf, monkeypatch, moment, name):
    """The timeout is longer than the script is given, and the script ends while requests still hang."""
    monkeypatch.setenv("AWS_READ_TIMEOUT", "1h")
    script = """
        import os, signal, sys, threading, epifeed
        from pathlib import Path
        from support.servers import FileServer
        signal.signal(signal.SIGINT, signal.default_int_handler)
        server = FileServer(Path(sys.argv[1])).start()
        url = f"{server.url}/{sys.argv[3]}"
        data = epifeed.Dataset(url, threads=8)
        loader = epifeed.Loader(url)
        server.fault = lambda request: "stall"
        threading.Thread(target=lambda: server.stalled.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
        try:
            items = lambda: data.__getitems__(range(len(data)))
            {"opening": lambda: epifeed.Dataset(url), "item": items, "batch": lambda: list(loader)}[sys.argv[2]]()
        except KeyboardInterrupt:
            print("interrupted", loader.state_dict()["position"])
        del data, loader
    """
    assert run_python(script, shelf, moment, name) == "interrupted 0\n"


def test_ctrl_c_ends_a_stalled_command(shelf, monkeypatch):
    monkeypatch.setenv("AWS_READ_TIMEOUT", "1h")
    with FileServer(shelf) as server:
        server.fault = lambda request: "stall"
        with subprocess.Popen(["epifeed", "inspect", f"{server.url}/v2.zarr"], stderr=subprocess.PIPE) as process:
            try:
                assert server.stalled.wait(60)
                process.send_signal(signal.SIGINT)
                assert process.wait(60) in (-signal.SIGINT, 130)
            finally:
                process.kill()
