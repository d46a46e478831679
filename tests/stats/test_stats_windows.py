"""`stats_windows`, and the `norm_stats.json` that `epifeed stats --openpi` writes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.processes import command
from support.samples import read_all
from support.writers.lerobot import FRONT, STATE, save, write_lerobot

# One episode is too short for a whole window.
OFFSETS = np.arange(-1, 6)
CHUNK = {"from": "action", "offsets": OFFSETS.tolist(), "normalize": "mean-std"}
PI0 = {
    "picture": {"from": FRONT, "normalize": "mean-std"},
    "state": {"from": STATE, "normalize": "mean-std", "width": 32},
    "actions": {**CHUNK, "relative": {"to": STATE}, "stats_windows": "padded", "width": 32},
}


@pytest.fixture
def data(tmp_path):
    return write_lerobot(tmp_path / "robot")


def chunks(data, is_relative):
    rows, padded = data.window(OFFSETS)
    return data.columns["action"][rows].astype(float) - is_relative * data.columns[STATE][:, None], padded


def assert_describes(stats, values):
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    for name, expected in {"mean": values.mean(0), "std": values.std(0), "q01": low, "q99": high}.items():
        assert_allclose(stats[name], expected.ravel(), rtol=1e-6, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("stats_per", ["element", "step"])
@pytest.mark.parametrize("is_relative", [False, True])
@pytest.mark.parametrize("windows", ["padded", "whole"])
def test_the_windows_that_count(data, windows, is_relative, stats_per):
    plain = {**CHUNK, "stats_per": stats_per, "relative": {"to": STATE} if is_relative else None}
    # The plain field is computed first, and its cached statistics must not serve the other.
    fields = {"first": plain, "second": {**plain, "stats_windows": windows, "length": 10}}
    stats = epifeed.Dataset(data, {"fields": fields}).recipe["fields"]["second"]["stats"]

    values, padded = chunks(data, is_relative)
    counted = values if windows == "padded" else values[~padded.any(1)]
    assert_describes(stats, counted if stats_per == "step" else np.concatenate(counted))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"offsets": None}, "stats_windows: this applies only to fields with `offsets`"),
        ({"from": FRONT}, "stats_windows: this applies only to vectors"),
        ({"stats_windows": "padded", "pad": "zero"}, 'only to fields with pad = "edge"'),
        ({"offsets": [0, 12]}, "no episode is long enough for a whole window"),
        ({"stats": "stored"}, "`stats_windows`"),
    ],
)
def test_refusals(data, keys, message):
    with pytest.raises(epifeed.Error, match=message):
        epifeed.Dataset(data, {"fields": {"actions": {**CHUNK, "stats_windows": "whole", **keys}}})


def test_saved_statistics_of_other_windows_are_refused(data, tmp_path):
    save(tmp_path / "recipe.json", {"fields": {"actions": {**CHUNK, "stats_windows": "padded"}}})
    command("stats", data, "--recipe", tmp_path / "recipe.json", "--out", tmp_path / "stats.json")
    field = {**CHUNK, "stats": tmp_path / "stats.json"}
    epifeed.Dataset(data, {"fields": {"actions": {**field, "stats_windows": "padded"}}})
    with pytest.raises(epifeed.Error, match="no statistics here"):
        epifeed.Dataset(data, {"fields": {"actions": {**field, "stats_windows": "whole"}}})


def write_norm_stats(data, recipe, status=0):
    folder = data.root.parent
    save(folder / "recipe.json", recipe)
    out = folder / "norm_stats.json"
    return out, command("stats", data, "--recipe", folder / "recipe.json", "--openpi", "--out", out, status=status)


def test_norm_stats_has_openpis_entries_alone_and_needs_no_video(data):
    for video in data.videos.values():
        video.write_bytes(b"not a video")
    out, _ = write_norm_stats(data, {"fields": PI0})

    written = json.loads(out.read_text())
    entries = written.pop("norm_stats")
    assert written == {}
    names = {"mean", "std", "q01", "q99"}
    assert {name: set(entry) for name, entry in entries.items()} == {"state": names, "actions": names}
    assert_describes(entries["state"], data.columns[STATE].astype(float))
    assert_describes(entries["actions"], np.concatenate(chunks(data, is_relative=True)[0]))

    numbers = {name: PI0[name] for name in entries}
    from_file = read_all(data, {"stats": out, "fields": numbers})
    assert_array_equal(from_file["actions"], read_all(data, {"fields": numbers})["actions"])


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"fields": {"state": PI0["state"], "action": CHUNK}}, 'need a field "actions"'),
        ({"fields": {**PI0, "actions": {**CHUNK, "stats_per": "step"}}}, "fields.actions: openpi's statistics"),
        ({"fields": PI0, "stats": "stored"}, "the recipe takes others"),
        ({"fields": PI0, "datasets": [{"path": "."}]}, "--openpi is for one dataset"),
    ],
)
def test_what_the_file_cannot_describe_is_refused(data, recipe, message):
    out, done = write_norm_stats(data, recipe, status=2)
    assert message in done.stderr
    assert not out.exists()
