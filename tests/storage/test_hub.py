"""Datasets at hf:// URLs give what they give from disk, and stay at the commit that they were opened at."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer
from support.disk_cache import assert_all_from_disk, run
from support.hub import NAME, URL, is_tree
from support.processes import command, run_python
from support.samples import fingerprint, fingerprints, read_all
from support.writers.lerobot import FRONT
from support.writers.rlds import Tensor, shards_of, write_rlds
from support.writers.shelf import ARRAYS, LENGTHS, LISTED, UNLISTED, write_shelf
from support.writers.zarrs import pattern, write_buffer

pytest_plugins = ["support.hub"]
pytestmark = [pytest.mark.usefixtures("hub"), pytest.mark.filterwarnings("error::epifeed.DataWarning")]

ACTIONS = {"fields": {"action": {"normalize": "min-max"}}}


def samples(path, recipe=None):
    return fingerprints(epifeed.Loader(path, recipe))


def resized(camera):
    """Opening then decodes no frame to learn its size."""
    return {"fields": {camera: {"resize": [8, 8]}}}


@pytest.fixture(scope="module")
def formats(tmp_path_factory):
    return write_shelf(tmp_path_factory.mktemp("formats"))


@pytest.mark.parametrize("name", [*UNLISTED, *LISTED, "rlds#val"])
def test_every_format_gives_the_samples_of_the_disk(hub, formats, name):
    hub.push(formats)
    assert samples(f"{URL}/{name}") == samples(f"{formats}/{name}")


def test_a_split_may_follow_the_name_or_the_revision(hub, formats):
    hub.push(formats / "rlds")
    assert samples(f"{URL}#val") == samples(f"{URL}@main#val") == samples(f"{formats}/rlds#val")


def test_one_address_serves_every_range_of_a_file(hub, tmp_path):
    pictures = [{"steps": {"image": pattern((6, 96, 96, 3), np.uint8, salt=salt)}} for salt in range(4)]
    path = write_rlds(tmp_path, {"train": pictures}, shards=1, features={"steps/image": Tensor((96, 96, 3), "uint8")})
    hub.push(path)
    assert samples(URL) == samples(path)
    assert len({request.headers.get("Range") for request in hub.files.requests}) > 3
    assert hub.resolved().count(shards_of(path)[0].name) == 1


def test_a_dataset_in_a_folder_does_not_list_the_rest(hub, formats):
    hub.push(formats)
    epifeed.Dataset(f"{URL}/lerobot-v2.1")
    epifeed.Dataset(URL, ACTIONS | {"datasets": [{"path": "lerobot-v2.1"}, {"path": "lerobot-v3.0"}]})
    deep = {request.path.rpartition("/")[2] for request in hub.requests if "recursive=true" in request.target}
    assert deep == {"lerobot-v2.1", "lerobot-v3.0"}


def test_every_page_of_a_listing_is_read(hub, clips):
    hub.page_entries = 1
    hub.push(clips)
    assert samples(URL) == samples(clips)
    assert sum(map(is_tree, hub.requests)) == 4


def test_a_path_is_taken_as_it_is_written(hub, tmp_path):
    name = "día 1 100% a%20b x+y@z"
    hub.push(write_buffer(tmp_path / "top" / name, LENGTHS, {name: ARRAYS["image"]}).parent)
    assert_array_equal(read_all(f"{URL}/{name}/")[name], ARRAYS["image"])


def test_commands_give_what_they_give_from_disk(hub, pick, tmp_path):
    commit = hub.push(pick)
    for name in ["inspect", "check", "stats"]:
        far = command(name, URL, "--json").stdout.replace(f"@{commit}", "")
        assert far.replace(URL, str(pick)) == command(name, pick, "--json").stdout
    command("convert", URL, tmp_path / "pick.zarr", "--image-compressor", "zstd")
    assert_array_equal(read_all(tmp_path / "pick.zarr")[FRONT], read_all(pick)[FRONT])


@pytest.mark.parametrize(
    ("revision", "written"),
    [("v3.0", "v3.0"), ("try/this", "try%2Fthis"), ("refs/pr/7", "refs/pr/7"), ("refs/convert/x", "refs/convert/x")],
)
def test_a_revision_is_read_by_its_name_or_its_commit(hub, pick, shorter_pick, revision, written):
    hub.push(pick)
    commit = hub.push(shorter_pick, revision=revision)
    assert [len(epifeed.Dataset(url)) for url in [URL, f"{URL}@{written}", f"{URL}@{commit}"]] == [34, 8, 8]


def test_a_revision_is_resolved_once_and_its_commit_is_used_from_then_on(hub, pick):
    commit = hub.push(pick)
    read_all(URL, ACTIONS)
    first, *later = hub.requests
    assert first.path == f"/api/datasets/{NAME}/revision/main"
    assert [request.path for request in later if f"/{commit}" not in request.path] == []


def test_a_push_changes_neither_an_open_dataset_nor_its_pickle(hub, pick, shorter_pick, tmp_path):
    hub.push(pick)
    data = epifeed.Dataset(URL, cache_bytes=0)
    hub.push(shorter_pick)
    assert list(map(fingerprint, data)) == list(map(fingerprint, epifeed.Dataset(pick)))
    (tmp_path / "pickle").write_bytes(pickle.dumps(data))
    script = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))))"
    assert int(run_python(script, tmp_path / "pickle")) == 34
    assert len(epifeed.Dataset(URL)) == 8


@pytest.mark.parametrize(("top", "member"), [(".", URL), ("hf://datasets/lab", "pick"), ("hf://datasets", NAME)])
def test_a_mixtures_resolved_recipe_and_pickle_name_the_commit(hub, pick, shorter_pick, top, member):
    commit = hub.push(pick)
    data = epifeed.Dataset(top, ACTIONS | {"datasets": [{"path": member}, {"path": str(shorter_pick)}]})
    hub.push(shorter_pick)
    assert data.recipe["datasets"][0]["path"] == f"{URL}@{commit}"
    for again in [pickle.loads(pickle.dumps(data)), epifeed.Dataset(top, data.recipe)]:
        assert list(map(fingerprint, again)) == list(map(fingerprint, data))


def test_a_drop_ins_pickle_stays_at_its_commit(hub, tmp_path):
    hub.push(write_buffer(tmp_path / "first", LENGTHS, ARRAYS))
    pickled = pickle.dumps(ReplayBuffer.create_from_path(URL))
    hub.push(write_buffer(tmp_path / "second", LENGTHS, ARRAYS | {"action": ARRAYS["action"] + 1}))
    assert_array_equal(pickle.loads(pickled)["action"][:], ARRAYS["action"])
    assert_array_equal(ReplayBuffer.copy_from_path(URL)["action"], ARRAYS["action"] + 1)


def test_a_state_from_disk_resumes_on_the_hub(hub, pick):
    hub.push(pick)
    near = epifeed.Loader(pick, batch_size=5)
    batches = iter(near)
    next(batches)
    far = epifeed.Loader(URL, batch_size=5)
    far.load_state_dict(json.loads(json.dumps(near.state_dict())))
    assert fingerprints(far) == fingerprints(batches)


@pytest.mark.parametrize(
    ("name", "camera"), [("lerobot-v3.0", FRONT), ("videos", "video"), ("unconsolidated.zarr", "image")]
)
def test_with_a_disk_cache_a_later_run_decodes_nothing_and_lists_nothing(hub, formats, tmp_path, name, camera):
    hub.push(formats / name)
    first, _ = run(URL, resized(camera), disk_cache=tmp_path / "pictures")
    hub.forget_requests()
    second, report = run(URL, resized(camera), disk_cache=tmp_path / "pictures")
    assert second == first
    assert_all_from_disk(report)
    assert [path for path in hub.resolved() if path.endswith(".mp4") or path.startswith("data/image/0")] == []
    assert not any(map(is_tree, hub.requests))


def test_a_new_commit_costs_the_disk_cache_only_the_files_that_it_changes(hub, clips, tmp_path):
    hub.push(clips)
    run(URL, resized("video"), disk_cache=tmp_path / "pictures")
    changed = shutil.copytree(clips, tmp_path / "changed")
    shutil.copy(changed / "002.mp4", changed / "003.mp4")
    hub.push(changed)
    hub.forget_requests()
    assert run(URL, resized("video"), disk_cache=tmp_path / "pictures")[0] == run(changed, resized("video"))[0]
    assert set(hub.resolved()) == {"003.mp4"}


def test_a_damaged_listing_in_the_cache_folder_is_fetched_again(hub, clips, tmp_path):
    hub.push(clips)
    epifeed.Dataset(URL)
    (kept,) = (tmp_path / "cache/hub-1").iterdir()
    kept.write_bytes(kept.read_bytes()[5:])
    assert len(epifeed.Dataset(URL)) == 61
    assert sum(map(is_tree, hub.requests)) == 2


@pytest.mark.parametrize("url", ["hf://lab/pick", "hf://datasets/pick", f"{URL}@", f"{URL}@..%2Fother"])
def test_a_malformed_url_is_told_its_form_without_a_request(hub, url):
    with pytest.raises(ValueError, match="hf://datasets/OWNER/NAME"):
        epifeed.Dataset(url)
    assert hub.requests == []


def test_a_url_in_a_path_object_is_refused():
    with pytest.raises(ValueError, match="give it as a str"):
        epifeed.Dataset(Path(URL))
