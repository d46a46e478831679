"""Datasets at s3:// and https:// URLs give what they give from disk, with few requests."""

import contextlib
import json
import os
import pickle
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer
from support.disk_cache import assert_all_from_disk, run
from support.manual import run_page
from support.processes import command, run_python
from support.samples import fingerprint, fingerprints, read_all
from support.servers import BUCKET, FileServer
from support.writers.hdf5s import write_h5
from support.writers.lerobot import FRONT, WRIST, picture_column, save, write_lerobot
from support.writers.shelf import ARRAYS, LISTED, UNLISTED, consolidate_v3, write_consolidated, write_long_video
from support.writers.videos import numbers_shown
from support.writers.zarrs import pattern, write_buffer, write_buffer_v3

pytest_plugins = ["support.servers"]
pytestmark = [pytest.mark.usefixtures("s3"), pytest.mark.filterwarnings("error::epifeed.DataWarning")]

ODD_NAME = "día 1 100% a%20b 机器人 x+y=[z]&#"


def digest(path, *options):
    return command("sample", path, "--count", 100, "--seed", 3, *options).stdout.splitlines()[-1]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    return write_long_video(tmp_path_factory.mktemp("long") / "long.mp4")


@pytest.mark.parametrize("name", UNLISTED)
def test_either_server_gives_the_samples_of_the_disk(shelf, remote, name):
    url = remote.publish(shelf / name)
    want = fingerprints(epifeed.Loader(shelf / name))
    assert fingerprints(epifeed.Loader(url)) == want
    assert fingerprints(epifeed.Loader(url, batch_size=3, cache_bytes=0, threads=2)) == want


@pytest.mark.parametrize("name", LISTED)
def test_s3_gives_the_digest_of_the_disk_where_folders_must_be_listed(shelf, s3, name):
    assert digest(s3.publish(shelf / name)) == digest(shelf / name)


@pytest.mark.parametrize("name", LISTED)
def test_https_says_so_where_folders_must_be_listed(shelf, web, name):
    url = web.publish(shelf / name)
    with pytest.raises(epifeed.Error, match=r"list|consolidate") as caught:
        epifeed.Dataset(url)
    assert url in str(caught.value)


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_the_command_prints_the_digest_of_the_disk(shelf, remote, tmp_path, engine):
    fields = {"action": {"offsets": [0, 3], "normalize": "quantile"}, WRIST: {"offsets": [-1, 0], "resize": [20, 24]}}
    (tmp_path / "recipe.json").write_text(json.dumps({"fields": fields}))
    path = shelf / "lerobot-v3.0"
    options = ["--recipe", tmp_path / "recipe.json"]
    assert digest(remote.publish(path), *options, "--engine", engine) == digest(path, *options)


def test_a_url_may_name_a_split(shelf, remote):
    recipe = {"fields": {"action": {"normalize": "min-max"}, "observation/image": {}, "task": {}}}
    want = fingerprints(epifeed.Loader(f"{shelf}/rlds/1.0.0#val", recipe))
    assert fingerprints(epifeed.Loader(remote.publish(shelf / "rlds/1.0.0") + "#val", recipe)) == want
    assert len(want) == 7


def test_plain_http_needs_no_setting(shelf):
    with FileServer(shelf) as server:
        assert_array_equal(read_all(server.publish(shelf / "v2.zarr"))["image"], ARRAYS["image"])


@pytest.mark.parametrize("name", ["v3.zarr", "lerobot-v2.1", "rlds/1.0.0"])
def test_inspect_check_stats_and_convert_give_what_they_give_from_disk(shelf, remote, tmp_path, name):
    path = shelf / name
    url = remote.publish(shelf / name)
    for words in [["inspect"], ["check"], ["stats", "--cameras"]]:
        assert command(*words, url, "--json").stdout.replace(url, str(path)) == command(*words, path, "--json").stdout
    for source, result in [(path, "near"), (url, "far")]:
        command("convert", source, tmp_path / result, "--image-compressor", "zstd")
    assert contents(tmp_path / "far") == contents(tmp_path / "near") != {}


def test_check_finds_the_faults_that_it_finds_on_disk(remote, tmp_path):
    data = write_lerobot(tmp_path / "data", "v2.1")
    data.videos[FRONT, 1].unlink()
    data.tables[2].write_bytes(b"no table")
    reports = [command("check", path, "--json", status=1).stdout for path in [remote.publish(data.root), data]]
    far, near = ([(f["episode"], Path(f["file"]).name) for f in json.loads(report)["faults"]] for report in reports)
    assert far == near
    assert {episode for episode, _ in far} == {1, 2}


def test_convert_refuses_a_url_as_its_destination(shelf, s3, tmp_path):
    with contextlib.chdir(tmp_path):
        assert "only read" in command("convert", shelf / "v2.zarr", f"s3://{BUCKET}/out.zarr", status=2).stderr
    assert (s3.requests, list(tmp_path.iterdir())) == ([], [])


def test_a_mixture_names_urls_outright_or_from_its_path(shelf, s3, web):
    def mixture(path, *paths):
        datasets = [{"path": str(one), "weight": 1 + index} for index, one in enumerate(paths)]
        recipe = {"fields": {"action": {"offsets": [0, 1], "normalize": "min-max", "width": 4}}, "datasets": datasets}
        return fingerprints(epifeed.Loader(path, recipe))

    names = ["v3.zarr", "lerobot-v3.0", "buffer.zarr.zip"]
    first, _, _ = (s3.publish(shelf / name) for name in names)
    want = mixture(shelf, *names)
    assert mixture(shelf, first, web.publish(shelf / names[1]), names[2]) == want
    assert mixture(first.rpartition("/")[0], *names) == want
    assert mixture(web.publish(shelf) + "/", names[0], names[1], shelf / names[2]) == want


def test_a_state_from_disk_resumes_at_a_url(shelf, remote):
    near = epifeed.Loader(shelf / "lerobot-v3.0", batch_size=5)
    far = epifeed.Loader(remote.publish(shelf / "lerobot-v3.0"), batch_size=5)
    batches = iter(near)
    next(batches)
    far.load_state_dict(near.state_dict())
    assert fingerprints(far) == fingerprints(batches)


def test_a_listing_of_over_1000_keys_is_read_to_its_end(shelf, s3, tmp_path):
    for number in range(1001):
        (tmp_path / f"note-{number}.txt").touch()
    for name, source in [("first.mp4", "000.mp4"), ("on-the-second-page.mp4", "002.mp4")]:
        shutil.copy(shelf / "videos" / source, tmp_path / name)
    assert numbers_shown(read_all(s3.publish(tmp_path))["video"]).tolist() == [*range(15), *range(200, 208)]
    assert any("continuation-token" in request.target for request in s3.requests)


def test_a_prefix_is_a_whole_folder_name(shelf, s3, tmp_path):
    for name in ["run", "run-2", "run.old"]:
        shutil.copytree(shelf / "videos", tmp_path / name)
    assert len(epifeed.Dataset(s3.publish(tmp_path) + "/run")) == 24


def test_the_empty_objects_that_stand_for_folders_are_not_files(shelf, s3, weed, tmp_path):
    url = s3.publish(shutil.copytree(shelf / "recording", tmp_path / "recording"))
    for folder in ["", "videos/", "videos/0/", "replay_buffer.zarr/data/"]:
        weed.client.put_object(Bucket=BUCKET, Key=f"{url.removeprefix(f's3://{BUCKET}/')}/{folder}", Body=b"")
    assert digest(url) == digest(shelf / "recording")


@pytest.mark.parametrize("name", ["v2.zarr", "lerobot-v3.0"])
def test_a_trailing_slash_changes_nothing(shelf, remote, name):
    assert fingerprints(epifeed.Loader(remote.publish(shelf / name) + "/")) == fingerprints(
        epifeed.Loader(shelf / name)
    )


def test_keys_may_hold_spaces_percent_signs_and_other_scripts(remote, tmp_path):
    path = write_consolidated(tmp_path / ODD_NAME / "buffer.zarr", arrays={ODD_NAME: ARRAYS["image"]})
    assert_array_equal(read_all(remote.publish(path))[ODD_NAME], ARRAYS["image"])


def test_listed_names_may_hold_them_too(shelf, s3, tmp_path):
    (tmp_path / ODD_NAME).mkdir()
    shutil.copy(shelf / "videos/002.mp4", tmp_path / ODD_NAME / f"{ODD_NAME}.mp4")
    url = s3.publish(tmp_path)
    assert (
        json.loads(command("inspect", url, "--json").stdout)["episode_list"][0]["name"] == f"{ODD_NAME}/{ODD_NAME}.mp4"
    )
    assert numbers_shown(read_all(url)["video"]).tolist() == list(range(200, 208))


def test_a_chunk_that_was_never_written_reads_as_the_fill_value(remote, tmp_path):
    values = pattern((26, 2))
    values[7:14] = 5
    path = write_consolidated(tmp_path / "buffer.zarr", arrays={"x": values}, fill_value=5, write_empty_chunks=False)
    assert not (path / "data/x/1.0").exists()
    assert_array_equal(read_all(remote.publish(path))["x"], values)


def test_https_finds_every_table_of_episodes(web, tmp_path):
    data = write_lerobot(tmp_path / "data", chunks_size=2)
    with data.editing_episodes() as rows:
        later = [rows.pop() for _ in range(2)]
    for row, name in zip(later, ["chunk-001/file-000", "chunk-000/file-001"], strict=True):
        save(data.root / f"meta/episodes/{name}.parquet", [row])
    assert_array_equal(numbers_shown(read_all(web.publish(data.root))[FRONT]), data.numbers)


def test_https_does_not_drop_the_episodes_after_a_gap_in_those_tables(web, tmp_path):
    data = write_lerobot(tmp_path / "data")
    with data.editing_episodes() as rows:
        save(data.root / "meta/episodes/chunk-000/file-002.parquet", rows[2:])
        del rows[2:]
    assert len(epifeed.Dataset(data)) == 34
    with pytest.raises((epifeed.Error, epifeed.DataWarning), match="episodes"):
        epifeed.Dataset(web.publish(data.root))


def test_statistics_are_computed_again_once_an_object_changes(remote, tmp_path):
    recipe = {"fields": {"action": {"normalize": "min-max"}}}
    for shift in [0, 1000]:
        path = write_consolidated(
            tmp_path / f"{shift}.zarr", arrays={"action": ARRAYS["action"] + shift}, compressor=None
        )
        url = remote.publish(shutil.copytree(path, tmp_path / "buffer.zarr", dirs_exist_ok=True))
        greatest = epifeed.Dataset(url, recipe).recipe["fields"]["action"]["stats"]["max"]
        assert_array_equal(greatest, ARRAYS["action"].max(0) + shift)


def test_a_drop_in_sees_steps_that_were_added_after_an_earlier_opening(s3, tmp_path):
    for lengths in [[4], [4, 9]]:
        action = pattern((sum(lengths), 2))
        written = write_buffer(tmp_path / f"{len(lengths)}.zarr", lengths, {"action": action})
        url = s3.publish(shutil.copytree(written, tmp_path / "growing.zarr", dirs_exist_ok=True))
        assert_array_equal(ReplayBuffer.copy_from_path(url)["action"], action)
        assert_array_equal(read_all(url)["action"], action)


def test_instructions_beside_hdf5_episodes_are_read(s3, tmp_path):
    folder = write_h5(tmp_path / "wipe" / "episode_0.hdf5", {"action": pattern((5, 2))}).parent
    (folder / "expanded_instruction_gpt-4-turbo.json").write_text(json.dumps({"instruction": "wipe the table"}))
    assert epifeed.Dataset(s3.publish(folder))[3]["task"] == "wipe the table"


def test_a_few_frames_do_not_download_the_video(long_video, remote):
    data = epifeed.Dataset(remote.publish(long_video))
    assert [numbers_shown(data[index]["video"]) for index in [17, 305, 599]] == [17, 305, 599]
    assert sum(request.size for request in remote.requests) < long_video.stat().st_size / 5


def test_a_videos_packets_come_in_merged_ranges_and_once(long_video, remote):
    assert numbers_shown(read_all(remote.publish(long_video))["video"]).tolist() == list(range(600))
    assert len(remote.requests) < 60
    assert sum(request.size for request in remote.requests) < 1.3 * long_video.stat().st_size


def test_a_shards_chunks_come_in_merged_ranges_and_only_when_needed(remote, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (400, 64, 64, 3), np.uint8)
    options = {"chunks": (1, 64, 64, 3), "shards": (200, 64, 64, 3)}
    consolidate_v3(path := write_buffer_v3(tmp_path / "buffer.zarr", [400], {"image": (images, options)}))
    url = remote.publish(path)
    assert_array_equal(epifeed.Dataset(url)[250]["image"], images[250])
    assert sum(request.size for request in remote.requests) < images.nbytes / 5
    remote.requests.clear()
    assert_array_equal(read_all(url)["image"], images)
    assert len(remote.requests) < 60


def test_one_decoding_thread_has_the_requests_of_later_batches_in_flight(remote, tmp_path):
    images = pattern((40, 32, 32, 3), np.uint8)
    path = write_consolidated(tmp_path / "buffer.zarr", [40], {"image": images}, chunks=(1, 32, 32, 3))
    loader = epifeed.Loader(remote.publish(path), batch_size=4, shuffle=False, threads=1)
    held = set()
    enough = threading.Event()

    def hold_until_16_wait(request):
        # The first batches pass, since their size decides how far to look ahead.
        if not enough.is_set() and int(Path(request.path).name.split(".")[0]) >= 8:
            held.add(request.path)
            if len(held) < 16:
                enough.wait(20)
            enough.set()

    remote.fault = hold_until_16_wait
    assert_array_equal(np.concatenate([batch["image"] for batch in loader]), images)
    assert len(held) >= 16


def test_no_video_is_fetched_that_the_recipe_does_not_need(shelf, remote):
    read_all(remote.publish(shelf / "lerobot-v2.1"), {"episodes": [2], "fields": {FRONT: {}}})
    fetched = [Path(request.path) for request in remote.requests if request.method == "GET"]
    videos = {"/".join(path.parts[-2:]) for path in fetched if path.suffix == ".mp4"}
    assert videos == {f"{FRONT}/episode_000002.mp4"}


@pytest.mark.parametrize(
    ("name", "field", "episodes"),
    [
        ("lerobot-v3.0", FRONT, [0, 1, 3]),
        ("videos/000.mp4", "video", [0]),
        ("v2.zarr", "image", [2]),
        ("v3.zarr", "image", [0, 2]),
    ],
)
def test_a_second_run_with_a_disk_cache_downloads_no_pictures(shelf, remote, tmp_path, name, field, episodes):
    def downloads():
        asked = [request.path for request in remote.requests if request.method == "GET"]
        return [path for path in asked if re.search(r"\.mp4$|/image/(c/)?\d", path)]

    # Without `resize`, each opening decodes one frame of a video for its size.
    recipe = {"episodes": episodes, "fields": {field: {"offsets": [-1, 0], "resize": [8, 8]}}}
    url = remote.publish(shelf / name)
    want, _ = run(shelf / name, recipe)
    assert run(url, recipe, disk_cache=tmp_path)[0] == want
    assert downloads()
    remote.requests.clear()
    samples, report = run(url, recipe, disk_cache=tmp_path)
    assert samples == want
    assert_all_from_disk(report)
    assert downloads() == []


@pytest.mark.parametrize("kind", ["zip", "Parquet", "HDF5"])
def test_a_disk_cache_saves_the_download_of_pictures_within_a_larger_file(remote, tmp_path, kind):
    images = np.random.default_rng(0).integers(0, 256, (34, 256, 256, 3), np.uint8)
    if kind == "zip":
        path = write_buffer(tmp_path / "buffer.zarr.zip", [34], {"image": images})
    elif kind == "HDF5":
        path = write_h5(tmp_path / "a.hdf5", {"action": pattern((34, 2)), "image": images})
    else:
        features = {"image": {"dtype": "image", "shape": [256, 256, 3]}}
        path = write_lerobot(tmp_path / "data", "v3.0", {0: 34}, {}, {"image": picture_column(images)}, features).root
    url = remote.publish(path)
    recipe = {"fields": {"image": {"resize": [8, 8]}}}
    want, _ = run(url, recipe, disk_cache=tmp_path / "cache")
    remote.requests.clear()
    assert run(url, recipe, disk_cache=tmp_path / "cache")[0] == want == run(path, recipe)[0]
    assert sum(request.size for request in remote.requests) < images.nbytes / 5


def test_a_changed_object_misses_the_disk_cache(remote, tmp_path):
    for salt in range(2):
        shutil.rmtree(tmp_path / "buffer.zarr", ignore_errors=True)
        images = pattern((26, 16, 20, 3), np.uint8, salt)
        url = remote.publish(write_consolidated(tmp_path / "buffer.zarr", arrays={"image": images}, compressor=None))
        assert_array_equal(read_all(url, disk_cache=tmp_path / "cache")["image"], images)


def test_an_object_without_a_tag_that_changes_within_a_second_misses_the_disk_cache(web, tmp_path):
    web.tags = False
    path = write_consolidated(tmp_path / "buffer.zarr", compressor=None)
    chunk = path / "data/image/0.0.0.0"
    now = time.time()
    for content in [chunk.read_bytes(), chunk.read_bytes()[::-1]]:
        chunk.write_bytes(content)
        os.utime(chunk, (now, now))
        assert read_all(web.publish(path), disk_cache=tmp_path / "cache")["image"][:7].tobytes() == content


def test_pickles_read_the_same_url(shelf, remote):
    data = epifeed.Dataset(remote.publish(shelf / "lerobot-v3.0"))
    want = fingerprint(epifeed.Dataset(shelf / "lerobot-v3.0")[20])
    assert fingerprint(pickle.loads(pickle.dumps(data))[20]) == want


@pytest.mark.parametrize("name", ["lerobot-v3.0", "v3.zarr", "rlds/1.0.0"])
def test_parent_and_children_all_go_on_after_forks_in_mid_epoch(shelf, remote, name):
    script = """
        import os, sys, epifeed
        from support.samples import fingerprint, fingerprints
        path, url = sys.argv[1:]
        want, items = fingerprints(epifeed.Loader(path)), list(map(fingerprint, epifeed.Dataset(path)))
        data, batches = epifeed.Dataset(url, cache_bytes=0), iter(epifeed.Loader(url, batch_size=2, cache_bytes=0))
        got, _ = fingerprints([next(batches)]), data[0]
        children = []
        while len(children) < 2 and all(children):
            children.append(os.fork())
        same = got + fingerprints(batches) == want and list(map(fingerprint, data)) == items
        del data, batches
        if not all(children):
            os._exit(0 if same else 1)
        print(same, *(os.waitpid(child, 0)[1] for child in children))
    """
    assert run_python(script, shelf / name, remote.publish(shelf / name)).split() == ["True", "0", "0"]


def test_the_guides_example_runs(shelf, weed):
    weed.upload(shelf / "lerobot-v3.0", "pick")
    assert run_page("docs/guides/remote-data.md")["batch"]["action"].shape[1] == 4
