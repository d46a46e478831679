"""What `huggingface_hub` or LeRobot has downloaded is read in place of the Hub, online and offline."""

import pickle
import shutil

import pytest

import epifeed
from support.disk_cache import assert_all_from_disk, run
from support.hub import NAME, URL
from support.samples import fingerprints, read_all
from support.writers.lerobot import FRONT
from support.writers.rlds import episodes, write_rlds

pytest_plugins = ["support.hub"]
pytestmark = [pytest.mark.usefixtures("hub"), pytest.mark.filterwarnings("error::epifeed.DataWarning")]


def samples(path, recipe=None):
    return fingerprints(epifeed.Loader(path, recipe))


def all_but_episode_2(path):
    return "episode_000002" not in path


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "huggingface/hub"


@pytest.fixture
def offline(hub, monkeypatch):
    """From when it is called, and no request may follow."""

    def begin(value="1"):
        monkeypatch.setenv("HF_HUB_OFFLINE", value)
        hub.forget_requests()

    yield begin
    assert hub.requests == hub.files.requests == []


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "huggingface/hub"),
        ({}, "huggingface/lerobot/hub"),
        ({"HF_HUB_CACHE": "~/other"}, "home/other"),
        ({"HF_LEROBOT_HOME": "~/other"}, "home/other/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "~/other"}, "home/other/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": ""}, "home/.cache/huggingface/hub"),
    ],
)
def test_a_download_is_found_where_the_variables_put_it(hub, pick, monkeypatch, tmp_path, variables, place):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    hub.push(pick)
    hub.download(tmp_path / place)
    assert samples(URL) == samples(pick)
    assert hub.resolved() == []


def test_online_only_what_a_download_lacks_is_fetched_and_nothing_is_added_to_it(hub, pick, cache):
    hub.push(pick)
    snapshot = hub.download(cache, only=all_but_episode_2)
    next(snapshot.rglob("episode_000001.mp4")).write_bytes(b"cut short")
    before = {path: path.lstat().st_mtime_ns for path in cache.rglob("*")}
    assert samples(URL) == samples(pick)
    fetched = {path.rpartition("/")[2] for path in hub.resolved()}
    assert fetched == {"episode_000001.mp4", "episode_000002.mp4", "episode_000002.parquet"}
    assert {path: path.lstat().st_mtime_ns for path in cache.rglob("*")} == before


def test_online_neither_an_older_download_nor_a_plain_folder_is_read(hub, pick, shorter_pick, cache, tmp_path):
    hub.push(pick)
    hub.download(cache)
    shutil.copytree(pick, tmp_path / "huggingface/lerobot" / NAME)
    hub.push(shorter_pick)
    assert samples(URL) == samples(shorter_pick)


def test_a_hub_that_cannot_be_reached_offers_the_download_if_there_is_one(hub, pick, cache, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    hub.push(pick)
    hub.fault = lambda request: "drop"
    with pytest.raises(OSError, match="check the server and the network") as raised:
        epifeed.Dataset(URL)
    assert "HF_HUB_OFFLINE" not in str(raised.value)
    hub.download(cache)
    with pytest.raises(OSError, match="set HF_HUB_OFFLINE=1"):
        epifeed.Dataset(URL)


@pytest.mark.parametrize(("value", "notes_tree"), [("1", True), ("True", False), ("on", True), ("YES", False)])
def test_offline_a_download_is_read(hub, pick, cache, offline, value, notes_tree):
    hub.push(pick)
    hub.download(cache, notes_tree=notes_tree)
    offline(value)
    assert samples(URL) == samples(pick)


def test_offline_a_split_in_a_folder_is_read(hub, cache, offline, tmp_path):
    write_rlds(tmp_path / "oxe", {"train": episodes([5, 1]), "val": episodes([2, 3], first=10)})
    hub.push(tmp_path / "oxe")
    hub.download(cache)
    offline()
    assert samples(f"{URL}/arm#val") == samples(f"{tmp_path}/oxe/arm#val")


def test_offline_a_revision_that_was_not_downloaded_names_those_that_were(hub, pick, cache, offline):
    commit = hub.push(pick, revision="v2.1")
    offline()
    with pytest.raises(FileNotFoundError, match=r'HF_HUB_OFFLINE.*"main" was not downloaded.*hf download'):
        epifeed.Dataset(URL)
    hub.download(cache, "v2.1")
    with pytest.raises(FileNotFoundError, match=r"NAME@REVISION \(v2\.1\)"):
        epifeed.Dataset(URL)
    assert len(epifeed.Dataset(f"{URL}@v2.1")) == len(epifeed.Dataset(f"{URL}@{commit}")) == 34


def test_offline_a_pickle_keeps_its_commit_after_a_newer_download(hub, pick, shorter_pick, cache, offline):
    hub.push(pick)
    hub.download(cache)
    offline()
    pickled = pickle.dumps(epifeed.Dataset(URL))
    hub.push(shorter_pick)
    hub.download(cache)
    assert (len(pickle.loads(pickled)), len(epifeed.Dataset(URL))) == (34, 8)


def test_offline_lerobots_plain_folder_stands_in_unless_a_revision_is_written(pick, offline, tmp_path):
    shutil.copytree(pick, tmp_path / "huggingface/lerobot" / NAME)
    offline()
    assert samples(URL) == samples(pick)
    with pytest.raises(FileNotFoundError, match="HF_HUB_OFFLINE"):
        epifeed.Dataset(f"{URL}@main")


@pytest.mark.parametrize("notes_tree", [True, False])
def test_offline_only_the_episodes_that_were_downloaded_can_be_read(hub, pick, cache, offline, notes_tree):
    hub.push(pick)
    hub.download(cache, only=all_but_episode_2, notes_tree=notes_tree)
    offline()
    with pytest.raises(OSError, match="episode_000002"):
        read_all(URL)
    recipe = {"episodes": [0, 3], "fields": {"action": {}, FRONT: {}}}
    assert samples(URL, recipe) == samples(pick, recipe)


@pytest.mark.parametrize("witness", ["trees", "an earlier run"])
@pytest.mark.parametrize(("dataset", "lacking"), [("clips", "002.mp4"), ("buffer", "data/action/1.0")])
def test_offline_a_listing_shows_a_gap_that_the_format_cannot(hub, cache, offline, request, witness, dataset, lacking):
    hub.push(request.getfixturevalue(dataset))
    hub.download(cache, only=lambda path: path != lacking, notes_tree=witness == "trees")
    if witness == "an earlier run":
        epifeed.Dataset(URL)
    offline()
    with pytest.raises(OSError, match=f"{lacking}.*was not downloaded"):
        read_all(URL)


@pytest.mark.parametrize("notes_tree", [True, False])
def test_a_download_hits_the_disk_cache_that_the_hub_filled(hub, pick, cache, offline, tmp_path, notes_tree):
    hub.push(pick)
    want, _ = run(URL, disk_cache=tmp_path / "pictures")
    shutil.rmtree(tmp_path / "cache")
    hub.download(cache, notes_tree=notes_tree)
    offline()
    got, report = run(URL, disk_cache=tmp_path / "pictures")
    assert got == want
    assert_all_from_disk(report)
