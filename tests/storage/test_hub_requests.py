"""The token, redirects, refusals and rate limits of the Hugging Face Hub."""

import pickle
import signal
import subprocess
from collections import Counter

import pytest
from numpy.testing import assert_array_equal

import epifeed
from support.hub import NAME, TOKEN, URL, is_resolve, is_tree, refusal
from support.processes import command
from support.samples import read_all
from support.servers import Server
from support.writers.shelf import ARRAYS, LENGTHS, write_long_video
from support.writers.videos import numbers_shown
from support.writers.zarrs import write_buffer

pytest_plugins = ["support.hub"]
pytestmark = [pytest.mark.usefixtures("hub"), pytest.mark.filterwarnings("error::epifeed.DataWarning")]

SCATTERED = [17, 305, 599, 140]


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """Its folder. Each of the `SCATTERED` frames takes a range of its own."""
    return write_long_video(tmp_path_factory.mktemp("long") / "long.mp4").parent


def shown(data, indexes=SCATTERED):
    return [numbers_shown(data[index]["video"]) for index in indexes]


def logins(server):
    return {request.headers.get("Authorization") for request in server.requests}


def fail_first(server, is_chosen, replies):
    """The list is used up as the replies are given."""
    server.fault = lambda request: replies.pop() if replies and is_chosen(request) else None


def limited(seconds, left=0):
    return 429, {"RateLimit": f'"resolvers";r={left};t={seconds}'}, b""


@pytest.mark.parametrize("first", range(4), ids=["HF_TOKEN", "older variable", "HF_TOKEN_PATH", "HF_HOME"])
def test_the_first_token_that_is_set_goes_to_the_hub_alone(hub, pick, monkeypatch, tmp_path, first):
    def save(file, token):
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{token}\r\n")
        return str(file)

    sources = [
        lambda token: monkeypatch.setenv("HF_TOKEN", token),
        lambda token: monkeypatch.setenv("HUGGING_FACE_HUB_TOKEN", token),
        lambda token: monkeypatch.setenv("HF_TOKEN_PATH", save(tmp_path / "elsewhere", token)),
        lambda token: save(tmp_path / "huggingface/token", token),
    ]
    for position in range(first, len(sources)):
        sources[position](TOKEN if position == first else "hf_dummy_token_of_another")
    hub.push(pick)
    hub.repositories[NAME].access = "private"
    assert len(read_all(URL)["action"]) == 34
    assert (logins(hub), logins(hub.files)) == ({f"Bearer {TOKEN}"}, {None})


@pytest.mark.parametrize("header", ["Location", "Link"])
def test_a_listing_that_leads_to_another_port_is_followed_without_the_token(hub, clips, monkeypatch, header):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.push(clips)
    with Server() as other:
        other.answer = hub.answer

        def lead_away(request):
            there = other.url + request.target
            return (
                (307, {header: there}, b"") if header == "Location" else (200, {header: f"<{there}>; rel=next"}, b"[]")
            )

        hub.fault = lambda request: lead_away(request) if is_tree(request) else None
        assert len(epifeed.Dataset(URL)) == 61
    assert logins(other) == {None}


def test_a_renamed_dataset_is_followed_with_the_token(hub, pick, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.push(pick)
    hub.repositories[NAME].access = "private"
    hub.new_names["lab/old"] = NAME
    assert len(read_all("hf://datasets/lab/old")["action"]) == 34


def test_no_token_or_signature_is_kept(hub, pick, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.push(pick)
    loader = epifeed.Loader(URL, disk_cache=tmp_path / "pictures")
    list(loader)
    kept = [pickle.dumps(loader), repr([loader, loader.state_dict(), loader.recipe, loader.report()]).encode()]
    kept += [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert hub.files.ranges_by_signature
    assert [secret for secret in [TOKEN, *hub.files.ranges_by_signature] if secret.encode() in b"".join(kept)] == []


@pytest.mark.parametrize("fault", [(403, {}, f"Signature=x {TOKEN}".encode()), 500, "drop"], ids=["403", "500", "drop"])
def test_a_failure_of_the_file_server_names_the_file_and_no_secret(hub, clips, monkeypatch, fault):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    hub.push(clips)
    hub.files.fault = lambda request: fault
    with pytest.raises(OSError, match=rf"{URL}\S*/00\d\.mp4") as raised:
        read_all(URL)
    assert [secret for secret in [TOKEN, "Signature"] if secret in str(raised.value)] == []


def test_a_token_with_a_line_break_is_refused_and_not_quoted(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\n{TOKEN}")
    with pytest.raises(ValueError, match=r"line break.*HF_TOKEN") as raised:
        epifeed.Dataset(URL)
    assert TOKEN not in str(raised.value)
    assert hub.requests == []


def test_a_file_is_resolved_once_for_all_its_ranges(hub, long_video):
    hub.push(long_video)
    assert shown(epifeed.Dataset(URL)) == SCATTERED
    assert hub.resolved() == ["long.mp4"]
    assert {request.status for request in hub.files.requests} == {206}
    assert sum(request.size for request in hub.files.requests) < (long_video / "long.mp4").stat().st_size / 4


def test_threads_that_need_one_file_share_its_address(hub, long_video):
    hub.push(long_video)
    frames = read_all(URL, batch_size=8, shuffle=True, threads=4)["video"]
    assert numbers_shown(frames).tolist() == list(range(600))
    assert hub.resolved() == ["long.mp4"]


@pytest.mark.parametrize("host", ["another", "the same"])
def test_an_address_that_has_expired_is_resolved_again(hub, long_video, host):
    hub.serves_large_files = host == "the same"
    hub.push(long_video)
    data = epifeed.Dataset(URL)
    hub.files.expire()
    assert shown(data) == SCATTERED
    assert hub.resolved() == ["long.mp4"] * 2


def test_after_an_outage_a_file_is_again_resolved_only_once(hub, long_video, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    hub.push(long_video)
    data = epifeed.Dataset(URL)
    hub.files.expire()
    hub.fault = lambda request: 503
    with pytest.raises(OSError, match="503"):
        shown(data)
    hub.fault = lambda request: None
    hub.forget_requests()
    assert shown(data) == SCATTERED
    assert hub.resolved() == ["long.mp4"]


def test_two_epochs_resolve_each_large_file_once(hub, pick):
    hub.push(pick)
    loader = epifeed.Loader(URL, batch_size=4, cache_bytes=0)
    assert sum(len(batch["action"]) for _ in range(2) for batch in loader) == 68
    large = Counter(path for path in hub.resolved() if not path.startswith("meta/"))
    assert list(large.values()) == [1] * 8


@pytest.mark.parametrize(("token", "asker"), [("", "without a token"), ("hf_dummy_other", "the token's account")])
def test_a_gated_dataset_says_where_to_ask_for_access(hub, pick, monkeypatch, token, asker):
    monkeypatch.setenv("HF_TOKEN", token)
    hub.push(pick)
    hub.repositories[NAME].access = "gated"
    with pytest.raises(OSError, match=rf"gated.*{asker}.*{hub.url}/datasets/{NAME}.*HF_TOKEN"):
        epifeed.Dataset(URL)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert len(epifeed.Dataset(URL)) == 34


def test_hashes_that_a_gate_has_masked_do_not_make_two_commits_alike(hub, monkeypatch, tmp_path):
    images = [ARRAYS["image"], 255 - ARRAYS["image"]]
    folders = [write_buffer(tmp_path / f"{n}", LENGTHS, {"image": images[n]}, compressor=None) for n in range(2)]
    urls = [f"{URL}@{hub.push(folder)}" for folder in folders]
    hub.repositories[NAME].access = "gated"
    for url in urls:
        with pytest.raises(OSError, match="gated"):
            epifeed.Dataset(url)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for url, want in zip(urls, images, strict=True):
        assert_array_equal(read_all(url, disk_cache=tmp_path / "pictures")["image"], want)


@pytest.mark.parametrize("token", ["", TOKEN], ids=["no token", "token"])
@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"{URL}k", "no dataset lab/pickk.*check its name.*private.*HF_TOKEN"),
        (f"{URL}@v9", 'no revision "v9".*branches, tags or commits'),
        (f"{URL}@{'0' * 40}", f'no revision "{"0" * 40}"'),
        (f"{URL}/data/nowhere/else", "/data/nowhere/else"),
    ],
    ids=["dataset", "tag", "commit", "path"],
)
def test_what_is_mistyped_is_named(hub, pick, monkeypatch, token, url, message):
    monkeypatch.setenv("HF_TOKEN", token)
    hub.push(pick)
    with pytest.raises(FileNotFoundError, match=message):
        epifeed.Dataset(url)


@pytest.mark.parametrize("reply", [refusal(401), refusal(404, "RepoNotFound"), refusal(404, "EntryNotFound"), 404])
def test_a_listed_chunk_that_is_refused_is_neither_filled_in_nor_substituted(hub, buffer, reply):
    hub.push(buffer)
    loader = epifeed.Loader(URL, max_substitutions=100)
    hub.fault = lambda request: reply if "/data/image/" in request.path else None
    with pytest.raises(OSError, match="/data/image/"):
        list(loader)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda request: (200, {}, b"<html>Log in to the guest network</html>"), "is no listing"),
        (lambda request: (200, {}, b'[{"type": "file", "path": "../0.mp4", "size": 1}]'), "outside the folder"),
        (lambda request: (200, {"Link": f'<{request.target}>; rel="next"'}, b"[]"), "earlier page"),
        (lambda request: (307, {"Location": request.target}, b""), "in a circle"),
        (lambda request: 404, "404"),
    ],
    ids=["no JSON", "outside", "pages in a circle", "redirects in a circle", "no code"],
)
def test_a_server_that_is_no_hub_points_to_the_endpoint(hub, clips, reply, cause):
    hub.push(clips)
    hub.fault = lambda request: reply(request) if is_tree(request) else None
    with pytest.raises(OSError, match=f"{cause}.*HF_ENDPOINT"):
        epifeed.Dataset(URL)


def test_a_listing_that_breaks_off_is_not_kept(hub, clips):
    hub.page_entries = 2
    hub.push(clips)
    fail_first(hub, lambda request: "cursor" in request.target, [refusal(404, "EntryNotFound")])
    with pytest.raises(OSError, match="404"):
        epifeed.Dataset(URL)
    assert len(epifeed.Dataset(URL)) == 61


@pytest.mark.parametrize(("call", "reply"), [(is_tree, limited(1)), (is_resolve, (429, {"Retry-After": "0"}, b""))])
def test_a_rate_limit_is_waited_out(hub, clips, call, reply):
    hub.push(clips)
    fail_first(hub, call, replies := [reply])
    assert len(read_all(URL)["video"]) == 61
    assert replies == []


def test_waiting_for_a_rate_limit_uses_up_no_attempt(hub, clips, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    hub.push(clips)
    fail_first(hub, is_tree, [limited(1)])
    assert len(epifeed.Dataset(URL)) == 61


def test_a_quota_that_is_not_used_up_is_not_waited_for(hub, clips):
    hub.push(clips)
    fail_first(hub, is_tree, [limited(3600, left=12)])
    assert len(epifeed.Dataset(URL)) == 61


def test_a_wait_of_over_half_an_hour_fails_at_once(hub):
    hub.fault = lambda request: limited(1801)
    assert "1801 s; set HF_TOKEN for a higher limit, or download" in command("inspect", URL, status=1).stderr
    assert len(hub.requests) == 1


def test_a_long_wait_is_announced_and_ctrl_c_ends_it(hub):
    hub.fault = lambda request: limited(1700)
    with subprocess.Popen(["epifeed", "inspect", URL], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "a wait of 1700 s" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) in (130, -signal.SIGINT)
        finally:
            process.kill()
    assert len(hub.requests) == 1
