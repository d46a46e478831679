"""Servers may answer in many ways. Each gives the samples of the disk, or an error that names the cause."""

import email.utils
import gzip
import shutil
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from numpy.testing import assert_array_equal

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer
from support.processes import run_python
from support.samples import fingerprints, read_all
from support.servers import BUCKET, FileServer
from support.writers.hdf5s import write_h5
from support.writers.shelf import ARRAYS, write_consolidated, write_long_video
from support.writers.videos import numbers_shown
from support.writers.zarrs import pattern

pytest_plugins = ["support.servers"]
pytestmark = [pytest.mark.usefixtures("s3"), pytest.mark.filterwarnings("error::epifeed.DataWarning")]

NAMES = ["v2.zarr", "v3.zarr", "buffer.zarr.zip", "lerobot-v2.1", "lerobot-v3.0", "demos.hdf5"]
CHUNK = "data/image/2.0.0.0"
CHUNKED = {"Content-Length": None, "Transfer-Encoding": "chunked"}
ACTION = pattern((5, 2))


def assert_same_samples(url, path):
    assert fingerprints(epifeed.Loader(url)) == fingerprints(epifeed.Loader(path))


def with_headers(server, extra):
    def answer(request):
        status, headers, body = server.answer(request)
        return status, headers | extra, body

    return answer


def hiding(server, refused="nothing"):
    """As a bucket that may not be listed."""

    def answer(request):
        is_refused = request.is_listing or request.path.endswith(refused)
        return 403 if is_refused or server.answer(request)[0] == 404 else None

    return answer


def listing(keys, more=""):
    files = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys)
    return 200, {}, f"<ListBucketResult>{files}{more}</ListBucketResult>".encode()


@pytest.fixture
def episodes(s3, tmp_path):
    """The URL of a folder of three episodes, and their keys."""
    for number in range(3):
        write_h5(tmp_path / f"episode_{number}.hdf5", {"action": ACTION})
    url = s3.publish(tmp_path)
    return url, [f"{url.removeprefix(f's3://{BUCKET}/')}/episode_{number}.hdf5" for number in range(3)]


def for_listings_of(url, answer):
    """`answer` gets the query of each listing of that folder."""

    def fault(request):
        query = dict(parse_qsl(urlsplit(request.target).query))
        if request.is_listing:
            return answer(query) if f"s3://{BUCKET}/{query['prefix']}" == f"{url}/" else listing([])

    return fault


@pytest.mark.parametrize("status", [204, 304, 400, 401, 403, 405, 409, 451, 501])
def test_only_404_and_410_make_a_chunk_absent(shelf, remote, status):
    data = epifeed.Dataset(remote.publish(shelf / "v2.zarr"))
    remote.fault = lambda request: status if request.path.endswith(CHUNK) else None
    with pytest.raises(OSError, match=f"answered {status}"):
        data[15]
    remote.fault = lambda request: 410 if request.path.endswith(CHUNK) else None
    with pytest.warns(epifeed.DataWarning, match="is absent"):
        assert not data[15]["image"].any()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "extra",
    [CHUNKED, {"Content-Disposition": "\xfc", "ETag": '"\xfc"', "Last-Modified": "then"}],
    ids=["chunks", "odd"],
)
def test_replies_may_have_no_length_or_odd_headers(shelf, web, name, extra):
    web.fault = with_headers(web, extra)
    assert_same_samples(web.publish(shelf / name), shelf / name)


def test_a_server_need_not_answer_head(shelf, web):
    web.fault = lambda request: 405 if request.method == "HEAD" else None
    assert_same_samples(web.publish(shelf / "lerobot-v3.0"), shelf / "lerobot-v3.0")


def test_a_server_may_send_less_than_the_range(shelf, web):
    web.longest_range = 1000
    assert_same_samples(web.publish(shelf / "buffer.zarr.zip"), shelf / "buffer.zarr.zip")


@pytest.mark.parametrize("extra", [{}, CHUNKED], ids=["length", "chunks"])
def test_a_server_that_ignores_ranges_is_read_with_a_warning_and_few_requests(web, tmp_path, extra):
    web.ranges = False
    web.fault = with_headers(web, extra)
    url = web.publish(write_long_video(tmp_path / "long.mp4"))
    with pytest.warns(epifeed.DataWarning, match="range requests"):
        assert numbers_shown(read_all(url)["video"]).tolist() == list(range(600))
    assert sum(request.method == "GET" and request.status == 200 for request in web.requests) <= 4


def test_a_large_file_is_refused_where_ranges_are_ignored(web):
    web.fault = lambda request: (200, {"Content-Length": 1 << 30}, b"") if request.path == "/large.mp4" else 404
    with pytest.raises(OSError, match="range requests"):
        epifeed.Dataset(f"{web.url}/large.mp4")


@pytest.mark.parametrize("name", NAMES)
def test_a_server_may_answer_403_for_what_it_lacks(shelf, web, name):
    web.fault = hiding(web)
    assert_same_samples(web.publish(shelf / name), shelf / name)


def test_a_lone_file_in_a_bucket_needs_no_listing(shelf, s3):
    s3.fault = hiding(s3)
    assert_same_samples(s3.publish(shelf / "demos.hdf5"), shelf / "demos.hdf5")


@pytest.mark.parametrize("refused", [CHUNK, "data/image/.zarray", "episode_ends/.zarray", ".zmetadata"])
@pytest.mark.parametrize("read", [read_all, ReplayBuffer.copy_from_path])
def test_such_a_403_hides_no_part_of_a_zarr(shelf, web, refused, read):
    web.fault = hiding(web, refused)
    with pytest.raises(OSError, match="403"):
        read(web.publish(shelf / "v2.zarr"))


def test_403_is_a_refusal_from_a_server_that_also_says_404(web, tmp_path):
    path = write_h5(tmp_path / "episode_0.hdf5", {"action": ACTION})
    web.fault = lambda request: 403 if request.path.endswith("turbo.json") else None
    with pytest.raises(OSError, match="403"):
        epifeed.Dataset(web.publish(path))


@pytest.mark.parametrize("name", NAMES)
def test_403_for_everything_is_put_down_to_the_login(shelf, remote, name):
    remote.fault = lambda request: 403
    with pytest.raises(OSError, match=r"403.*credentials"):
        epifeed.Dataset(remote.publish(shelf / name))


def test_the_escapes_of_a_url_are_sent_as_they_are(web, tmp_path):
    path = write_h5(tmp_path / "refs/pr/a+b.hdf5", {"action": ACTION})
    assert_array_equal(read_all(web.publish(path).replace("refs/pr", "refs%2Fpr"))["action"], ACTION)
    assert all("/refs%2Fpr/" in request.target for request in web.requests)
    assert any(request.target.endswith("/a%2Bb.hdf5") for request in web.requests)


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (503, True)])
def test_retry_after_is_waited_for(shelf, remote, monkeypatch, status, as_date):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    url = remote.publish(shelf / "demos.hdf5")
    end = time.time() + 1
    wait = email.utils.formatdate(end + 1, usegmt=True) if as_date else 1
    remote.fault = lambda request: (status, {"Retry-After": wait}, b"") if time.time() < end else None
    assert_same_samples(url, shelf / "demos.hdf5")


def test_a_wait_that_is_too_long_is_an_error_at_once(shelf, web):
    web.fault = lambda request: (429, {"Retry-After": 86400}, b"")
    with pytest.raises(OSError, match=r"429.*86400 s"):
        epifeed.Dataset(web.publish(shelf / "demos.hdf5"))
    assert len(web.requests) == 1


def test_ctrl_c_breaks_into_the_wait():
    script = """
        import os, signal, threading, epifeed
        from support.servers import Server
        signal.signal(signal.SIGINT, signal.default_int_handler)
        server = Server().start()

        def limit(request):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            return 429, {"Retry-After": 290}, b""

        server.fault = limit
        try:
            epifeed.Dataset(f"{server.url}/a.hdf5")
        except KeyboardInterrupt:
            print(len(server.requests))
    """
    assert run_python(script) == "1\n"


@pytest.mark.parametrize("names_marker", [True, False])
def test_a_listing_of_the_first_version_is_read_to_its_end(s3, episodes, names_marker):
    url, keys = episodes

    def page(query):
        first, *rest = (key for key in keys if key > query.get("marker", ""))
        marker = f"<NextMarker>{first}</NextMarker>" * names_marker
        return listing([first], f"<IsTruncated>true</IsTruncated>{marker}" if rest else "")

    s3.fault = for_listings_of(url, page)
    assert len(epifeed.Dataset(url)) == 15


@pytest.mark.parametrize("fault", ["no next page", "half a document", "another document"])
def test_a_listing_that_is_not_whole_is_an_error(s3, episodes, fault):
    url, keys = episodes
    answers = {
        "no next page": listing(keys[:2], "<IsTruncated>true</IsTruncated>"),
        "half a document": (200, {}, listing(keys[:2])[2].removesuffix(b"</ListBucketResult>")),
        "another document": (200, {}, b"<html><body>Sign in</body></html>"),
    }
    s3.fault = for_listings_of(url, lambda query: answers[fault])
    with pytest.raises(OSError, match="reply to a listing"):
        epifeed.Dataset(url)


def test_stray_keys_are_passed_over_unless_they_would_be_episodes(s3, episodes):
    url, keys = episodes
    folder = keys[0].rpartition("/")[0]
    keys += [f"{folder}/{name}" for name in ["logs//run.txt", "Icon&#13;", "../note", "./note"]]
    s3.fault = for_listings_of(url, lambda query: listing(keys))
    assert len(epifeed.Dataset(url)) == 15
    keys.append(f"{folder}//episode_3.hdf5")
    with pytest.raises(ValueError, match=r"//episode_3\.hdf5.*rename"):
        epifeed.Dataset(url)


def test_statistics_follow_a_folder_whose_name_is_an_object_too(s3, tmp_path):
    s3.fault = lambda request: (200, {"ETag": '"same"'}, b"x") if request.path.endswith("data/action") else None
    recipe = {"fields": {"action": {"normalize": "min-max"}}}
    for shift in [0, 1000]:
        action = ARRAYS["action"] + shift
        path = write_consolidated(tmp_path / f"{shift}.zarr", arrays={"action": action}, compressor=None)
        url = s3.publish(shutil.copytree(path, tmp_path / "buffer.zarr", dirs_exist_ok=True))
        assert_array_equal(epifeed.Dataset(url, recipe).recipe["fields"]["action"]["stats"]["max"], action.max(0))


def test_the_drop_in_names_an_outage_of_the_consolidated_metadata(shelf, web, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    web.fault = lambda request: 503 if request.path.endswith(".zmetadata") else None
    with pytest.raises(OSError, match="503"):
        ReplayBuffer.create_from_path(web.publish(shelf / "v2.zarr"))


def test_the_drop_in_sees_the_outage_behind_a_stores_key_error(shelf):
    class Store(dict):
        """Fails as zarr's FSStore does."""

        def __getitem__(self, key):
            if key == CHUNK:
                raise KeyError(key) from ConnectionResetError("the line is down")
            return super().__getitem__(key)

    root = shelf / "v2.zarr"
    store = Store({str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()})
    with pytest.raises(OSError, match="the line is down"):
        ReplayBuffer.copy_from_store(store)


def compressing(server, spared=0):
    """Compresses each body that is longer than `spared`, as a careless proxy does."""

    def answer(request):
        status, headers, body = server.answer(request)
        if len(body) > spared:
            return status, headers | {"Content-Encoding": "gzip"}, gzip.compress(body)

    return answer


@pytest.mark.filterwarnings("ignore:.*range requests:epifeed.DataWarning")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ranges", [True, False])
def test_a_server_may_compress_its_replies(shelf, web, name, ranges):
    web.ranges = ranges
    web.fault = compressing(web)
    assert_same_samples(web.publish(shelf / name), shelf / name)


def test_a_compressed_range_is_not_taken_for_a_short_one(web, tmp_path):
    action = pattern((100_000, 2))
    url = web.publish(write_h5(tmp_path / "episode_0.hdf5", {"action": action}))
    compress = compressing(web, spared=1000)
    web.fault = lambda request: (
        None if request.headers.get("Range", "bytes=0-").startswith("bytes=0-") else compress(request)
    )
    with pytest.warns(epifeed.DataWarning, match="range requests"):
        assert_array_equal(epifeed.Dataset(url)[50_000]["action"], action[50_000])


def test_another_compression_is_named(shelf, web):
    web.fault = with_headers(web, {"Content-Encoding": "br"})
    with pytest.raises(OSError, match="compressed the file with br"):
        epifeed.Dataset(web.publish(shelf / "v2.zarr"))


@pytest.mark.parametrize("label", ["gzip", "utf-8"])
def test_a_label_of_compression_on_plain_files_changes_nothing(shelf, remote, label):
    remote.fault = with_headers(remote, {"Content-Encoding": label})
    assert_same_samples(remote.publish(shelf / "v2.zarr"), shelf / "v2.zarr")


@pytest.fixture
def plain_web(tmp_path_factory):
    """Without TLS, which would itself tell a break from an end."""
    with FileServer(tmp_path_factory.getbasetemp()) as server:
        yield server


def test_a_reply_that_ends_with_its_connection_may_not_be_cut_short(shelf, plain_web):
    web = plain_web
    path = shelf / "lerobot-v2.1"
    open_ended = {"Content-Length": None, "Connection": "close"}
    web.fault = with_headers(web, open_ended)
    assert_same_samples(web.publish(path), path)
    first_line = (path / "meta/episodes.jsonl").read_bytes().splitlines(keepends=True)[0]
    web.fault = lambda request: (
        (200, open_ended, first_line) if request.method == "GET" and request.path.endswith("/episodes.jsonl") else None
    )
    with pytest.raises(OSError, match=r"episodes\.jsonl.*broke off"):
        epifeed.Dataset(web.publish(path))


@pytest.mark.parametrize("name", NAMES)
def test_an_address_may_be_signed_for_get_alone(shelf, web, name):
    web.fault = lambda request: 403 if request.method == "HEAD" and web.answer(request)[0] == 200 else None
    assert_same_samples(web.publish(shelf / name), shelf / name)


@pytest.mark.parametrize(("name", "part"), [("v2.zarr", CHUNK), ("v3.zarr", "data/image/c/1/0/0/0")])
def test_an_object_that_was_written_after_the_opening_is_not_paired_with_older_ones(shelf, s3, name, part):
    data = epifeed.Dataset(s3.publish(shelf / name))
    rewritten = with_headers(s3, {"Last-Modified": email.utils.formatdate(time.time() + 60, usegmt=True)})
    s3.fault = lambda request: rewritten(request) if request.path.endswith(part) else None
    with pytest.raises(OSError, match=f"{part}.*changed"):
        data[15]
