"""Commands look at where they will write before they work, share a file safely, and leave no litter."""

import fcntl
import json
import signal
import subprocess
import time

import pytest
import zarr

from support.processes import command
from support.writers.zarrs import write_buffer


@pytest.fixture
def recipe(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text('[fields.states]\nfrom = "action"\n')
    return path


@pytest.fixture
def place(tmp_path):
    (tmp_path / "place").mkdir()
    return tmp_path / "place"


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


@pytest.mark.parametrize("words", ["stats --out", "sample --out", "sample --sheet", "preview --export"])
@pytest.mark.parametrize("destination", ["file/out", "."])
def test_a_bad_destination_is_refused_before_the_dataset_is_opened(place, words, destination):
    (place / "file").touch()
    name, option = words.split()
    status = 2 if (name, destination) == ("preview", ".") else 1
    message = command(name, "no-such-dataset", option, place / destination, status=status).stderr
    assert str(place) in message
    assert "no-such-dataset" not in message
    assert (names(place.parent), names(place)) == (["place"], ["file"])


def test_a_missing_folder_is_named_with_its_remedy(place):
    assert "make its folder" in command("stats", "no-such-dataset", "--out", place / "a/b.json", status=1).stderr


def test_a_conversion_to_a_link_that_leads_nowhere_is_refused(buffer, place):
    (place / "out.zarr").symlink_to("gone")
    assert "leads nowhere" in command("convert", buffer, place / "out.zarr", status=2).stderr


def test_rdt_entries_that_are_saved_at_once_keep_each_other(buffer, recipe, place):
    out = place / "stat.json"
    words = ["epifeed", "stats", buffer, "--recipe", recipe, "--out", out, "--rdt"]
    runs = [subprocess.Popen([*words, name], stdout=subprocess.DEVNULL) for name in "abcdef"]
    assert [run.wait() for run in runs] == [0] * 6
    assert sorted(json.loads(out.read_text())) == list("abcdef")
    assert names(place) == ["stat.json"]


def test_an_rdt_entry_is_merged_with_what_the_holder_of_the_lock_saved(buffer, recipe, place):
    out = place / "stat.json"
    lock_path = place / ".stat.json.partial/lock"
    lock_path.parent.mkdir()
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock_path.write_text("emptied by whoever opens it next")
        run = subprocess.Popen(["epifeed", "stats", buffer, "--recipe", recipe, "--out", out, "--rdt", "late"])
        while lock_path.stat().st_size:
            assert run.poll() is None
            time.sleep(0.005)
        out.write_text('{"early": {}}')
    assert run.wait() == 0
    assert list(json.loads(out.read_text())) == ["early", "late"]
    assert names(place) == ["stat.json"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("words", [["convert"], ["preview", "--max-mb=1e6", "--export"]], ids=["convert", "export"])
def test_a_stopped_command_clears_up_or_the_next_one_does(buffer, tmp_path, place, words, stop):
    endless = write_buffer(tmp_path / "in.zarr", [10**6], {})
    zarr.open(str(endless)).zeros("data/image", shape=(10**6, 64, 64, 3), chunks=(100, 64, 64, 3), dtype="u1")
    name, *options = words
    with subprocess.Popen(["epifeed", name, endless, *options, place / "out"], stderr=subprocess.DEVNULL) as process:
        try:
            while not (place / ".out.partial/new").exists():
                assert process.poll() is None
                time.sleep(0.005)
            process.send_signal(stop)
            assert process.wait() == -stop
        finally:
            process.kill()
    assert names(place) == ([".out.partial"] if stop == signal.SIGKILL else [])
    command(name, buffer, *options, place / "out")
    assert names(place) == ["out"]
